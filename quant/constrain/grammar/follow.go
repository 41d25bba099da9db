package grammar

import (
	"math/bits"
	"slices"
)

// Next returns the state after a byte.
func (m *Machine) Next(s State, b byte) State {
	if next := m.Row(s)[b]; next != unknown {
		return next
	}
	return m.fill(s, b)
}

// Row returns the transitions of s that are known, with 0 for the others. It is for loops too
// hot to call Next, and is valid until the next call of that.
func (m *Machine) Row(s State) *[256]State { return &m.rows[m.terms[s].row] }

func (m *Machine) fill(s State, b byte) State {
	d := m.step(int32(b))
	next := d.derive(s)
	if m.terms[s].row == 0 {
		m.addRow(s)
	}
	row := m.Row(s)
	for i, word := range d.alike {
		for ; word != 0; word &= word - 1 {
			row[byte(i<<6+bits.TrailingZeros64(word))] = next
		}
	}
	return next
}

// addRow forgets all rows when there is no room for another.
func (m *Machine) addRow(s State) {
	if len(m.rows) == maxRows {
		for _, owner := range m.owners {
			m.terms[owner].row = 0
		}
		m.rows, m.owners = m.rows[:1], m.owners[:1]
	}
	m.terms[s].row = uint16(len(m.rows))
	m.rows, m.owners = append(grow(m.rows, 1, maxRows, "rows"), [256]State{}), append(m.owners, s)
}

// NextText returns the state after some bytes.
func (m *Machine) NextText(s State, text []byte) State {
	for i := 0; i < len(text) && s != Dead; i++ {
		s = m.Next(s, text[i])
	}
	return s
}

// Named returns the tokens that the grammar names.
func (m *Machine) Named() []int32 { return m.named }

// NextToken returns the state after a named token.
func (m *Machine) NextToken(s State, id int32) State {
	if !m.terms[s].is(special) {
		return Dead
	}
	d := m.step(firstToken + id)
	return d.derive(s)
}

// Complete reports whether the text may end at s.
func (m *Machine) Complete(s State) bool { return m.terms[s].is(nullable) }

// What Only returns in place of a byte.
const (
	NoByte    = -2
	ManyBytes = -3
)

// Only returns the one byte that may follow s, or NoByte or ManyBytes.
func (m *Machine) Only(s State) int {
	if m.terms[s].only == 0 {
		only := m.findOnly(s)
		m.terms[s].only = int16(only + 1)
	}
	return int(m.terms[s].only) - 1
}

func (m *Machine) findOnly(s State) int {
	only := NoByte
	for left := allBytes; !left.empty(); {
		b := left.first()
		d := m.step(int32(b))
		next := d.derive(s)
		d.alike.keep(&left)
		left.drop(&d.alike)
		if next == Dead {
			continue
		}
		if only != NoByte || d.alike != single(b) {
			return ManyBytes
		}
		only = int(b)
	}
	return only
}

// Room tells, where the form of s shows it, that of Plain texts up to MaxRoom characters
// exactly those of up to n may follow.
func (m *Machine) Room(s State) (n int, known bool) {
	t := &m.terms[s]
	return min(int(t.room), MaxRoom), t.room >= MaxRoom || t.is(sealed) || t.room > 0 && t.most <= int32(t.room)
}

// Run tells, where a short search shows it, that of the texts of up to limit bytes from an
// alphabet exactly those of up to n may follow s.
func (m *Machine) Run(s State, alphabet string, limit int) (n int, known bool) {
	var levels [2][8]State
	level := append(levels[1][:0], s)
	for ; n < limit; n++ {
		reached, dead := levels[n%2][:0], false
		for _, from := range level {
			for i := range len(alphabet) {
				if next := m.Next(from, alphabet[i]); next == Dead {
					dead = true
				} else if !slices.Contains(reached, next) {
					reached = append(reached, next)
				}
				if dead && len(reached) > 0 || len(reached) == len(levels[0]) {
					return 0, false
				}
			}
		}
		if dead {
			return n, true
		}
		if slices.Equal(reached, level) {
			break
		}
		level = reached
	}
	return limit, true
}
