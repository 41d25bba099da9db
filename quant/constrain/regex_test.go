package constrain

import (
	"errors"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

// randomRegex uses the syntax that Go and ECMA-262 share.
func randomRegex(rng *rand.Rand, depth int) string {
	if depth == 0 {
		return pick(rng, "a", "b", "é", "ab", ".", "[ab]", "[^a]", "[b-é]", `\w`, `\W`, `\s`, `\S`, `\n`, `[\d\n]`, `\p{Lu}`, `\x61`, "^", "$", "")
	}
	a, b := randomRegex(rng, depth-1), randomRegex(rng, rng.IntN(depth))
	return pick(rng, a+b, a+b, a+"|"+b, "("+a+")"+pick(rng, "*", "+", "?", "*?", "{2}", "{1,2}", "{2,}", "{0}")+b, b+"(?:"+a+")")
}

// agree holds a constraint to an oracle on given texts and on generated ones.
func agree(t *testing.T, source string, e Expr, texts []string, matches func(string) bool) {
	t.Helper()
	c, err := compile(Bytes{}, e)
	if err != nil && !errors.Is(err, ErrInvalid) {
		t.Fatalf("%q: %v", source, err)
	}
	for _, text := range texts {
		if got := c != nil && accepts(t, c, encode(Bytes{}, text)); got != matches(text) {
			t.Fatalf("%q on %q: accepted is %v", source, text, got)
		}
	}
	rng := rand.New(rand.NewPCG(5, 5))
	for i := 0; i < 5 && c != nil; i++ {
		if text, ended := generate(t, c, rng, 16); ended && (!utf8.ValidString(text) || !matches(text)) {
			t.Fatalf("%q generated %q", source, text)
		}
	}
}

func TestRandomRegexes(t *testing.T) {
	rng, texts := rand.New(rand.NewPCG(6, 6)), allTexts("abé\n", 3)
	for range 300 * *scale {
		source := randomRegex(rng, 3)
		flagged := pick(rng, "", "", "(?i)", "(?s)") + source
		whole := regexp.MustCompile(`^(?:` + flagged + `)$`)
		agree(t, flagged, must(Regex(flagged)), texts, whole.MatchString)

		search, err := ecmaRegexp(source)
		check(t, err)
		agree(t, source, must(ecma(source)), texts, search.MatchString)

		prefix, least, most := pick(rng, "", "", "a", "é"), rng.IntN(3), pick(rng, -1, 2, 3)
		agree(t, flagged+" bounded", must(Bounded(must(Regex(flagged)), prefix, least, most)), texts, func(text string) bool {
			n := utf8.RuneCountInString(text)
			return whole.MatchString(text) && strings.HasPrefix(text, prefix) && n >= least && (most < 0 || n <= most)
		})
	}
}

func TestClassesAtTheEdgesOfUTF8(t *testing.T) {
	edges := []rune{0, 0x7F, 0x80, 0xBF, 0xC0, 0x7FF, 0x800, 0xFFF, 0x1000, 0xD7FF, 0xE000, 0xFFFF, 0x10000, 0x3FFFF, 0x40000, 0x10FFFF}
	var texts []string
	for _, r := range edges {
		texts = append(texts, string(r-1), string(r), string(r+1))
	}
	for i, lo := range edges {
		for _, hi := range edges[i:] {
			source := "[" + string(lo) + "-" + string(hi) + "]"
			agree(t, source, must(Regex(source)), texts, regexp.MustCompile(source).MatchString)
		}
	}
}

func TestPatternsFollowECMA(t *testing.T) {
	for source, texts := range map[string][2]string{ // one that matches, and one that does not
		`^\s$`: {"\u00a0", "\u0085"}, `^.$`: {"😀", "\u2028"}, `^[^]$`: {"\n", ""}, `a[]|b`: {"b", "a"}, `^\cJ\0\v$`: {"\n\x00\v", ""},
		`^\uD83D\uDE00\u{e9}$`: {"😀é", "é"}, `^[\w-a]$`: {"-", "!"}, `^a{,2}]$`: {"a{,2}]", "a]"}, `^[\b]\/$`: {"\b/", "b/"},
		`^(?<n>a){1500}$`: {strings.Repeat("a", 1500), "a"}, `^\p{Script=Greek}\P{L}$`: {"α1", "a1"}, `^(?!a).|aa`: {"aa", "ab"},
	} {
		c := start(t, Bytes{}, must(ecma(source)))
		if !accepts(t, c, encode(Bytes{}, texts[0])) || accepts(t, c, encode(Bytes{}, texts[1])) {
			t.Errorf("%s should match only the first of %.20q", source, texts)
		}
	}
}

func TestRegexRefusals(t *testing.T) {
	for source, kind := range map[string]error{
		"(": ErrInvalid, "a)": ErrInvalid, "[b-a]": ErrInvalid, "*": ErrInvalid, "a^": ErrInvalid, "[a": ErrInvalid, `a\`: ErrInvalid,
		`a\b`: ErrUnsupported, "a(?=b)": ErrUnsupported, "(?<=a)b": ErrUnsupported, "(?m)^a": ErrUnsupported, "(^a){300}": ErrTooLarge,
		strings.Repeat("a", 20000): ErrTooLarge, strings.Repeat(`\p{L}`, 100): ErrTooLarge, strings.Repeat("(", 2000) + strings.Repeat(")", 2000): ErrTooLarge,
	} {
		for _, parse := range []func(string) (Expr, error){Regex, ecma} {
			_, err := build(parse(source))
			refused(t, source, err, kind, "")
		}
	}
}

func FuzzRegex(f *testing.F) {
	f.Add(`^(a|[^b-é]{2,3})*\d$`, "aa1")
	f.Add(`^(?=.*a)\u{e9}[\w-]+?`, "éa")
	f.Fuzz(func(t *testing.T, source, text string) {
		c, err := build(ecma(source))
		if known(t, err); err == nil {
			generate(t, c, rand.New(rand.NewPCG(1, 1)), 20)
		}
		e, err := Regex(source)
		known(t, err)
		if oracle, bad := regexp.Compile(`^(?:` + source + `)$`); err == nil && bad == nil && utf8.ValidString(text) && len(text) < 50 {
			agree(t, source, e, []string{text}, oracle.MatchString)
		}
	})
}
