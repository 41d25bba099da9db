package tokenizer

import (
	"math"
	"slices"
)

// markers finds tokens of some kinds in text.
type markers struct {
	index
	lengths [256][]uint16 // by first byte, ascending
	seconds [256]uint64   // by first byte: bit b%64 for each byte b that may come next
	some    bool
}

func newMarkers(v *vocabulary, want func(kind) bool) markers {
	m := markers{index: newIndex(v, want)}
	for id, k := range v.kinds {
		if name := v.spelling(int32(id)); want(k) && len(name) > 0 {
			m.note(name)
		}
	}
	return m
}

func (m *markers) note(name []byte) {
	first, n := name[0], uint16(len(name))
	if at, found := slices.BinarySearch(m.lengths[first], n); !found {
		m.lengths[first] = slices.Insert(m.lengths[first], at, n)
	}
	if m.some = true; n == 1 {
		m.seconds[first] = math.MaxUint64
	} else {
		m.seconds[first] |= 1 << (name[1] % 64)
	}
}

// prefix returns the longest marker that text starts with and its length, or none.
func (m *markers) prefix(text string) (id int32, length int) {
	if len(text) > 1 && m.seconds[text[0]]>>(text[1]%64)&1 == 0 {
		return none, 0
	}
	for _, n := range slices.Backward(m.lengths[text[0]]) {
		if int(n) > len(text) {
			continue
		}
		if id := m.find(text[:n]); id != none {
			return id, int(n)
		}
	}
	return none, 0
}

func (m *markers) cut(text string) (before string, id int32, after string, found bool) {
	for i := 0; m.some && i < len(text); i++ {
		if id, n := m.prefix(text[i:]); id != none {
			return text[:i], id, text[i+n:], true
		}
	}
	return text, none, "", false
}

// Marker returns the control or user-defined token that is spelled name.
func (t *Tokenizer) Marker(name string) (id int32, found bool) {
	id = t.markers.find(name)
	return id, id != none
}

// CutMarker cuts text around the first marker that it spells, the longest if several start
// there. Without one, before is all of text.
func (t *Tokenizer) CutMarker(text string) (before string, id int32, after string, found bool) {
	return t.markers.cut(text)
}
