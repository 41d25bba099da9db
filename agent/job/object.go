package job

import (
	"bytes"
	"encoding/json"
	"iter"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/agext/levenshtein"
)

// This file decodes objects strictly. On its own, encoding/json ignores the
// case of names, and takes the last of two members with one name.

type member struct {
	name  string
	value json.RawMessage
}

// members yields an object's members, as far as the text is well formed.
func members(text []byte) iter.Seq[member] {
	return func(yield func(member) bool) {
		d := json.NewDecoder(bytes.NewReader(text))
		if open, _ := d.Token(); open != json.Delim('{') {
			return
		}
		for d.More() {
			token, _ := d.Token()
			name, ok := token.(string)
			m := member{name: name}
			if !ok || d.Decode(&m.value) != nil || !yield(m) {
				return
			}
		}
	}
}

// An object is the members of a JSON object, and its name in messages.
type object struct {
	where    string
	members  []member
	reserved []string // further names to suggest
}

// readObject takes valid JSON.
func readObject(text []byte, where string) (object, error) {
	o := object{where: where}
	if text = bytes.TrimSpace(text); text[0] != '{' {
		return o, invalid("%s must be a JSON object, not %.40s", where, text)
	}
	seen := map[string]bool{}
	for m := range members(text) {
		if seen[m.name] {
			return o, invalid("%s has %.40q twice; keep one", where, m.name)
		}
		seen[m.name] = true
		o.members = append(o.members, m)
	}
	return o, nil
}

// decode fills the struct that into points to. A null counts as absent.
func (o object) decode(into any, known fields) error {
	for _, m := range o.members {
		field, ok := known[m.name]
		if !ok {
			nearest := Nearest(m.name, slices.AppendSeq(slices.Clone(o.reserved), maps.Keys(known)))
			return invalid("%s has an unknown field %.40q; the nearest known one is %q", o.where, m.name, nearest)
		}
		if m.null() {
			continue
		}
		if err := m.decode(reflect.ValueOf(into).Elem().FieldByIndex(field.Index).Addr().Interface()); err != nil {
			return err
		}
	}
	return nil
}

func (m member) null() bool { return string(m.value) == "null" }

// Programs that keep all numbers as floats write 64 as 64.0.
var zeroFraction = regexp.MustCompile(`^(-?\d+)\.0+$`)

func (m member) decode(into any) error {
	switch into := into.(type) {
	case *[]Message:
		return decodeList(m, into, decodeMessage)
	case *[]Part:
		return decodeList(m, into, decodePart)
	case **Packing:
		return decodeObject(m, into)
	case **Drafting:
		return decodeObject(m, into)
	case **Parallel:
		return decodeObject(m, into)
	case **Policy:
		return decodeObject(m, into)
	case **Logprobs:
		switch string(m.value) {
		case "true":
			m.value = []byte("0")
		case "false":
			return nil
		}
	}
	value := m.value
	if whole := zeroFraction.FindSubmatch(value); whole != nil {
		value = whole[1]
	}
	if json.Unmarshal(value, into) != nil {
		return invalid("%q must be %s, not %.40s", m.name, describe(reflect.TypeOf(into)), m.value)
	}
	return nil
}

func describe(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Pointer:
		return describe(t.Elem())
	case reflect.String:
		return "a text"
	case reflect.Bool:
		return "true or false"
	case reflect.Float64:
		return "a number"
	case reflect.Int32:
		return "a whole number below 2^31"
	case reflect.Uint64:
		return "a whole number from 0 to 2^64-1"
	}
	if t == reflect.TypeFor[Texts]() {
		return "a text or a list of texts"
	}
	return "a list of texts"
}

// fields are a struct's fields by their JSON names.
type fields map[string]reflect.StructField

func fieldsOf[T any]() fields {
	all := fields{}
	for _, f := range reflect.VisibleFields(reflect.TypeFor[T]()) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); !f.Anonymous && name != "-" {
			all[name] = f
		}
	}
	return all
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
