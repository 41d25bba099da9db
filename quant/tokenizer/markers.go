package tokenizer

import "slices"

// markers finds control and user-defined tokens in text.
type markers struct {
	index
	lengths [256][]uint16 // by first byte, ascending
}

func newMarkers(v *vocabulary) markers {
	m := markers{index: newIndex(v, kind.marker)}
	for id, k := range v.kinds {
		if name := v.spelling(int32(id)); k.marker() && len(name) > 0 {
			m.addLength(name[0], uint16(len(name)))
		}
	}
	return m
}

func (m *markers) addLength(first byte, n uint16) {
	if at, found := slices.BinarySearch(m.lengths[first], n); !found {
		m.lengths[first] = slices.Insert(m.lengths[first], at, n)
	}
}

// prefix returns the longest marker that text starts with and its length, or none.
func (m *markers) prefix(text string) (id int32, length int) {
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

// Marker returns the control or user-defined token that is spelled name.
func (t *Tokenizer) Marker(name string) (id int32, found bool) {
	id = t.markers.find(name)
	return id, id != none
}

// CutMarker cuts text around the first marker that it spells, the longest if several start
// there. Without one, before is all of text.
func (t *Tokenizer) CutMarker(text string) (before string, id int32, after string, found bool) {
	for i := range len(text) {
		if id, n := t.markers.prefix(text[i:]); id != none {
			return text[:i], id, text[i+n:], true
		}
	}
	return text, none, "", false
}
