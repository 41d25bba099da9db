package job

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/agext/levenshtein"
)

// This file decodes objects strictly. On its own, encoding/json ignores the
// case of names, and takes the last of two members with one name.

// A member's value is a slice of the job's text, which a Request must not keep.
type member struct {
	name  string
	value json.RawMessage
	owner string // the path of its object, such as "messages[2]."
}

func (m member) null() bool { return string(m.value) == "null" }

func (m member) path() string { return m.owner + m.name }

// An object is the members of a JSON object, and its name in messages.
type object struct {
	where   string
	members []member
	taken   []string // further names to suggest
}

// readObject takes valid JSON, and its path in the job.
func readObject(text []byte, path string) (object, error) {
	o, owner := object{where: "the job"}, ""
	if path != "" {
		o.where, owner = strconv.Quote(path), path+"."
	}
	if !isObject(text) {
		return o, invalid("%s must be a JSON object, not %.40s", o.where, bytes.TrimSpace(text))
	}
	seen := map[string]bool{}
	for m := range members(text) {
		if seen[m.name] {
			return o, invalid("%s has %.40q twice; keep one", o.where, m.name)
		}
		seen[m.name], m.owner = true, owner
		o.members = append(o.members, m)
	}
	return o, nil
}

// take removes a member that is no field of the object's struct, or is decoded apart.
func (o *object) take(name string) (m member, given bool) {
	o.taken = append(o.taken, name)
	at := slices.IndexFunc(o.members, func(m member) bool { return m.name == name })
	if at < 0 {
		return m, false
	}
	m = o.members[at]
	o.members = slices.Delete(o.members, at, at+1)
	return m, !m.null()
}

// decode fills the struct that into points to. A null counts as absent.
func (o object) decode(into any) error {
	value := reflect.ValueOf(into).Elem()
	known := fieldsOf(value.Type())
	for _, m := range o.members {
		field, ok := known[m.name]
		if !ok {
			nearest := Nearest(m.name, slices.AppendSeq(slices.Clone(o.taken), maps.Keys(known)))
			return invalid("%s has an unknown field %.40q; the nearest known one is %q", o.where, m.name, nearest)
		}
		if m.null() {
			continue
		}
		if err := m.decode(value.FieldByIndex(field.Index).Addr().Interface()); err != nil {
			return err
		}
	}
	return nil
}

// fields are a struct's fields by their JSON names.
type fields map[string]reflect.StructField

var knownFields sync.Map // reflect.Type to fields

func fieldsOf(t reflect.Type) fields {
	if all, ok := knownFields.Load(t); ok {
		return all.(fields)
	}
	all := fields{}
	for _, f := range reflect.VisibleFields(t) {
		if name := jsonName(f); !f.Anonymous && name != "-" && f.Tag.Get("sent") != "never" {
			all[name] = f
		}
	}
	knownFields.Store(t, all)
	return all
}

func jsonName(f reflect.StructField) string {
	name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
	return name
}

// Nearest returns the known name that a mistyped one most resembles.
func Nearest(name string, known []string) string {
	name = strings.ToLower(name[:min(len(name), 64)])
	best, bestScore := "", -1.0
	for _, k := range slices.Sorted(slices.Values(known)) {
		score := levenshtein.Match(name, k, nil)
		if strings.Contains(k, name) { // an abbreviation
			score++
		}
		if score > bestScore {
			best, bestScore = k, score
		}
	}
	return best
}
