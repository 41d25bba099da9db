package constrain

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// Each has a schema, values that pass, an empty line, and values that do not.
var schemaExamples = []string{
	`{"properties": {"a": {"type": "integer"}, "b": false}, "additionalProperties": true}
	{"a": 1, "ab": "x", "": 2}
	{"\u0061": 1}
	"no object"

	{"a": 1, "a": "x"}
	{"c": 1, "a": "x"}
	{"\u0061": "x"}
	{"b": 1}`,
	`{"required": ["r"], "properties": {"a": {"properties": {}}, "b": {"type": "object"}}, "allOf": [{"properties": {"c": true}}]}
	{"a": {}, "b": {"any": 1}, "c": 1, "r": 1}

	{"a": {"more": 1}, "r": 1}
	{"r": 1, "more": 1}`,
	`{"oneOf": [{"type": "integer"}, {"minimum": 2}]}
	1
	2.5
	"a"

	2
	2.0
	1.5`,
	`{"oneOf": [{"type": "string", "format": "date"}, {"type": "string", "format": "date-time"}]}
	"2024-02-29"
	"2024-02-29T00:00:00Z"

	"2023-02-29"
	"1900-02-29"`,
	`{"$defs": {"e": {"oneOf": [{"type": "number"}, {"type": "object", "required": ["of", "op"], "properties": {"of": {"$ref": "#/$defs/e"}, "op": {"const": "neg"}}}, {"type": "object", "required": ["of", "op"], "properties": {"of": {"$ref": "#/$defs/e"}, "op": {"const": "abs"}}}]}}, "$ref": "#/$defs/e"}
	{"of": {"of": 1, "op": "abs"}, "op": "neg"}

	{"of": {"of": 1}, "op": "neg"}`,
	`{"$id": "https://example.com/a/root", "$defs": {"x": {"$id": "x", "$defs": {"y": {"$anchor": "y", "const": 1}}}, "a/b c": {"const": 2}}, "prefixItems": [{"$ref": "x#y"}, {"$ref": "#/$defs/a~1b%20c"}, {"$ref": "/a/x#/$defs/y"}], "items": false}
	[1, 2, 1]
	[1]

	[2]
	[1, 2, 1, 1]`,
	`{"$schema": "http://json-schema.org/draft-04/schema#", "definitions": {"n": {"id": "#n", "maximum": 1, "exclusiveMaximum": true}}, "items": [{"$ref": "#n", "type": "string"}], "additionalItems": {"type": "null"}}
	[0.9999, null]
	[1e-7]

	[1]
	[0.99999999999999999999]
	[0, 0]`,
	`{"type": "string", "pattern": "^(\\d\\d)+$", "minLength": 3, "maxLength": 2000000000}
	"1234"

	"12"
	"123"
	"١٢٣٤"
	"1234\n"`,
	`{"pattern": "^(?=.*\\d)(?!.*\\s).{2,3000}$"}
	"a1"

	"ab"
	"a\u00a01"
	"a1\r"`,
	`{"type": "array", "maxItems": 1000000000, "minItems": 1, "items": {"type": "array", "maxItems": 1000000, "items": {"maxLength": 2}}}
	[["😀\"", "\u0001"], []]

	[]
	[["abc"]]`,
	`{"items": {"enum": ["a", "ab", 1, 1.0, 12, null]}, "uniqueItems": true, "minItems": 2}
	["ab", "a", 12, 1, null]

	["a", "ab", "a"]
	[1, 1.0]
	["a"]`,
	`{"patternProperties": {"^x": {"type": "integer"}, "y$": {"minimum": 5}}, "additionalProperties": false, "maxProperties": 2}
	{"xy": 5, "ay": "s"}

	{"xy": 4}
	{"xy": 5.5}
	{"a": 1}
	{"x": 1, "x1": 1, "x2": 1}`,
	`{"$schema": "http://json-schema.org/draft-07/schema#", "prefixItems": [{"minimum": 2}], "items": {"type": "integer"}}
	[2, 1]

	["a"]`,
	`{"properties": {"a": true}, "minProperties": 2}
	{"a": 1, "b": 1}

	{"b": 1, "b": 1}`,
	`{"type": "object", "properties": {"a": {"type": "string", "minLength": 2, "maxLength": 1}}, "title": "t", "x-other": {"type": 7}, "format": "mine"}
	{}

	{"a": "x"}`,
}

func TestSchemaExamples(t *testing.T) {
	for _, example := range schemaExamples {
		lines, want := strings.Split(example, "\n"), true
		c, err := build(Schema([]byte(lines[0])))
		check(t, err)
		for _, value := range lines[1:] {
			if value == "" {
				want = false
			} else if got, err := AcceptsJSON(c, Bytes{}, []byte(value)); got != want || err != nil {
				t.Errorf("%s:%s: accepted is %v (%v)", lines[0], value, got, err)
			}
		}
	}
}

func TestNamesHaveOneSpelling(t *testing.T) {
	c := start(t, Bytes{}, must(Schema([]byte(`{"properties": {"a/\n": {"type": "null"}}, "additionalProperties": {}}`))))
	for text, want := range map[string]bool{
		`{"a/\n": null}`: true, `{"a/\u001f": 1}`: true, `{"\u0061/\n": 1}`: false, `{"a\/\n": 1}`: false, `{"a/\u000a": 1}`: false, `{"a/\n": 1}`: false,
	} {
		if accepts(t, c, encode(Bytes{}, text)) != want {
			t.Errorf("%s: want %v", text, want)
		}
	}
}

func repeated(n int, format string) string {
	var parts []string
	for i := range n {
		parts = append(parts, fmt.Sprintf(format, i, i+1))
	}
	return strings.Join(parts, ",")
}

func TestSchemaRefusals(t *testing.T) {
	for kind, schemas := range map[error]map[string]string{
		ErrUnsupported: {
			`{"items": {"unevaluatedProperties": false}}`: `"unevaluatedProperties" at #/items`, `{"unevaluatedItems": false}`: "unevaluatedItems",
			`{"$dynamicRef": "#a"}`: "$dynamicRef", `{"$ref": "https://example.com/a"}`: "nothing is fetched", `{"$ref": "a.json"}`: "$ref",
			`{"uniqueItems": true}`: "uniqueItems", `{"contains": {}, "maxContains": 1}`: "maxContains", `{"contains": {}, "minContains": 2}`: "minContains",
			`{"pattern": "(a)\\1"}`: `"pattern"`, `{"patternProperties": {"a(?!b)": {}}}`: "patternProperties", `{"format": "regex"}`: "format",
			`{"multipleOf": 1031}`: "multipleOf", `{"minProperties": 2}`: "minProperties", `{"not": {"additionalProperties": false}}`: "#/not",
			`{"$schema": "http://json-schema.org/draft-03/schema#"}`: "draft", `{"enum": ["a"], "not": {"format": "hostname"}}`: "format",
		},
		ErrInvalid: {
			``: "not JSON", `[]`: "must be an object", `false`: "no value", `{"type": "text"}`: `"text"`, `{"required": true}`: "required",
			`{"minLength": -1}`: "minLength", `{"pattern": "("}`: "pattern", `{"$ref": "#"}`: "leads back", `{"$ref": "#/a"}`: "not in the schema",
			`{"type": "integer", "minimum": 0.2, "maximum": 0.8}`: "no value", `{"type": "string", "pattern": "^(aa)+$", "minLength": 3, "maxLength": 3}`: "no value",
			`{"type": "object", "required": ["a"], "properties": {"a": {"$ref": "#"}}}`: "no value", `{"type": "null", "type": "string"}`: "twice",
			`{"oneOf": [{}, {}]}`: "no value", `{"multipleOf": 0}`: "multipleOf", "{\"title\": \"\xff\"}": "UTF-8",
		},
		ErrTooLarge: {
			strings.Repeat(" ", 300<<10): "bytes", strings.Repeat(`{"items":`, 200) + "{}" + strings.Repeat("}", 200): "nests", `{"minimum": 1e999999999}`: "exponent",
			`{"$ref": "#/$defs/0", "$defs": {` + repeated(2000, `"%d": {"$ref": "#/$defs/%d"}`) + `}}`:       "nest",
			`{"allOf": [` + repeated(40, `{"anyOf": [{"required": ["a%d"]}, {"required": ["b%d"]}]}`) + `]}`: "forms",
			`{"oneOf": [` + repeated(3000, `{"type": "string", "pattern": "%d-%d"}`) + `]}`:                  "steps",
			`{"maxProperties": 1500, "properties": {` + repeated(3000, `"%d": {"const": %d}`) + `}}`:         "steps",
			`{"type": "string", "pattern": "a.{40}$", "not": {"pattern": "a.{39}.$"}}`:                       "smaller",
			`{"type": "array", "minItems": 100000000, "contains": {"const": 1}}`:                             "nest",
		},
	} {
		for schema, mention := range schemas {
			_, err := Schema([]byte(schema))
			refused(t, schema, err, kind, mention)
		}
	}
}

func TestLargeSchemas(t *testing.T) {
	for schema, value := range map[string]string{
		`{"properties": {` + repeated(200, `"%d": {"maximum": %d}`) + `}}`:                                                                      `{"7": 7.5}`,
		`{"enum": [` + repeated(5000, `"item %d of %d"`) + `]}`:                                                                                 `"item 4321 of 4322"`,
		`{"enum": [` + repeated(2000, `%d.%d`) + `]}`:                                                                                           `1234.1235`,
		`{"properties": {` + repeated(1000, `"field %d": {"maxLength": %d}`) + `}, "additionalProperties": true}`:                               `{"field 7": "a", "field 999": "b", "c": 1}`,
		`{"oneOf": [` + repeated(100, `{"const": "c%d", "title": "%d"}`) + `]}`:                                                                 `"c99"`,
		`{"oneOf": [` + repeated(100, `{"type": "object", "required": ["k"], "properties": {"k": {"const": "%d"}, "v": {"const": %d}}}`) + `]}`: `{"k": "7", "v": 8}`,
	} {
		c, err := build(Schema([]byte(schema)))
		if err != nil || !accepts(t, c, encode(Bytes{}, value)) {
			t.Errorf("%.60s: %s is stopped (%v)", schema, value, err)
		}
	}
}

func FuzzSchema(f *testing.F) {
	for _, example := range schemaExamples {
		f.Add(strings.Split(example, "\n")[0], uint64(1))
	}
	f.Fuzz(func(t *testing.T, schema string, seed uint64) {
		c, err := build(Schema([]byte(schema)))
		if known(t, err); err != nil {
			return
		}
		text, ended := generate(t, c, rand.New(rand.NewPCG(seed, 0)), 200)
		if !ended {
			return
		}
		if accepted, err := AcceptsJSON(c, Bytes{}, []byte(text)); !json.Valid([]byte(text)) || !accepted {
			t.Fatalf("generated %q, which does not pass (%v)", text, err)
		}
	})
}
