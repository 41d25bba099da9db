package grammar

import (
	"cmp"
	"math/bits"
	"slices"
	"unicode/utf8"
)

type byteSet [4]uint64

var (
	allBytes      = byteSet{1<<64 - 1, 1<<64 - 1, 1<<64 - 1, 1<<64 - 1}
	continuations = byteSet{2: 1<<64 - 1} // the bytes that start no character
	digits        = byteSet{0: 0x3FF << '0'}
)

func span(lo, hi int) (s byteSet) {
	for b := lo; b <= hi; b++ {
		s.add(byte(b))
	}
	return s
}

func single(b byte) (s byteSet) {
	s.add(b)
	return s
}

func (s *byteSet) add(b byte)      { s[b>>6] |= 1 << (b & 63) }
func (s *byteSet) has(b byte) bool { return s[b>>6]>>(b&63)&1 != 0 }
func (s *byteSet) empty() bool     { return s[0]|s[1]|s[2]|s[3] == 0 }

func (s *byteSet) keep(t *byteSet) { s[0] &= t[0]; s[1] &= t[1]; s[2] &= t[2]; s[3] &= t[3] }
func (s *byteSet) drop(t *byteSet) { s[0] &^= t[0]; s[1] &^= t[1]; s[2] &^= t[2]; s[3] &^= t[3] }

// first returns the lowest byte of a set that is not empty.
func (s *byteSet) first() byte {
	i := slices.IndexFunc(s[:], func(word uint64) bool { return word != 0 })
	return byte(i<<6 + bits.TrailingZeros64(s[i]))
}

func bytesIn(s byteSet) *Expr { return &Expr{op: opBytes, set: &s} }

// Ranges is a set of characters, as pairs of a first and a last.
type Ranges []rune

// plain is what both a JSON string and a pattern's dot take as it is.
var plain = Ranges{' ', '"' - 1, '"' + 1, '\\' - 1, '\\' + 1, 0x2027, 0x202A, 0xD7FF, 0xE000, utf8.MaxRune}

// Plain reports whether r is one of the characters that Machine.Room counts.
func Plain(r rune) bool { return plain.covers(r, r) }

// sorted returns the same set as ascending ranges that do not touch.
func (r Ranges) sorted() (merged Ranges) {
	pairs := slices.SortedFunc(slices.Chunk(r, 2), func(a, b Ranges) int { return cmp.Compare(a[0], b[0]) })
	for _, p := range pairs {
		if last := len(merged) - 1; last > 0 && p[0] <= merged[last]+1 {
			merged[last] = max(merged[last], p[1])
		} else {
			merged = append(merged, p...)
		}
	}
	return merged
}

// Inverse returns all other characters.
func (r Ranges) Inverse() (others Ranges) {
	next := rune(0)
	for p := range slices.Chunk(r.sorted(), 2) {
		if next < p[0] {
			others = append(others, next, p[0]-1)
		}
		next = p[1] + 1
	}
	if next <= utf8.MaxRune {
		others = append(others, next, utf8.MaxRune)
	}
	return others
}

// covers reports whether sorted ranges hold all of lo to hi.
func (r Ranges) covers(lo, hi rune) bool {
	for i := 0; i < len(r) && r[i] <= lo; i += 2 {
		if hi <= r[i+1] {
			return true
		}
	}
	return false
}

// within returns the part of sorted ranges from lo to hi.
func (r Ranges) within(lo, hi rune) (part Ranges) {
	for i := 0; i < len(r) && r[i] <= hi; i += 2 {
		if lo <= r[i+1] {
			part = append(part, max(r[i], lo), min(r[i+1], hi))
		}
	}
	return part
}

// Class matches one character of the Ranges given. It leaves out surrogates, as UTF-8 does.
func Class(pairs ...rune) *Expr {
	if len(pairs) == 0 || slices.Max(pairs) < utf8.RuneSelf {
		return lastByte(pairs, 0)
	}
	r := Ranges(pairs).sorted()
	class := Alt(
		lastByte(r.within(0, 0x7F), 0),
		encode(r.within(0x80, 0x7FF), 0xC0, 1),
		encode(append(r.within(0x800, 0xD7FF), r.within(0xE000, 0xFFFF)...), 0xE0, 2),
		encode(r.within(0x10000, utf8.MaxRune), 0xF0, 3))
	class.wide = true
	for p := range slices.Chunk(plain, 2) {
		class.wide = class.wide && r.covers(p[0], p[1])
	}
	return class
}

// lastByte matches ASCII characters or, with a tag, the last bytes of longer ones.
func lastByte(r Ranges, tag byte) *Expr {
	var set byteSet
	for p := range slices.Chunk(r, 2) {
		for c := p[0]; c <= p[1]; c++ {
			set.add(tag | byte(c)&^(tag>>1))
		}
	}
	return bytesIn(set)
}

// encode matches the last 1+more bytes of characters that agree in the bytes before. The first
// of them carries the bits of tag.
func encode(r Ranges, tag byte, more int) *Expr {
	if more == 0 {
		return lastByte(r, tag)
	}
	var whole byteSet // bytes after which anything may follow
	var parts []*Expr
	shift := 6 * more
	for len(r) > 0 {
		lo := r[0] >> shift << shift
		hi := lo + 1<<shift - 1
		b := tag | byte(lo>>shift)&0x3F
		if r.covers(lo, hi) {
			whole.add(b)
		} else {
			parts = append(parts, Seq(bytesIn(single(b)), encode(r.within(lo, hi), 0x80, more-1)))
		}
		r = r.above(hi)
	}
	if !whole.empty() {
		parts = append(parts, Seq(bytesIn(whole), Repeat(bytesIn(continuations), more, more)))
	}
	return Alt(parts...)
}

// above cuts from sorted ranges, in place, all up to and with last.
func (r Ranges) above(last rune) Ranges {
	for len(r) > 0 && r[1] <= last {
		r = r[2:]
	}
	if len(r) > 0 {
		r[0] = max(r[0], last+1)
	}
	return r
}
