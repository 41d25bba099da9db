package job

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

var (
	requestFields = fieldsOf[Request]()
	messageFields = fieldsOf[Message]()
	partFields    = fieldsOf[Part]()
)

// unsupported holds the reserved fields that this version cannot honour.
var unsupported = map[string]Code{
	"constraint":  UnsupportedConstraint,
	"tools":       UnsupportedFeature,
	"tool_choice": UnsupportedFeature,
	"input":       UnsupportedFeature,
	"inputs":      UnsupportedFeature,
}

var reservedNames = slices.Collect(maps.Keys(unsupported))

func decodeFields(o object, r *Request) error {
	var reserved []member
	o.members = slices.DeleteFunc(o.members, func(m member) bool {
		if unsupported[m.name] != "" && !m.null() {
			reserved = append(reserved, m)
		}
		return unsupported[m.name] != ""
	})
	o.reserved = reservedNames
	usual := cmp.Or(r.Op, Generate)
	if err := o.decode(r, requestFields); err != nil {
		return err
	}
	r.Op = cmp.Or(r.Op, usual)
	if err := checkOp(r.Op); err != nil {
		return err
	}
	if len(reserved) > 0 {
		name := reserved[0].name
		return Errorf(unsupported[name], "this version of pipit does not support %q; send the job without it", name)
	}
	return checkApply(o, r.Op)
}

func checkOp(op Op) error {
	switch op {
	case Generate, Load, Unload, Cancel:
		return nil
	case "embed", "transcribe":
		return Errorf(UnsupportedFeature, "this version of pipit does not support the op %q; it has generate, load, unload and cancel", op)
	}
	return invalid(`"op" must be generate, load, unload or cancel, not %.40q`, op)
}

// checkApply refuses a field that the operation would ignore.
func checkApply(o object, op Op) error {
	for _, m := range o.members {
		ops := strings.Fields(requestFields[m.name].Tag.Get("ops"))
		if len(ops) > 0 && !m.null() && !slices.Contains(ops, string(op)) {
			return invalid("%q does not apply to the op %s; it belongs to %s", m.name, op, strings.Join(ops, ", "))
		}
	}
	return nil
}

func decodeList[T any](m member, into *[]T, decode func(object, *T) error) error {
	var items []json.RawMessage
	if json.Unmarshal(m.value, &items) != nil || len(items) == 0 {
		return invalid("%q must be a list of one or more objects, not %.40s", m.name, m.value)
	}
	for i, item := range items {
		o, err := readObject(item, fmt.Sprintf("%s[%d]", m.name, i))
		if err != nil {
			return err
		}
		*into = append(*into, *new(T))
		if err := decode(o, &(*into)[i]); err != nil {
			return err
		}
	}
	return nil
}

// decodeObject decodes a member that is an object, as strictly as the job itself.
func decodeObject[T any](m member, into **T) error {
	o, err := readObject(m.value, fmt.Sprintf("%q", m.name))
	if err != nil {
		return err
	}
	*into = new(T)
	return o.decode(*into, fieldsOf[T]())
}

func decodeMessage(o object, m *Message) error {
	if err := o.decode(m, messageFields); err != nil {
		return err
	}
	switch m.Role {
	case "system", "user", "assistant":
	case "tool":
		return Errorf(UnsupportedFeature, "%s: this version of pipit does not support the role tool", o.where)
	default:
		return invalid(`%s: "role" must be system, user or assistant, not %.40q`, o.where, m.Role)
	}
	if !slices.ContainsFunc(o.members, func(m member) bool { return m.name == "content" && !m.null() }) {
		return invalid(`%s needs "content"`, o.where)
	}
	return nil
}

func decodePart(o object, p *Part) error {
	const form = `this version of pipit takes only parts like {"modality": "text", "text": "…"}`
	if o.decode(p, partFields) != nil || p.Modality != "text" || p.Text == "" {
		return Errorf(InvalidPart, "%s is not a text part; %s", o.where, form)
	}
	return nil
}
