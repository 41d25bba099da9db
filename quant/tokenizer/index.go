package tokenizer

import (
	"hash/maphash"
	"math/bits"
)

// An index finds tokens by their bytes. It is an open-addressed hash table, at most half full.
// A slot holds id+1 in its low bits and hash bits above them, so that a probe that misses
// seldom reads the vocabulary; zero is an empty slot.
type index struct {
	v     *vocabulary
	seed  maphash.Seed
	slots []uint32
}

const idMask = maxTokens<<1 - 1

// newIndex indexes the tokens of the wanted kinds. Of two that are spelled alike, the first wins.
func newIndex(v *vocabulary, want func(kind) bool) index {
	n := uint(0)
	for _, k := range v.kinds {
		if want(k) {
			n++
		}
	}
	x := index{v: v, seed: maphash.MakeSeed(), slots: make([]uint32, 1<<bits.Len(2*n))}
	for id, k := range v.kinds {
		if want(k) {
			x.add(int32(id))
		}
	}
	return x
}

func (x *index) add(id int32) {
	text := x.v.spelling(id)
	if slot, tag := probe(x, text, maphash.Bytes(x.seed, text)); *slot == 0 {
		*slot = tag | uint32(id+1)
	}
}

// find returns the token spelled text, or none.
func (x *index) find(text string) int32 {
	slot, _ := probe(x, text, maphash.String(x.seed, text))
	return int32(*slot&idMask) - 1
}

func (x *index) findBytes(text []byte) int32 {
	slot, _ := probe(x, text, maphash.Bytes(x.seed, text))
	return int32(*slot&idMask) - 1
}

// probe returns the slot that holds text, or the empty one where it belongs.
func probe[T string | []byte](x *index, text T, hash uint64) (slot *uint32, tag uint32) {
	mask := uint32(len(x.slots) - 1)
	tag = uint32(hash>>32) &^ idMask
	for i := uint32(hash); ; i++ {
		slot = &x.slots[i&mask]
		if *slot == 0 || *slot&^idMask == tag && string(x.v.spelling(int32(*slot&idMask)-1)) == string(text) {
			return slot, tag
		}
	}
}
