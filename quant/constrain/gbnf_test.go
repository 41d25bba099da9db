package constrain

import (
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"
)

// A toy grammar has rules named by capitals, from A, and terminals in lower case.
type toy [][]string

func (g toy) String() string {
	text := "root ::= A\n"
	for i, options := range g {
		text += string(rune('A'+i)) + " ::= " + strings.NewReplacer("a", `"a" `, "b", "[b] ", "A", "A ", "B", "B ", "C", "C ").Replace(strings.Join(options, "|")) + "\n"
	}
	return text
}

// derives finds which rules derive which spans of text, by repeating until nothing is new.
func (g toy) derives(text string) bool {
	ends := make([][3]uint32, len(text)+1) // by start and rule, a bit for each end
	for changed := true; changed; {
		changed = false
		for from := range ends {
			for rule, options := range g {
				for _, option := range options {
					reached := follow(option, text, ends, 1<<from)
					changed = changed || reached&^ends[from][rule] != 0
					ends[from][rule] |= reached
				}
			}
		}
	}
	return ends[0][0]>>len(text) != 0
}

func follow(symbols, text string, ends [][3]uint32, places uint32) uint32 {
	for _, symbol := range []byte(symbols) {
		var next uint32
		for at := range ends {
			switch {
			case places>>at&1 == 0:
			case symbol < 'a':
				next |= ends[at][symbol-'A']
			case at < len(text) && text[at] == symbol:
				next |= 2 << at
			}
		}
		places = next
	}
	return places
}

func TestRandomGrammars(t *testing.T) {
	rng, texts, options := rand.New(rand.NewPCG(7, 7)), allTexts("ab", 6), allTexts("abABC", 3)
	for range 300 * *scale {
		g := make(toy, 3)
		for i := range g {
			g[i] = []string{pick(rng, options[:6]...), pick(rng, options...), pick(rng, options...)}[rng.IntN(2):]
		}
		e := must(GBNF(g.String()))
		agree(t, g.String(), e, texts, g.derives)
		agree(t, g.String()+"bounded", must(Bounded(e, "", 3, 5)), texts, func(text string) bool {
			return len(text) >= 3 && len(text) <= 5 && g.derives(text)
		})
	}
}

const everyNotation = "\uFEFF# a comment\r\n" + `root ::= (
	item-1 "," )* # another
	end_2{ 1, 2 }
	| "\x41\u00e9\U0001F600\t\"" .
item-1 ::= [^\]a-z\n-]+ [é-]?
end_2 ::= "x"{2} | "y"{2,} "z"{,1}`

func TestGBNFNotation(t *testing.T) {
	want := map[string]bool{"xx": true, "A1-,Bé,yyyzxx": true, "Aé😀\t\"\n": true, "x": false, "a,xx": false, "],xx": false, "xxxxxx": false, "yyzz": false}
	c := start(t, Bytes{}, must(GBNF(everyNotation)))
	for text, want := range want {
		if accepts(t, c, encode(Bytes{}, text)) != want {
			t.Errorf("%q: want %v", text, want)
		}
	}
}

func TestGBNFRefusals(t *testing.T) {
	for kind, sources := range map[error]map[string]string{
		ErrInvalid: {
			"": `"root"`, "root ::= a": `"a"`, "root ::= \"a\"\n\nb ::= (": "line 3", `root ::= "a`: `expected "`, `root ::= "\q"`: "escape",
			`root ::= "a" root`: "no text", `root ::= "a"{3,2}`: "at most", `root ::= "a" root ::= "b"`: "twice", `root = "a"`: "::=",
			`root ::= [b-a]`: "ascends", `root ::= "\uD800"`: "surrogate", `root ::= "\x4"`: "hexadecimal", "root ::= \"\xff\"": "UTF-8",
		},
		ErrUnsupported: {"root ::= <think>": "tokens"},
		ErrTooLarge: {
			"root ::= " + strings.Repeat("(", 200): "nest", "root ::= " + strings.Repeat(`"a"`, 20000): "steps", strings.Repeat("#", 300<<10): "bytes",
			`root ::= "a"{9999999999}`: "count", `root ::= "a"` + strings.Repeat("?", 10000): "nested",
		},
	} {
		for source, mention := range sources {
			_, err := build(GBNF(source))
			refused(t, source, err, kind, mention)
		}
	}
}

func FuzzGBNF(f *testing.F) {
	f.Add(everyNotation)
	f.Add(`root ::= root root | a  a ::= "(" root ")" | a? "x" |`)
	f.Fuzz(func(t *testing.T, source string) {
		c, err := build(GBNF(source))
		if known(t, err); err != nil {
			return
		}
		if text, ended := generate(t, c, rand.New(rand.NewPCG(1, 1)), 12); ended && !utf8.ValidString(text) {
			t.Fatalf("generated %q", text)
		}
	})
}
