package job

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"unicode/utf8"
)

// Limits on a job's JSON.
const (
	MaxBytes = 1 << 20
	MaxDepth = 32
)

var (
	byteOrderMark = []byte("\uFEFF")
	idPattern     = regexp.MustCompile(`^[A-Za-z0-9._:-]{1,128}$`)
)

// Parse reads and validates one job, whose id may be absent. An error is an
// *Error, and comes with a Request that holds only the id, if that is usable.
func Parse(data []byte) (Request, error) { return parse(data, Request{}) }

// ParseLoad reads a load request, which may leave out its op and its model.
func ParseLoad(data []byte) (LoadOptions, error) {
	r, err := parse(data, Request{Op: Load, Model: "any"})
	if err == nil && r.Op != Load {
		err = invalid(`"op" must be load, not %s`, r.Op)
	}
	return r.LoadOptions, err
}

func parse(data []byte, defaults Request) (Request, error) {
	text := bytes.TrimPrefix(data, byteOrderMark)
	if len(data) > MaxBytes {
		return Request{ID: findID(text)}, tooLarge()
	}
	if err := checkSyntax(text); err != nil {
		return Request{}, err
	}
	r, err := decodeRequest(text, defaults)
	if err != nil {
		return Request{ID: findID(text)}, err
	}
	return r, nil
}

func tooLarge() error {
	err := Errorf(TooLarge, "the job is over the limit of %d bytes; send less text", MaxBytes)
	err.LimitBytes = MaxBytes
	return err
}

func checkSyntax(text []byte) error {
	if json.Valid(text) {
		return nil
	}
	if !utf8.Valid(text) {
		return notUTF8()
	}
	err := json.Unmarshal(text, new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return invalid("the job is not one JSON object: %v, at byte %d", err, syntax.Offset)
	}
	return invalid("the job is not one JSON object: %v", err)
}

func notUTF8() error { return invalid("the text is not UTF-8; save or encode it as UTF-8") }

func decodeRequest(text []byte, r Request) (Request, error) {
	if !utf8.Valid(text) {
		return r, notUTF8()
	}
	if depth(text) > MaxDepth {
		return r, Errorf(TooLarge, "the job nests deeper than the limit of %d levels", MaxDepth)
	}
	given, err := readObject(text, "the job")
	if err != nil {
		return r, err
	}
	if err := decodeFields(given, &r); err != nil {
		return r, err
	}
	return r, r.Validate()
}

// depth returns how deeply valid JSON nests.
func depth(text []byte) int {
	level, deepest, quoted := 0, 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '{' || c == '[':
			level++
			deepest = max(deepest, level)
		case c == '}' || c == ']':
			level--
		}
	}
	return deepest
}

// findID returns the usable id in an object that may be cut short, or "".
func findID(text []byte) string {
	for m := range members(text) {
		var id string
		if m.name == "id" && json.Unmarshal(m.value, &id) == nil && idPattern.MatchString(id) {
			return id
		}
	}
	return ""
}
