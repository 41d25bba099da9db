package constrain

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// ecmaRegexp gives Go's engine the meanings that ECMA-262 has for the dot, \s and \u.
func ecmaRegexp(pattern string) (jsonschema.Regexp, error) {
	const space = `\t-\r \x{a0}\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}\x{feff}`
	parts := regexp.MustCompile(`\[(\\.|[^\]\\])*\]|\\.|\.`)
	pattern = regexp.MustCompile(`\\u([0-9a-fA-F]{4})`).ReplaceAllString(pattern, `\x{$1}`)
	return regexp.Compile(parts.ReplaceAllStringFunc(pattern, func(part string) string {
		if other, ok := map[string]string{".": `[^\n\r\x{2028}\x{2029}]`, `\s`: "[" + space + "]", `\S`: "[^" + space + "]"}[part]; ok {
			return other
		}
		if strings.Contains(part, `\S`) {
			return part
		}
		return strings.ReplaceAll(part, `\s`, space)
	}))
}

// validator returns an independent judge of values, which asserts formats.
func validator(schema string) (func(value string) error, error) {
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(schema))
	if err != nil {
		return nil, err
	}
	c := jsonschema.NewCompiler()
	c.AssertFormat()
	c.UseRegexpEngine(ecmaRegexp)
	c.UseLoader(jsonschema.SchemeURLLoader{})
	if err := c.AddResource("test://cases/schema", document); err != nil {
		return nil, err
	}
	compiled, err := c.Compile("test://cases/schema")
	return func(value string) error {
		instance, err := jsonschema.UnmarshalJSON(strings.NewReader(value))
		if err != nil {
			return err
		}
		return compiled.Validate(instance)
	}, err
}

// An inventor makes small schemas and values that often meet.
type inventor struct{ *rand.Rand }

func (r inventor) several(most int, item func() string) string {
	items := make([]string, 1+r.IntN(most))
	for i := range items {
		items[i] = item()
	}
	return strings.Join(items, ", ")
}

func (r inventor) members(names []string, value func(name string) string) string {
	var members []string
	for _, name := range names {
		members = append(members, fmt.Sprintf("%q: %s", name, value(name)))
	}
	return "{" + strings.Join(members, ", ") + "}"
}

func (r inventor) some(most int, names ...string) []string {
	r.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	return names[:1+r.IntN(most)]
}

func (r inventor) value(depth int) string {
	switch n := r.IntN(8); {
	case n == 0 && depth > 0:
		return "[" + r.several(3, func() string { return r.value(depth - 1) }) + "]"
	case n == 1 && depth > 0:
		return r.members(r.some(3, "a", "b", "ab", "c"), func(string) string { return r.value(depth - 1) })
	}
	return pick(r.Rand, "null", "true", "false", "0", "1", "2", "3", "6", "-1", "1.5", "-0.25", "10", `""`, `"a"`, `"b"`, `"ab"`, `"é\n"`, `"aab"`, "[]", "{}")
}

func (r inventor) schema(depth int) string {
	if depth == 0 {
		return pick(r.Rand, "true", "false", `{"type": "integer"}`, `{"type": "string"}`, `{"const": 1}`, `{"minimum": 2}`, `{"required": ["a"]}`)
	}
	names := r.some(4, "type", "enum", "const", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength",
		"maxLength", "pattern", "items", "prefixItems", "contains", "minItems", "maxItems", "uniqueItems", "properties", "required",
		"patternProperties", "additionalProperties", "propertyNames", "minProperties", "maxProperties", "dependentRequired",
		"dependentSchemas", "allOf", "anyOf", "oneOf", "not", "if")
	if names[0] == "if" {
		names = append(names, r.some(2, "then", "else")...)
	}
	return r.members(names, func(keyword string) string { return r.argument(keyword, depth-1) })
}

func (r inventor) argument(keyword string, depth int) string {
	schema := func() string { return r.schema(r.IntN(depth + 1)) }
	switch keyword {
	case "type":
		return pick(r.Rand, `"integer"`, `"number"`, `"string"`, `"array"`, `"object"`, `["boolean", "null"]`, `["string", "integer"]`)
	case "enum":
		return "[" + r.several(4, func() string { return r.value(1) }) + "]"
	case "const":
		return r.value(2)
	case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum":
		return pick(r.Rand, "0", "1", "1.5", "-1", "6", "-0.25")
	case "multipleOf":
		return pick(r.Rand, "1", "2", "3", "0.5", "0.75", "10")
	case "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties":
		return pick(r.Rand, "0", "1", "2", "3")
	case "pattern":
		return pick(r.Rand, `"a"`, `"^a*$"`, `"b$"`, `"^..$"`)
	case "uniqueItems":
		return "true"
	case "required":
		return pick(r.Rand, `["a"]`, `["b"]`, `["a", "b"]`, `["c"]`)
	case "dependentRequired":
		return pick(r.Rand, `{"a": ["b"]}`, `{"b": ["a", "c"]}`)
	case "properties", "patternProperties", "dependentSchemas":
		return r.members(r.some(2, "a", "b"), func(string) string { return schema() })
	case "prefixItems", "allOf", "anyOf", "oneOf":
		return "[" + r.several(3, schema) + "]"
	case "items", "additionalProperties":
		return pick(r.Rand, schema(), schema(), schema(), `{"$ref": "#"}`)
	}
	return schema()
}

// No invalid value may pass or be generated. A valid one may be stopped only if it holds an array
// or an object, and a schema may be called unsatisfiable only if no such value is found.
func TestRandomSchemas(t *testing.T) {
	r, passed, stopped := inventor{rand.New(rand.NewPCG(2, 2))}, 0, 0
	for range 1000 * *scale {
		schema := r.schema(3)
		valid, err := validator(schema)
		check(t, err)
		c, err := build(Schema([]byte(schema)))
		if known(t, err); err != nil && !errors.Is(err, ErrInvalid) {
			continue
		}
		for range 40 {
			value := r.value(2)
			accepted := c != nil && accepts(t, c, encode(Bytes{}, value))
			switch isValid := valid(value) == nil; {
			case accepted && isValid:
				passed++
			case accepted != isValid && (accepted || !strings.ContainsAny(value, "[{")):
				t.Fatalf("%s: %s: accepted is %v (%v)", schema, value, accepted, err)
			case isValid:
				stopped++
			}
		}
		for i := 0; i < 8 && c != nil; i++ {
			if text, ended := generate(t, c, r.Rand, 300); ended && valid(text) != nil {
				t.Fatalf("%s: generated %s: %v", schema, text, valid(text))
			}
		}
	}
	t.Logf("of the valid values, %d passed and %d were stopped", passed, stopped)
	if stopped > passed/25 {
		t.Error("that is too many")
	}
}

func TestRandomBounds(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 3))
	number := func() string {
		return pick(rng, "", "", "-") + pick(rng, "0", "1", "9", "10", "99", "100", "101", "255", "1000", "12345678901", fmt.Sprint(rng.IntN(1200))) +
			pick(rng, "", "", ".5", ".05", ".999", ".001", fmt.Sprintf(".%d1", rng.IntN(100)))
	}
	for range 300 * *scale {
		lo, hi := number(), number()
		schema := fmt.Sprintf(`{"type": %q, %q: %s, %q: %s, %q: %s}`, pick(rng, "integer", "number"), pick(rng, "minimum", "exclusiveMinimum", "x"), lo,
			pick(rng, "maximum", "exclusiveMaximum", "y"), hi, pick(rng, "multipleOf", "z", "z"), pick(rng, "0.01", "0.25", "3", "50", "7.5", "997"))
		valid, err := validator(schema)
		check(t, err)
		c, err := build(Schema([]byte(schema)))
		if err != nil && !errors.Is(err, ErrInvalid) {
			t.Fatalf("%s: %v", schema, err)
		}
		for range 40 {
			value := pick(rng, lo, hi, number(), number(), number())
			if accepted := c != nil && accepts(t, c, encode(Bytes{}, value)); accepted != (valid(value) == nil) && (accepted || value != "-0") {
				t.Fatalf("%s: %s: accepted is %v", schema, value, accepted)
			}
		}
		for i := 0; i < 10 && c != nil; i++ {
			if text, ended := generate(t, c, rng, 50); !ended || valid(text) != nil {
				t.Fatalf("%s: generated %s: %v", schema, text, valid(text))
			}
		}
	}
}

func TestFormats(t *testing.T) {
	rng := rand.New(rand.NewPCG(4, 4))
	for format, examples := range map[string]string{
		"date": "2024-02-29 2000-02-29 1999-12-31", "time": "23:59:59.5+01:00", "date-time": "2024-01-31T08:00:00Z", "duration": "P1Y2M3DT4H5M6S P2W PT5M",
		"uuid": "123e4567-e89b-12d3-A456-426614174000", "ipv4": "192.168.0.255", "ipv6": ":: ::1 fe80::1:2 1:2:3:4:5:6:7:8 ::ffff:1.2.3.4 1::",
		"hostname": "a my-pi.local ab-c.example.com", "email": "a.b+c@example.co.uk", "idn-email": "a@b.c", "idn-hostname": "a.b",
		"uri": "https://u:p@example.com:8080/a%20b?q=1#x mailto:a@b.c urn:a:b file:///etc/hosts http://[::1]/", "iri": "a:b",
		"uri-reference": "../a?b #x //host/a", "iri-reference": "a", "uri-template": "http://a.b/{x}{.y,z}", "json-pointer": "/a~1b/0", "relative-json-pointer": "0# 1/a",
	} {
		schema := fmt.Sprintf(`{"type": "string", "format": %q}`, format)
		valid, err := validator(schema)
		check(t, err)
		c := start(t, Bytes{}, must(Schema([]byte(schema))))
		for example := range strings.FieldsSeq(examples) {
			if !accepts(t, c, encode(Bytes{}, `"`+example+`"`)) {
				t.Errorf("%s: %s is stopped", format, example)
			}
		}
		for range 200 * *scale {
			if text, ended := generate(t, c, rng, 2000); ended && valid(text) != nil {
				t.Errorf("%s: %v", format, valid(text))
				break
			}
		}
	}
}

func TestBoundedSchemas(t *testing.T) {
	rng := rand.New(rand.NewPCG(12, 12))
	for _, schema := range []string{reading, `{"type": "object", "required": ["a", "b"],
		"properties": {"a": {"type": "array"}, "b": {"type": "string", "pattern": "\"\\d", "minLength": 5}}}`} {
		valid, err := validator(schema)
		check(t, err)
		for _, length := range [][2]int{{0, 55}, {60, 60}, {80, 120}} {
			c := start(t, Bytes{}, must(Bounded(must(Schema([]byte(schema))), "", length[0], length[1])))
			for range 5 * *scale {
				text, ended := generate(t, c, rng, 500)
				if n := utf8.RuneCountInString(text); !ended || n < length[0] || n > length[1] || valid(text) != nil {
					t.Fatalf("%v: generated %s: %v", length, text, valid(text))
				}
			}
		}
	}
}
