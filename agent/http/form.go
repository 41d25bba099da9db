package http

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pipit/pipit/agent/job"
)

// A form is a request's fields. Reading one removes it, so that those left over
// are unknown. It keeps the first error, for finish to return.
type form struct {
	fields map[string]json.RawMessage
	known  []string
	err    error
}

// form reads a JSON body, and holds the memory that decoding it may take.
func (x *exchange) form() (*form, error) {
	const own, inParse = 2, 2 // copies: the fields with the body, and then with the job's JSON
	body, err := x.body(own + inParse)
	if err != nil {
		return nil, err
	}
	if err := x.hold(own*int64(cap(body)) + job.Footprint(body)); err != nil {
		return nil, err
	}
	return readForm(body)
}

// readForm takes a null field for an absent one.
func readForm(body []byte) (*form, error) {
	if !utf8.Valid(body) {
		return nil, invalid("", "the body is not UTF-8; encode it as UTF-8, and do not compress it")
	}
	f := &form{}
	err := json.Unmarshal(bytes.TrimPrefix(body, []byte("\uFEFF")), &f.fields)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, invalid("", "the body is not valid JSON: %v, at byte %d", err, syntax.Offset)
	}
	if f.fields == nil {
		return nil, invalid("", "the body must be a JSON object, not %.40s", body)
	}
	maps.DeleteFunc(f.fields, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
	return f, nil
}

func (f *form) reject(err error) {
	if f.err == nil {
		f.err = err
	}
}

// raw returns a field's JSON, or nil.
func (f *form) raw(name string) json.RawMessage {
	value := f.fields[name]
	delete(f.fields, name)
	f.known = append(f.known, name)
	return value
}

// get decodes a field, if it is there.
func (f *form) get(name, shape string, into any) {
	value := f.raw(name)
	if value == nil {
		return
	}
	err := json.Unmarshal(value, into)
	if inner, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && inner.Field != "" {
		f.reject(invalid(name, "%q in %q cannot be a JSON %s", inner.Field, name, inner.Value))
	} else if err != nil {
		f.reject(invalid(name, "%q must be %s, not %.40s", name, shape, value))
	}
}

func (f *form) text(name string) (text string) {
	f.get(name, "a text", &text)
	return text
}

func (f *form) flag(name string) (on bool) {
	f.get(name, "true or false", &on)
	return on
}

// oneOf returns a text from a list, or else an empty one.
func (f *form) oneOf(name string, allowed ...string) string {
	text := f.text(name)
	if text != "" && !slices.Contains(allowed, text) {
		f.reject(invalid(name, "%q must be one of %s, not %.40q", name, strings.Join(allowed, ", "), text))
		return ""
	}
	return text
}

// texts returns a field that must be a text or a list of them, where OpenAI also takes token ids.
func (f *form) texts(name, hint string) json.RawMessage {
	value := f.raw(name)
	if first := bytes.TrimLeft(value, "[ \t\r\n"); len(first) < len(value) && '0' <= first[0] && first[0] <= '9' {
		f.reject(unsupported(name, "send text, not token ids, which differ from model to model"+hint))
	}
	if value == nil || isAny(value, `""`, "[]") {
		f.reject(invalid(name, "the request needs %q, and not an empty one", name))
	}
	return value
}

// ignore drops fields that have no bearing on the answer.
func (f *form) ignore(names ...string) {
	for _, name := range names {
		f.raw(name)
	}
}

// only refuses a field unless it has one of the values that change nothing.
func (f *form) only(name string, neutral ...string) {
	if value := f.raw(name); value != nil && !isAny(value, neutral...) {
		f.reject(unsupported(name, strings.Join(append([]string{"leave it out"}, neutral[:min(len(neutral), 1)]...), ", or send ")))
	}
}

// isAny compares JSON with short values, however it is laid out.
func isAny(value json.RawMessage, plain ...string) bool {
	var decoded any
	return len(value) < 100 && json.Unmarshal(value, &decoded) == nil && slices.Contains(plain, string(job.Encode(decoded)))
}

func (f *form) finish() error {
	if len(f.fields) > 0 {
		name := slices.Min(slices.Collect(maps.Keys(f.fields)))
		return invalid(name, "the request has an unknown field %.40q; the nearest known one is %q", name, job.Nearest(name, f.known))
	}
	return f.err
}
