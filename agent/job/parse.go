package job

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"regexp"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// Limits on a job.
const (
	MaxBytes     = 16 << 20 // its JSON
	MaxTextBytes = 1 << 20  // all of it but media and an ensemble's inputs
	MaxDepth     = 128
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
		return Request{ID: FindID(text)}, tooLarge("the job", MaxBytes, "send less, or shorter or smaller media")
	}
	depth, structure := survey(text)
	if depth > MaxDepth || !gjson.ValidBytes(text) {
		if err := checkSyntax(text); err != nil {
			return Request{}, err
		}
	}
	r, err := defaults, checkExtent(depth, structure)
	if err == nil {
		err = decodeRequest(text, &r)
	}
	if err != nil {
		return Request{ID: FindID(text)}, err
	}
	return r, nil
}

func tooLarge(what string, limit int, advice string) error {
	err := Errorf(TooLarge, "%s is over the limit of %d bytes; %s", what, limit, advice)
	err.LimitBytes = limit
	return err
}

// checkSyntax is slower than gjson's check, but gives the cause and is safe at any depth.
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

// checkExtent takes a survey's figures. Small values grow the most when they are decoded.
func checkExtent(depth, structure int) error {
	switch {
	case depth > MaxDepth:
		return Errorf(TooLarge, "the job nests deeper than the limit of %d levels", MaxDepth)
	case structure > MaxTextBytes:
		return tooLarge("the job's JSON outside its strings", MaxTextBytes, "send fewer values, or numbers as a part's base64 data")
	}
	return nil
}

func decodeRequest(text []byte, r *Request) error {
	if !utf8.Valid(text) {
		return notUTF8()
	}
	o, err := readObject(text, "")
	if err != nil {
		return err
	}
	usual := cmp.Or(r.Op, Generate)
	format, formatted := o.take("response_format")
	if err := o.decode(r); err != nil {
		return err
	}
	r.Op = cmp.Or(r.Op, usual)
	if formatted {
		err = r.setResponseFormat(format.value)
	}
	return cmp.Or(err, r.Validate())
}

// FindID returns the usable id in an object that may be cut short, or "".
func FindID(text []byte) string {
	for m := range members(text) {
		var id string
		if m.name == "id" && json.Unmarshal(m.value, &id) == nil && idPattern.MatchString(id) {
			return id
		}
	}
	return ""
}
