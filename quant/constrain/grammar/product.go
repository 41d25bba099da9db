package grammar

import (
	"cmp"
	"slices"
)

// The terms here can be empty although their operands are not. Each must go through settle
// before it becomes a state or a part of another term.

func (m *Machine) and(a, b State) State {
	x, y := &m.terms[a], &m.terms[b]
	t := term{shape: shape{kind: kindAnd, a: min(a, b), b: max(a, b)}, least: max(x.least, y.least), most: min(x.most, y.most)}
	switch {
	case a == b:
		return a
	case a == Dead || b == Dead || t.least > t.most:
		return Dead
	}
	return m.doubtful(t, x.is(nullable) && y.is(nullable), false)
}

func (m *Machine) minus(a, b State) State {
	switch {
	case a == Dead || b == Dead:
		return a
	case a == b || b == everything:
		return Dead
	}
	x, y := &m.terms[a], &m.terms[b]
	t := term{shape: shape{kind: kindMinus, a: a, b: b}, least: x.least, most: x.most}
	outlasts := x.is(endless) && y.most < Unlimited
	if t.flags = when(outlasts, endless); outlasts && x.room == endlessRoom {
		t.room = endlessRoom
	}
	return m.doubtful(t, x.is(nullable) && !y.is(nullable), outlasts)
}

func (m *Machine) counted(a State, least, most int32) State {
	x := &m.terms[a]
	if a == Dead || max(least, x.least) > min(most, x.most) {
		return Dead
	}
	if unit := &m.terms[x.a]; x.kind == kindRepeat && unit.least == 1 && unit.most == 1 {
		return m.repeat(x.a, max(x.x, least), min(x.y, most))
	}
	t := term{shape: shape{kind: kindCounted, a: a, x: least, y: most}, least: max(least, x.least), most: min(most, x.most)}
	if least <= x.least {
		t.x = 0
	}
	if most >= x.most {
		t.y = Unlimited
	}
	switch {
	case t.x == 0 && t.y == Unlimited:
		return a
	case t.x == 0 && x.sure <= most:
		t.sure, t.flags = x.sure, x.flags&nullable
		return m.intern(t)
	case most == Unlimited && x.room == endlessRoom:
		t.room = endlessRoom
	}
	return m.doubtful(t, false, most == Unlimited && x.is(endless))
}

// doubtful adds a term that is known to have a text only if it has the empty one, or is proven.
func (m *Machine) doubtful(t term, hasEmpty, proven bool) State {
	if hasEmpty {
		t.flags |= nullable
	} else {
		t.sure, t.flags = t.most, t.flags|when(!proven, unsettled)
	}
	return m.intern(t)
}

// settle returns s, or Dead if it has no text.
func (m *Machine) settle(s State) State {
	if m.terms[s].is(unsettled) {
		m.search(s)
	}
	if m.terms[s].is(hopeless) {
		return Dead
	}
	return s
}

// search looks for a way from root to a term known to have a text, nearest ends first.
func (m *Machine) search(root State) {
	from := map[State]State{root: unknown}
	for todo := []State{root}; len(todo) > 0; {
		s, older := todo[len(todo)-1], len(todo)-1
		todo = todo[:older]
		for left := allBytes; !left.empty(); {
			d := m.step(int32(left.first()))
			next := d.product(m.terms[s].shape)
			left.drop(&d.alike)
			if _, seen := from[next]; seen || next == Dead || m.terms[next].is(hopeless) {
				continue
			}
			if !m.terms[next].is(unsettled) {
				m.prove(s, m.terms[next].sure, from)
				return
			}
			from[next], todo = s, append(todo, next)
		}
		slices.SortFunc(todo[older:], func(a, b State) int { return cmp.Compare(m.terms[b].least, m.terms[a].least) })
	}
	for s := range from {
		m.terms[s].flags ^= unsettled | hopeless
	}
}

// prove settles the way back from s, which is one byte before a text of at most length.
func (m *Machine) prove(s State, length int32, from map[State]State) {
	for ; s != unknown; s = from[s] {
		t := &m.terms[s]
		length = min(t.sure, sum(length, 1))
		t.sure, t.flags = length, t.flags&^unsettled
	}
}

// product is derive for the terms of this file, without settling the result.
func (d *step) product(t shape) State {
	m, a := d.m, d.derive(t.a)
	switch {
	case a == Dead:
		return Dead
	case t.kind == kindAnd:
		return m.and(a, d.derive(t.b))
	case t.kind == kindMinus:
		return m.minus(a, d.derive(t.b))
	case d.in(&continuations):
		return m.counted(a, t.x, t.y)
	case t.y == 0:
		return Dead
	}
	return m.counted(a, fewer(t.x), fewer(t.y))
}
