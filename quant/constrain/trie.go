package constrain

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/pipit/pipit/quant/constrain/grammar"
)

// A trie holds tokens by their bytes, a level after a level: node 0 is the root, and a node's
// children end where the next node's begin. Tokens with the same bytes are siblings, of which
// the last has the children.
type trie []node

type node struct {
	label    uint32 // a token, or the spare bit of a mask; then a byte
	children uint32 // the first
}

func (n node) edge() byte   { return byte(n.label) }
func (n node) token() int32 { return int32(n.label >> 8) }

// spare returns the bit of a mask that stands for no token.
func (m Mask) spare() int32 { return int32(len(m)-1) * 64 }

// A key sorts a token by a few of its bytes. Below them it has a byte for how many there are,
// which is one more if the token goes on, and then the id.
type key uint64

const (
	keyBytes = 4
	idBits   = 24
)

func newKey(id int32, text []byte) key {
	k := key(min(len(text), keyBytes+1))<<idBits | key(id)
	for i, b := range text[:min(len(text), keyBytes)] {
		k |= key(b) << (56 - 8*i)
	}
	return k
}

func (k key) id() int32 { return int32(k & (1<<idBits - 1)) }

func sortedKeys(t Tokens, set Mask) []key {
	count := 0
	for _, word := range set {
		count += bits.OnesCount64(word)
	}
	keys := make([]key, 0, count)
	for id := range set.spare() {
		if set.Has(id) {
			keys = append(keys, key(id))
		}
	}
	sortKeys(t, keys, 0)
	return keys
}

// sortKeys sorts tokens that agree in their first skip bytes.
func sortKeys(t Tokens, keys []key, skip int) {
	for i, k := range keys {
		keys[i] = newKey(k.id(), t.Piece(k.id())[skip:])
	}
	slices.Sort(keys)
	for len(keys) > 0 {
		n := 1
		for n < len(keys) && keys[n]>>idBits == keys[0]>>idBits {
			n++
		}
		if n > 1 && byte(keys[0]>>idBits) > keyBytes {
			sortKeys(t, keys[:n], skip+keyBytes)
		}
		keys = keys[n:]
	}
}

// eachNode visits the nodes that sorted tokens need, depth first. Depth 0 is below the root.
func eachNode(t Tokens, keys []key, spare int32, visit func(depth int, label uint32)) {
	var previous []byte
	for _, k := range keys {
		piece, depth := t.Piece(k.id()), 0
		for depth < min(len(previous), len(piece)-1) && previous[depth] == piece[depth] {
			depth++
		}
		for ; depth < len(piece)-1; depth++ {
			visit(depth, uint32(spare)<<8|uint32(piece[depth]))
		}
		visit(depth, uint32(k.id())<<8|uint32(piece[depth]))
		previous = piece
	}
}

// newTrie returns the trie of a set of tokens, or nil if it needs over limit nodes.
func newTrie(t Tokens, set Mask, limit int) trie {
	keys := sortedKeys(t, set)
	next := []uint32{0} // the size of each level, and then its next free node
	eachNode(t, keys, set.spare(), func(depth int, _ uint32) {
		if next[depth]++; depth == len(next)-1 {
			next = append(next, 0)
		}
	})
	total := uint32(1)
	for depth, size := range next {
		next[depth], total = total, total+size
	}
	if int(total) >= limit {
		return nil
	}
	nodes := make(trie, total+1)
	nodes[0].children, nodes[total].children = 1, total
	eachNode(t, keys, set.spare(), func(depth int, label uint32) {
		nodes[next[depth]] = node{label, next[depth+1]}
		next[depth]++
	})
	return nodes
}

// find returns the node that text leads to.
func (t trie) find(text []byte) (at uint32, found bool) {
	for _, b := range text {
		first := t[at].children
		after, _ := slices.BinarySearchFunc(t[first:t[at+1].children], b, func(n node, b byte) int {
			return cmp.Or(cmp.Compare(n.edge(), b), -1)
		})
		if at = first + uint32(after) - 1; after == 0 || t[at].edge() != b {
			return 0, false
		}
	}
	return at, true
}

// A walk follows tries and a machine together.
type walk struct {
	machine *grammar.Machine
	trie    trie
	mask    Mask
	visited int
}

// mark adds the tokens below a node that may follow s.
func (w *walk) mark(parent uint32, s grammar.State) {
	t, m, row := w.trie, w.machine, w.machine.Row(s)
	first, end := t[parent].children, t[parent+1].children
	w.visited += int(end - first)
	for i := first; i < end; i++ {
		n := t[i]
		next := row[n.edge()]
		if next == 0 {
			next = m.Next(s, n.edge())
			row = m.Row(s)
		}
		if next == grammar.Dead {
			continue
		}
		w.mask.add(n.token())
		if n.children < t[i+1].children {
			w.mark(i, next)
			row = m.Row(s)
		}
	}
}

// reaches reports whether any token below a node may follow s.
func (w *walk) reaches(parent uint32, s grammar.State) bool {
	for i := w.trie[parent].children; i < w.trie[parent+1].children; i++ {
		n := w.trie[i]
		next := w.machine.Next(s, n.edge())
		if next == grammar.Dead {
			continue
		}
		if n.token() != w.mask.spare() && !slices.Contains(w.machine.Named(), n.token()) || w.reaches(i, next) {
			return true
		}
	}
	return false
}
