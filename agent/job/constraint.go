package job

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"

	"github.com/tidwall/gjson"
)

// Constraint limits an answer to one of five forms, or to none.
type Constraint struct {
	JSONSchema json.RawMessage `json:"json_schema,omitempty"`
	JSON       bool            `json:"json,omitempty"`
	Regex      *string         `json:"regex,omitempty"`
	Choice     []string        `json:"choice,omitempty"`
	GBNF       *string         `json:"gbnf,omitempty"`

	Prefix    string `json:"prefix,omitempty"`     // the answer starts with it
	MinLength int32  `json:"min_length,omitempty"` // characters
	MaxLength *int32 `json:"max_length,omitempty"`
}

// Bounded reports whether the constraint has a prefix or a length.
func (c Constraint) Bounded() bool { return c.Prefix != "" || c.MinLength != 0 || c.MaxLength != nil }

// Constrained reports whether the answer must follow a constraint or may call a tool.
func (r Request) Constrained() bool { return r.Constraint != nil || len(r.Callable()) > 0 }

func (r Request) checkConstraint() error {
	if r.Constrained() && (len(r.Stop) > 0 || r.IgnoreEOS) {
		return invalid(`"stop" and "ignore_eos" could break an answer that has a "constraint" or "tools"; leave them out`)
	}
	if r.Constraint == nil {
		return nil
	}
	c := *r.Constraint
	return cmp.Or(c.checkForm(), c.checkSchema(),
		within("min_length", &c.MinLength, 0, math.MaxInt32), within("max_length", c.MaxLength, c.MinLength, math.MaxInt32))
}

func (c Constraint) checkForm() error {
	const names = `"json_schema", "json": true, "regex", "choice" and "gbnf"`
	forms := []bool{c.JSONSchema != nil, c.JSON, c.Regex != nil, c.Choice != nil, c.GBNF != nil}
	switch first := slices.Index(forms, true); {
	case first < 0 && !c.Bounded():
		return invalid(`"constraint" needs one of %s, or "prefix", "min_length" or "max_length"`, names)
	case slices.Contains(forms[first+1:], true):
		return invalid(`"constraint" has more than one of %s; keep one`, names)
	case c.Choice != nil && len(c.Choice) == 0:
		return invalid(`"constraint.choice" needs at least one text`)
	}
	return nil
}

func (c Constraint) checkSchema() error {
	if schema := string(c.JSONSchema); c.JSONSchema == nil || schema == "true" || schema == "false" {
		return nil
	}
	return checkObject("constraint.json_schema", c.JSONSchema)
}

func checkObject(path string, text []byte) error {
	if !isObject(text) {
		return invalid("%q must be a JSON object, not %.40q", path, text)
	}
	return checkJSON(path, text)
}

// checkJSON checks JSON that a request carries as text.
func checkJSON(path string, text []byte) error {
	if err := checkExtent(survey(text)); err != nil {
		return err
	}
	if !gjson.ValidBytes(text) {
		return invalid("%.140q is not valid JSON", path)
	}
	return nil
}
