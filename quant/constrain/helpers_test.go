package constrain

import (
	"slices"
	"testing"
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
func (w words) Piece(id int32) []byte { return []byte(w[id]) }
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
	if err != nil {
		t.Fatal(err)
	}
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
