package constrain

import (
	"errors"
	"flag"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
	"unsafe"

	"github.com/pipit/pipit/quant/constrain/regex"
)

// words is a vocabulary of every byte, an end, a control token, and then more pieces. It encodes
// by longest match, and has SentencePiece's leading space.
type words []string

const (
	endToken     = 256
	controlToken = 257
	thinkToken   = 258 // user-defined
)

func newWords(more ...string) words {
	var w words
	for b := range 256 {
		w = append(w, string([]byte{byte(b)}))
	}
	return append(append(w, "", "", "</think>"), more...)
}

func (w words) Size() int             { return len(w) }
func (w words) Piece(id int32) []byte { return unsafe.Slice(unsafe.StringData(w[id]), len(w[id])) }
func (w words) Ends(id int32) bool    { return id == endToken }
func (w words) id(piece string) int32 { return int32(slices.Index(w, piece)) }

func (w words) Append(ids []int32, text string) []int32 {
	if len(ids) == 0 {
		text = " " + text
	}
	for text != "" {
		best := int32(text[0])
		for id := thinkToken + 1; id < len(w); id++ {
			if n := len(w[id]); n > len(w[best]) && n <= len(text) && text[:n] == w[id] {
				best = int32(id)
			}
		}
		ids, text = append(ids, best), text[len(w[best]):]
	}
	return ids
}

func encode(t Tokens, text string) []int32 { return t.Append([]int32{0}, text)[1:] }

func must(e Expr, err error) Expr {
	if err != nil {
		panic(err)
	}
	return e
}

func compile(t Tokens, e Expr) (Constraint, error) {
	return NewVocabulary(t, t.Size()).Constraint("test", "", func() (Expr, error) { return e, nil })
}

func start(t testing.TB, tokens Tokens, e Expr) Constraint {
	t.Helper()
	c, err := compile(tokens, e)
	check(t, err)
	return c
}

// accepts feeds tokens from the start, each through the mask.
func accepts(t testing.TB, c Constraint, tokens []int32) bool {
	t.Helper()
	c.Reset()
	for i, token := range tokens {
		allowed := c.Allowed().Has(token)
		if c.Advance(token) != allowed || c.Err() != nil {
			t.Fatalf("token %d of %v: the mask says %v, and Advance does not (%v)", i, tokens, allowed, c.Err())
		}
		if !allowed {
			return false
		}
	}
	return c.Complete()
}

func spelled(t Tokens, tokens []int32) string {
	var text []byte
	for _, id := range tokens {
		text = append(text, t.Piece(id)...)
	}
	return string(text)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listed(mask Mask) (tokens []int32) {
	for i, word := range mask {
		for ; word != 0; word &= word - 1 {
			tokens = append(tokens, int32(64*i+bits.TrailingZeros64(word)))
		}
	}
	return tokens
}

// closers are the bytes that a walk favours, so that it ends.
var closers = []int32{endToken, '"', '}', ']', ','}

// generate takes allowed bytes at random, and reports whether it reached an end.
func generate(t testing.TB, c Constraint, rng *rand.Rand, limit int) (text string, ended bool) {
	t.Helper()
	var tokens []int32
	for c.Reset(); len(tokens) < limit; {
		mask := c.Allowed()
		allowed := listed(mask)
		if len(allowed) == 0 || c.Err() != nil {
			t.Fatalf("%q is a dead end (%v)", spelled(Bytes{}, tokens), c.Err())
		}
		token := allowed[rng.IntN(len(allowed))]
		if i := slices.IndexFunc(closers, mask.Has); i >= 0 && rng.IntN(100) < 15+len(tokens)/4 {
			token = closers[i]
		}
		if tokens = append(tokens, token); !c.Advance(token) {
			t.Fatalf("the last byte of %q is allowed, but not taken", spelled(Bytes{}, tokens))
		}
		if token == endToken {
			break
		}
	}
	return spelled(Bytes{}, tokens), tokens[len(tokens)-1] == endToken
}

var scale = flag.Int("scale", 1, "multiplies the rounds of the random tests")

func pick[T any](rng *rand.Rand, items ...T) T { return items[rng.IntN(len(items))] }

// allTexts returns every text of up to n characters from an alphabet.
func allTexts(alphabet string, n int) []string {
	texts := []string{""}
	for i := 0; utf8.RuneCountInString(texts[i]) < n; i++ {
		for _, r := range alphabet {
			texts = append(texts, texts[i]+string(r))
		}
	}
	return texts
}

// known fails the test unless err is nil or of one of the package's kinds.
func known(t testing.TB, err error) {
	t.Helper()
	if err != nil && !errors.Is(err, ErrInvalid) && !errors.Is(err, ErrUnsupported) && !errors.Is(err, ErrTooLarge) {
		t.Fatalf("an error of no kind: %v", err)
	}
}

// build compiles what a front end returned, for single bytes.
func build(e Expr, err error) (Constraint, error) {
	if err != nil {
		return nil, err
	}
	return compile(Bytes{}, e)
}

func refused(t *testing.T, source string, err, kind error, mention string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), mention) {
		t.Errorf("%.100s: want %v with %q, got %v", source, kind, mention, err)
	}
}

func Schema(json []byte) (Expr, error)   { return FullBudget().Schema(json) }
func Regex(pattern string) (Expr, error) { return FullBudget().Regex(pattern) }
func GBNF(source string) (Expr, error)   { return FullBudget().GBNF(source) }
func ecma(pattern string) (Expr, error)  { return regex.Pattern(pattern, FullBudget().work) }
