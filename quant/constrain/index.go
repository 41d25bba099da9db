package constrain

import (
	"math/bits"
	"unicode/utf8"

	"github.com/pipit/pipit/quant/constrain/grammar"
)

// A group is the tokens of one kind. Where a state takes all of a kind up to some length, as
// the inside of a string does, their mask is used and their trie is not walked.
type group struct {
	trie trie
	mask Mask
}

const (
	lower   = "abcdefghijklmnopqrstuvwxyz"
	letters = lower + "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	maxWord = 20 // bytes in a token of an alphabet's group
)

// alphabets define the first groups; a token is in the first that can spell it.
var alphabets = [...]string{lower, letters, " " + letters}

const (
	otherPlain = len(alphabets) + iota // the other tokens of plain characters
	irregular                          // those with quotes, backslashes, controls or bad UTF-8
	groups
)

// An index is a vocabulary arranged for masks. It does not change once built.
type index struct {
	size    int32
	groups  [groups]group
	plain   Mask    // all groups before irregular
	lengths [8]Mask // bit i of each plain token's length in characters
	longest int     // of those lengths
	ends    []int32
}

// maskWords has a spare word, for the bit that trie nodes without a token set.
func maskWords(size int) int { return (size+63)/64 + 1 }

// maxNodes bounds the tries. Published vocabularies have two to three nodes for each token.
func maxNodes(size int) int { return 4*size + 1<<14 }

func indexFootprint(size int) int64 {
	const masks, perNode, fixed = groups + 1 + 8, 8, 64 << 10
	return int64(masks*8*maskWords(size) + perNode*maxNodes(size) + fixed)
}

func newIndex(t Tokens, size int) (*index, error) {
	x := &index{size: int32(min(size, t.Size())), plain: make(Mask, maskWords(size))}
	for i := range x.lengths {
		x.lengths[i] = make(Mask, len(x.plain))
	}
	for i := range x.groups {
		x.groups[i].mask = make(Mask, len(x.plain))
	}
	for id := range x.size {
		x.add(t, id)
	}
	if len(x.ends) == 0 {
		return nil, grammar.Errorf(ErrUnsupported, "the model has no token that ends generation")
	}
	room := maxNodes(size)
	for i := range x.groups {
		g := &x.groups[i]
		if g.trie = newTrie(t, g.mask, room); g.trie == nil {
			return nil, grammar.Errorf(ErrUnsupported, "the model's tokens have over %d different prefixes", maxNodes(size))
		}
		room -= len(g.trie)
	}
	return x, nil
}

func (x *index) has(id int32) bool { return id >= 0 && id < x.size }

func (x *index) add(t Tokens, id int32) {
	piece := t.Piece(id)
	if t.Ends(id) {
		x.ends = append(x.ends, id)
		return
	}
	if len(piece) == 0 {
		return
	}
	kind, length := classify(piece)
	if x.groups[kind].mask.add(id); kind == irregular {
		return
	}
	x.plain.add(id)
	x.longest = max(x.longest, length)
	for rest := uint(length); rest != 0; rest &= rest - 1 {
		x.lengths[bits.TrailingZeros(rest)].add(id)
	}
}

// classify returns a token's group and, if it is plain, how many characters it starts.
func classify(piece []byte) (kind, length int) {
	if len(piece) > maxWord {
		kind = otherPlain
	}
	for ; len(piece) > 0; length++ {
		if !utf8.FullRune(piece) {
			kind, length = otherPlain, length+1 // any start of a character starts a plain one
			break
		}
		r, n := utf8.DecodeRune(piece)
		if r == utf8.RuneError && n == 1 {
			return irregular, 0
		}
		kind, piece = max(kind, groupOf(r)), piece[n:]
	}
	if length > grammar.MaxRoom {
		return irregular, 0
	}
	return kind, length
}

func groupOf(r rune) int {
	switch {
	case 'a' <= r && r <= 'z':
		return 0
	case 'A' <= r && r <= 'Z':
		return 1
	case r == ' ':
		return 2
	case grammar.Plain(r):
		return otherPlain
	}
	return irregular
}

func (m Mask) add(token int32)    { m[token>>6] |= 1 << (token & 63) }
func (m Mask) remove(token int32) { m[token>>6] &^= 1 << (token & 63) }

// addUpTo adds to dst the plain tokens of from that have at most n characters.
func (x *index) addUpTo(dst, from Mask, n int) {
	for w, word := range from {
		if n < x.longest && word != 0 {
			word &^= x.longer(w, n)
		}
		dst[w] |= word
	}
}

// longer compares the lengths of 64 tokens with n at once, from the lowest bit up.
func (x *index) longer(word, n int) (more uint64) {
	for i := range x.lengths {
		if n>>i&1 == 0 {
			more |= x.lengths[i][word]
		} else {
			more &= x.lengths[i][word]
		}
	}
	return more
}
