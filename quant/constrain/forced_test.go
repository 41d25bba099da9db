package constrain

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func pieces(t Tokens, tokens []int32) string {
	var all []string
	for _, id := range tokens {
		switch {
		case t.Ends(id):
			all = append(all, "END")
		case len(t.Piece(id)) == 0:
			all = append(all, "CONTROL")
		default:
			all = append(all, string(t.Piece(id)))
		}
	}
	return strings.Join(all, "|")
}

func TestForced(t *testing.T) {
	w := newWords(" on", "on", "once", "or", "organ", "organs", "iz", "izing", "ab", "bc", "cd", "é")
	for _, c := range []struct {
		expr         Expr
		before, want string
	}{
		{Literal("on é"), "", "on| |é|END"},
		{Seq(Literal("a on"), Choice([]string{"ce", "e"})), "", "a| on"},
		{Seq(Literal("a-on"), Choice([]string{"ce", "e"})), "", "a|-"},
		{Seq(Literal("a-on"), Choice([]string{"ca", "e"})), "", "a|-|on"},
		{Choice([]string{"organize", "organizing"}), "", "organ"},
		{Choice([]string{"on", "on!"}), "", "on"},
		{Choice([]string{"-é", "-è"}), "", "-"},
		{Choice([]string{"on", "off"}), "o", ""},
		{Literal("abcd"), "a", "bc|d|END"},
		{Seq(Literal("on"), Token(controlToken), Token(thinkToken), Literal("or"), Text(1, 1)), "", "on|CONTROL|</think>|or"},
		{Alt(Literal("a"), Token(controlToken)), "", ""},
		{Literal("on"), "on", "END"},
	} {
		constraint := start(t, w, c.expr)
		accepts(t, constraint, encode(w, c.before))
		if got := constraint.Forced([]int32{'>'}); pieces(w, got) != strings.TrimSuffix(">|"+c.want, "|") {
			t.Errorf("after %q: got %s, want %s", c.before, pieces(w, got), c.want)
		}
	}
}

func TestForcedAsTheTokenizerWould(t *testing.T) {
	tokens := realTokens(t)
	c := start(t, tokens, must(Schema([]byte(reading))))
	text, free := encode(tokens, `{"sensor": "boiler", "unit": "celsius", "temperature": 81}`), ""
	for len(text) > 0 {
		forced := c.Forced(nil)
		if len(forced) == 0 {
			forced, free = text[:1], free+spelled(tokens, text[:1])
		}
		for _, token := range forced {
			if token != text[0] || !c.Advance(token) {
				t.Fatalf("forced %s where %s comes", pieces(tokens, forced), pieces(tokens, text))
			}
			text = text[1:]
		}
	}
	if strings.ContainsAny(free, "mnpt:") || !tokens.Ends(c.Forced(nil)[0]) {
		t.Errorf("%q was left to the model", free)
	}
}

func TestForcedTokensAreAllowed(t *testing.T) {
	w, rng := newWords(`{"`, `":`, ` "`, `",`, "sensor", "ing", "é", "\xe6\x97", "\xa5\xe6"), rand.New(rand.NewPCG(11, 11))
	for i, e := range append(variety(), Repeat(Literal("ing "), 2000, 2000)) {
		c := start(t, w, e)
		for range 60 * *scale {
			next := c.Forced(nil)
			if len(next) == 0 {
				next = []int32{pick(rng, listed(c.Allowed())...)}
			}
			for _, token := range next {
				if !c.Allowed().Has(token) || !c.Advance(token) {
					t.Fatalf("%d: %s is forced, but not allowed", i, pieces(w, next))
				}
			}
			if slices.Contains(next, endToken) {
				c.Reset()
			}
		}
	}
}
