package grammar

import (
	"slices"
	"unicode/utf8"
)

type kind uint8

const (
	kindFixed    kind = iota // Dead or Done
	kindLiteral              // text[x:][:y]
	kindBytes                // one of sets[x]
	kindToken                // x
	kindMultiple             // digits that take the remainder y, modulo x, to 0
	kindPending              // the derivative of rule a, which is still being found
	kindConcat               // a, then b
	kindUnion                // one of members[x:][:y]
	kindRepeat               // a, from x to y times
	kindRule                 // a, which may refer to this term
	kindQuoted               // a with JSON's escapes, then a quote; b is escapes for any character
	kindAnd                  // a and b
	kindMinus                // a and not b
	kindCounted              // a, in from x to y characters
)

// A shape is a term's identity.
type shape struct {
	x, y int32
	a, b State
	kind kind
}

type flags uint8

const (
	nullable  flags = 1 << iota // has the empty text
	endless                     // is known to have texts past any length
	special                     // holds a token
	pending                     // starts with a kindPending
	wide                        // is one character, which may be any plain one
	sealed                      // plain text can neither complete it nor pass its room
	unsettled                   // may be empty
	hopeless                    // was found to be empty
)

// MaxRoom is the largest finite Room.
const MaxRoom = 254

const endlessRoom = MaxRoom + 1

// A term is a language, with what is known of it. Lengths are in characters.
type term struct {
	shape
	least, most int32 // no text is shorter, or longer
	sure        int32 // some text is no longer
	epoch       uint32
	memo        State // the derivative in that epoch's step
	row         uint16
	only        int16 // see Machine.Only
	flags       flags
	room        uint8 // any plain text up to this length can be completed
}

func (t *term) is(f flags) bool { return t.flags&f != 0 }

func when(condition bool, f flags) flags {
	if condition {
		return f
	}
	return 0
}

func sum(a, b int32) int32     { return int32(min(int64(a)+int64(b), Unlimited)) }
func product(a, b int32) int32 { return int32(min(int64(a)*int64(b), Unlimited)) }

// fewer takes one from a count.
func fewer(n int32) int32 {
	if n == Unlimited || n == 0 {
		return n
	}
	return n - 1
}

// characters is 1 for a byte that starts a character.
func characters(b byte) int32 {
	if utf8.RuneStart(b) {
		return 1
	}
	return 0
}

func (m *Machine) leaf(s shape, length int32) State {
	return m.intern(term{shape: s, least: length, sure: length, most: length, flags: when(s.kind == kindToken, special)})
}

func (m *Machine) literal(offset, size, length int32) State {
	if size == 0 {
		return Done
	}
	return m.leaf(shape{kind: kindLiteral, x: offset, y: size}, length)
}

func (m *Machine) bytes(set byteSet) State {
	if set.empty() {
		return Dead
	}
	i, ok := m.setIndex[set]
	if !ok {
		i, m.sets = int32(len(m.sets)), append(grow(m.sets, 1, maxSets, "sets of characters"), set)
		m.setIndex[set] = i
	}
	return m.leaf(shape{kind: kindBytes, x: i}, characters(set.first()))
}

func (m *Machine) multiple(modulus, remainder int32) State {
	return m.intern(term{shape: shape{kind: kindMultiple, x: modulus, y: remainder}, most: Unlimited, flags: when(remainder == 0, nullable)})
}

func (m *Machine) concat(a, b State) State {
	switch {
	case a == Dead || b == Done:
		return a
	case b == Dead || a == Done:
		return b
	}
	x, y := &m.terms[a], &m.terms[b]
	t := term{shape: shape{kind: kindConcat, a: a, b: b}, room: x.room,
		least: sum(x.least, y.least), sure: sum(x.sure, y.sure), most: sum(x.most, y.most),
		flags: x.flags&y.flags&nullable | (x.flags|y.flags)&(endless|special) | x.flags&(pending|sealed)}
	if x.is(nullable) {
		t.room = max(x.room, y.room)
	}
	return m.intern(t)
}

// then is concat that keeps the next thing to match on top, however deep the text has nested.
func (m *Machine) then(a, b State) State {
	if t := m.terms[a].shape; t.kind == kindConcat && b != Done {
		return m.concat(t.a, m.concat(t.b, b))
	}
	return m.concat(a, b)
}

// push adds an alternative to the union being built.
func (m *Machine) push(s State) {
	if t := &m.terms[s]; t.kind == kindUnion {
		m.spend(int(t.y))
		m.stack = appendMembers(m.stack, m.list(t.shape)...)
	} else if s != Dead {
		m.stack = appendMembers(m.stack, s)
	}
}

func appendMembers(list []State, more ...State) []State {
	return append(grow(list, len(more), maxMembers, "alternatives"), more...)
}

// union takes what was pushed since the stack had this height.
func (m *Machine) union(height int) State {
	members := m.stack[height:]
	m.stack = m.stack[:height]
	slices.Sort(members)
	switch members = slices.Compact(members); {
	case len(members) == 0:
		return Dead
	case len(members) == 1:
		return members[0]
	case slices.Contains(members, everything):
		return everything
	}
	s := shape{kind: kindUnion, x: int32(len(m.members)), y: int32(len(members))}
	m.members = appendMembers(m.members, members...)
	if known := *m.slot(s); known != unknown {
		m.members = m.members[:s.x]
		return known
	}
	return m.add(m.describeUnion(s))
}

func (m *Machine) describeUnion(s shape) term {
	t := term{shape: s, least: Unlimited, sure: Unlimited, flags: sealed}
	for _, member := range m.list(s) {
		x := &m.terms[member]
		t.least, t.sure, t.most, t.room = min(t.least, x.least), min(t.sure, x.sure), max(t.most, x.most), max(t.room, x.room)
		t.flags = t.flags&(x.flags|^sealed) | x.flags&(nullable|endless|special|pending)
	}
	return t
}

func (m *Machine) repeat(a State, least, most int32) State {
	x := &m.terms[a]
	switch {
	case least > most || a == Dead && least > 0:
		return Dead
	case most == 0 || a == Dead || a == Done:
		return Done
	case most == 1 && (least == 1 || x.is(nullable)):
		return a
	case x.is(nullable):
		least = 0
	}
	t := term{shape: shape{kind: kindRepeat, a: a, x: least, y: most}, room: x.room,
		least: product(x.least, least), sure: product(x.sure, least), most: product(x.most, most),
		flags: x.flags&(endless|special) | when(least == 0, nullable) | when(most == Unlimited && x.least > 0, endless)}
	if x.is(wide) {
		if t.room = uint8(min(most, MaxRoom)); most == Unlimited {
			t.room = endlessRoom
		}
	}
	return m.intern(t)
}
