package constrain

import (
	"strings"
	"testing"
)

func TestLanguages(t *testing.T) {
	sum := must(GBNF("root ::= root \"+\" root | \"(\" root \")\" | [0-9]+"))
	for name, c := range map[string]struct {
		expr    Expr
		yes, no []string
	}{
		"choice":   {Choice([]string{"on", "once", "é", "è", ""}), []string{"on", "once", "è", ""}, []string{"o", "onc", "ê", "\xc3"}},
		"text":     {Text(2, 3), []string{"ab", "é😀\n"}, []string{"é", "abcd", "a\xff", "a\xc0\x80", "a\xed\xa0\x80", "a\xf4\x90\x80\x80"}},
		"repeat":   {Repeat(Alt(Literal("a"), Literal("aa")), 2, 3), []string{"aa", "aaaaaa"}, []string{"a", "aaaaaaa"}},
		"without":  {Without(Literal("ab"), Literal("ac")), []string{"", "ba a"}, []string{"aab", "acb"}},
		"spelling": {Without(Token(thinkToken)), []string{"</think"}, []string{"a</think>"}},
		"json": {JSON(), []string{`{"a": [1, -2.5e3, null, {}], "": "\u00e9\ud83d\ude00\/"}`, "0", "1.7e307"},
			[]string{`{"a":1}`, "01", `"\ud83d"`, "[1, ]", "\"\n\"", " 1", "1e999", strings.Repeat("1", 21)}},
		"ambiguous left recursion": {sum, []string{"1+2+(3+45)+6+7+8+9"}, []string{"1+", "(1", "+1"}},
		"hidden left recursion": {must(GBNF(`root ::= n b "x" | "y"  b ::= root | "z"  n ::= "n"?`)),
			[]string{"y", "yxx", "nzxx", "nnyxx"}, []string{"nnyx", "z", "x"}},
		"prefix":          {must(Bounded(JSON(), `{"a`, 0, -1)), []string{`{"ab": 1}`}, []string{`{"b": 1}`, "1"}},
		"bounded grammar": {must(Bounded(sum, "(", 5, 7)), []string{"(1)+2", "(12345)"}, []string{"(12)", "(123456)", "1+2+3"}},
		"bounded regex":   {must(Bounded(must(Regex("(éé)+")), "", 3, 5)), []string{"éééé"}, []string{"éé", "éééééé"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWords("aa", "on", "é", `{"`, `": `)
			constraint := start(t, w, c.expr)
			for i, text := range append(c.yes, c.no...) {
				if want := i < len(c.yes); accepts(t, constraint, encode(w, text)) != want {
					t.Errorf("%q: want %v", text, want)
				}
			}
		})
	}
}
