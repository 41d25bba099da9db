package draft

import (
	"math/bits"
	"slices"

	"github.com/pipit/pipit/quant/constrain"
)

// Pieces spells tokens.
type Pieces interface {
	Piece(id int32) []byte
}

// A match is scored by the bytes of text that agree, and past tailBytes by the tokens.
const (
	tailBytes   = 8
	mostTokens  = 12
	boundary    = -1 // between two outputs in the history
	trailStride = 12 // bytes for each token
)

// A trail is a run of tokens that can be searched by their text. Text finds what ids would miss:
// a name that follows a space in the prompt and a quote in the answer starts with another token.
type trail struct {
	tokens []int32
	tails  []uint64 // the last tailBytes of text up to and with each token, the latest lowest
}

func newTrail(size int) trail { return trail{make([]int32, 0, size), make([]uint64, 0, size)} }

func (t *trail) add(token int32, pieces Pieces) {
	var tail uint64
	if n := len(t.tails); n > 0 {
		tail = t.tails[n-1]
	}
	var piece []byte
	if token >= 0 {
		piece = pieces.Piece(token)
	}
	if len(piece) == 0 { // no text has the byte 0xff
		tail = tail<<24 | uint64(uint16(token))<<8 | 0xff
	}
	for _, b := range piece {
		tail = tail<<8 | uint64(b)
	}
	t.tokens, t.tails = append(t.tokens, token), append(t.tails, tail)
}

// follow makes t equal to tokens.
func (t *trail) follow(tokens []int32, pieces Pieces) {
	n := SharedPrefix(t.tokens, tokens)
	t.tokens, t.tails = t.tokens[:n], t.tails[:n]
	for _, token := range tokens[n:] {
		t.add(token, pieces)
	}
}

func (t *trail) dropFirst(n int) {
	t.tokens, t.tails = slices.Delete(t.tokens, 0, n), slices.Delete(t.tails, 0, n)
}

// search offers the ballot each allowed token that follows text like the end of now.
func (t *trail) search(now *trail, allowed constrain.Mask, b *ballot) {
	if len(t.tails) == 0 {
		return
	}
	tail := now.tails[len(now.tails)-1]
	for i, other := range t.tails[:len(t.tails)-1] {
		if uint8(other) != uint8(tail) {
			continue
		}
		score := bits.TrailingZeros64(other^tail) / 8
		if score == tailBytes {
			score += sharedSuffix(t.tokens[:i+1], now.tokens)
		}
		if next := t.tokens[i+1]; next >= 0 && allowed.Has(next) {
			b.vote(next, score)
		}
	}
}

func sharedSuffix(a, b []int32) (n int) {
	for n < min(len(a), len(b), mostTokens) && a[len(a)-1-n] == b[len(b)-1-n] {
		n++
	}
	return n
}
