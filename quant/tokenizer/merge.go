package tokenizer

import (
	"math"
	"slices"
	"unicode/utf8"
)

// never is the rank of two symbols that do not merge.
const never = math.MaxUint32

// A symbol is a part while merging goes on. It is stored at the offset of its first byte.
type symbol struct {
	part
	previous int32  // the offset of the symbol before it, or none
	rank     uint32 // of merging with the next symbol
	merged   int32  // the token which that would make
}

// merge leaves text's encoding in m.symbols: it joins the adjacent pair of lowest rank, the
// leftmost of equals, until none is left.
func (m *merger) merge(text string) {
	m.start(text)
	for len(m.queue) > 0 {
		rank, at := m.queue.pop()
		if m.symbols[at].rank == rank { // otherwise one of the two has changed since
			m.join(text, at)
		}
	}
}

// start makes a symbol of each byte, or for SentencePiece of each character.
func (m *merger) start(text string) {
	m.symbols = slices.Grow(m.symbols[:0], len(text))[:len(text)]
	previous := int32(none)
	for at := int32(0); int(at) < len(text); at += m.symbols[at].size {
		m.symbols[at] = symbol{part: m.t.firstPart(text[at:]), previous: previous, rank: never}
		m.consider(text, previous)
		previous = at
	}
}

func (t *Tokenizer) firstPart(text string) part {
	if !t.sentencePiece {
		return part{id: t.bytes[text[0]], size: 1}
	}
	_, n := utf8.DecodeRuneInString(text)
	return part{id: t.words.find(text[:n]), size: int32(n)}
}

func (m *merger) join(text string, at int32) {
	left := &m.symbols[at]
	right := &m.symbols[at+left.size]
	left.part = part{id: left.merged, size: left.size + right.size}
	left.rank, right.rank = never, never
	if next := at + left.size; int(next) < len(text) {
		m.symbols[next].previous = at
		m.consider(text, at)
	}
	m.consider(text, left.previous)
}

// consider ranks the symbol at this offset, if there is one, with the one after it.
func (m *merger) consider(text string, at int32) {
	if at == none {
		return
	}
	s := &m.symbols[at]
	next := at + s.size
	s.merged = m.t.words.find(text[at : next+m.symbols[next].size])
	if s.rank = m.t.rank(s.merged, s.size); s.rank != never {
		m.queue.push(s.rank, at)
	}
}

func (t *Tokenizer) rank(merged, left int32) uint32 {
	switch {
	case merged == none:
		return never
	case t.scored:
		return t.scores[merged]
	}
	return t.merges.rank(merged, left)
}

// A queue is a binary min-heap of rank<<32 | offset. container/heap would allocate for each entry.
type queue []uint64

func (q *queue) push(rank uint32, at int32) {
	key := uint64(rank)<<32 | uint64(at)
	h := append(*q, key)
	i := len(h) - 1
	for ; i > 0 && h[(i-1)/2] > key; i = (i - 1) / 2 {
		h[i] = h[(i-1)/2]
	}
	h[i], *q = key, h
}

func (q *queue) pop() (rank uint32, at int32) {
	h, n := *q, len(*q)-1
	top, key, i := h[0], h[n], 0
	for child := 1; child < n; i, child = child, 2*child+1 {
		if h[child+1] < h[child] {
			child++
		}
		if key <= h[child] {
			break
		}
		h[i] = h[child]
	}
	h[i], *q = key, h[:n]
	return uint32(top >> 32), int32(top)
}
