package constrain

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/pipit/pipit/quant/constrain/schema"
)

var notations = map[string]*schema.Notation{"python": schema.Python, "xml": schema.XML, "delimited": schema.Delimited("~")}

func arguments(n *schema.Notation, rules string) (Constraint, error) {
	return build(FullBudget().Arguments([]byte(rules), n, Literal(n.Delimiter())))
}

func parameter(name, value string) string {
	return ">\n<parameter=" + name + ">\n" + value + "\n</parameter>\n</function>"
}

func TestNotations(t *testing.T) {
	const (
		untyped  = `{"a": {}}`
		distinct = `{"a": {"uniqueItems": true, "type": "array", "items": {"enum": ["x", "y", 1]}}}`
		many     = `{"a": {"uniqueItems": true, "type": "array", "maxItems": 2, "items": {"type": "integer", "minimum": 0, "maximum": 9}}}`
	)
	for _, c := range []struct{ notation, properties, text, want string }{
		{"python", `{"b": {}, "a": {}}`, `(b='it\'s\n', a=[True, null, {'k': "\u00e9"}])`, `{"b": "it's\n", "a": [true, null, {"k": "é"}]}`},
		{"python", `{"a=b": {"enum": ["x"]}}`, `("a=b"='x')`, `{"a=b": "x"}`},
		{"python", `{"a": {"maxLength": 1}}`, `(a='\n\n')`, ""},
		{"python", untyped, `()`, `{}`},
		{"delimited", `{"B": {}, "a": {}}`, "{a:~\"x\\\n,}~,B:{k:[1e2,None]}}", `{"a": "\"x\\\n,}", "B": {"k": [1e2, null]}}`},
		{"delimited", `{"a:b": {}}`, "{~a:b~:false}", `{"a:b": false}`},
		{"delimited", untyped, "{a:~x~y~}", ""},
		{"delimited", distinct, "{a:[~y~,1,~x~]}", `{"a": ["y", 1, "x"]}`},
		{"delimited", distinct, "{a:[~y~,1,~y~]}", ""},
		{"delimited", many, "{a:[2,7]}", `{"a": [2, 7]}`},
		{"delimited", many, "{a:[2,2]}", ""},
		{"delimited", many, "{a:[2,3,4]}", ""},
		{"xml", `{"a": {"type": "string"}}`, parameter("a", "90210"), `{"a": "90210"}`},
		{"xml", `{"a": {"type": "string"}}`, parameter("a", "[x\n\n"), `{"a": "[x\n\n"}`},
		{"xml", `{"a": {"type": "string"}}`, parameter("a", ""), `{"a": ""}`},
		{"xml", `{"a": {"type": "string"}}`, parameter("a", "x</parameter>"), ""},
		{"xml", `{"a": {"type": ["string", "null"]}}`, parameter("a", "None"), `{"a": null}`},
		{"xml", `{"a": {"type": ["string", "integer"], "maximum": 5}}`, parameter("a", "7"), ""},
		{"xml", `{"a": {"type": ["string", "integer"], "maximum": 5}}`, parameter("a", "07"), `{"a": "07"}`},
		{"xml", untyped, parameter("a", `{"k": ["x", true]}`), `{"a": {"k": ["x", true]}}`},
		{"xml", `{}, "additionalProperties": {"type": "string"}`, parameter("k", "True"), `{"k": "True"}`},
		{"xml", untyped, ">\n</function>", `{}`},
	} {
		n, rules, got := notations[c.notation], `{"properties": `+c.properties+`}`, ""
		constraint, err := arguments(n, rules)
		if check(t, err); accepts(t, constraint, encode(Bytes{}, c.text)) {
			got = readAll(t, n, c.text, rules)
		}
		if got != c.want {
			t.Errorf("%s, %q: got %q, want %q", rules, c.text, got, c.want)
		}
	}
}

func readAll(t *testing.T, n *schema.Notation, text, rules string) string {
	t.Helper()
	value, rest, err := n.Read(text+"rest", []byte(rules))
	if err != nil || rest != "rest" {
		t.Fatalf("%s: %q leaves %q: %v", rules, text, rest, err)
	}
	return value
}

// endings are what a walk through a notation tries now and then, so that it ends.
var endings = []string{"~", "'", `"`, "\n</parameter>\n", "</function>", ">\n", ":", "=", ")", "}", "]", "1", "None", "true"}

func wander(c Constraint, rng *rand.Rand) (text string, ended bool) {
	for c.Reset(); !c.Complete() && len(text) < 2000; {
		allowed := listed(c.Allowed())
		next := string([]byte{byte(pick(rng, allowed...))})
		if rng.IntN(4) > 0 {
			next = pick(rng, endings...)
		}
		for i := range len(next) {
			if !c.Advance(int32(next[i])) {
				c.Undo(i)
				next = ""
				break
			}
		}
		text += next
	}
	return text, c.Complete()
}

// walkNotations judges what each notation's grammar generates, and returns how many values that was.
func walkNotations(t *testing.T, rng *rand.Rand, rules string) (judged int) {
	valid, err := validator(rules)
	if err != nil {
		return 0
	}
	for name, n := range notations {
		c, err := arguments(n, rules)
		known(t, err)
		for i := 0; i < 3 && err == nil; i++ {
			if text, ended := wander(c, rng); ended {
				if judged++; valid(readAll(t, n, text, rules)) != nil {
					t.Errorf("%s, %.500s: %.300q is read as %.300s", name, rules, text, readAll(t, n, text, rules))
				}
			}
		}
	}
	return judged
}

func TestArgumentsOfRandomSchemasAreValid(t *testing.T) {
	r, judged := inventor{rand.New(rand.NewPCG(3, 3))}, 0
	for range 100 * *scale {
		judged += walkNotations(t, r.Rand, r.schema(3))
		judged += walkNotations(t, r.Rand, `{"required": ["a"], "properties": {"a": `+r.schema(2)+`}}`)
	}
	if t.Log(judged); judged < 1000**scale {
		t.Error("that is too few")
	}
}

func TestArgumentsOfSchemaCasesAreValid(t *testing.T) {
	rng, judged := rand.New(rand.NewPCG(4, 4)), 0
	for i, c := range schemaCases(t) {
		if i%10 < *scale {
			judged += walkNotations(t, rng, string(c.Schema))
		}
	}
	if t.Log(judged); judged < 200 {
		t.Error("that is too few")
	}
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{`(a='\'', b={"k": [1]})`, "{a:~x~,b:[None]}", parameter("a", "[1]")} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, n := range notations {
			if value, rest, err := n.Read(text, []byte("{}")); err == nil && (!json.Valid([]byte(value)) || !strings.HasSuffix(text, rest)) {
				t.Errorf("got %q and %q", value, rest)
			}
		}
	})
}
