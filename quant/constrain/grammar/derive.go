package grammar

// firstToken is the symbol of token 0; those below are bytes.
const firstToken = 256

// A step takes the derivative by one symbol. It notes every question asked of the symbol, and
// so finds all the bytes that have the same derivative.
type step struct {
	m      *Machine
	symbol int32
	epoch  uint32
	alike  byteSet
}

func (m *Machine) step(symbol int32) step {
	m.spend(1)
	m.epoch++
	return step{m: m, symbol: symbol, epoch: m.epoch, alike: allBytes}
}

func (d *step) in(set *byteSet) bool {
	if d.symbol < firstToken && set.has(byte(d.symbol)) {
		d.alike.keep(set)
		return true
	}
	d.alike.drop(set)
	return false
}

func (d *step) is(b byte) bool {
	if d.symbol == int32(b) {
		d.alike = single(b)
		return true
	}
	d.alike[b>>6] &^= 1 << (b & 63)
	return false
}

// derive returns what may follow the symbol in s.
func (d *step) derive(s State) State {
	m, t := d.m, &d.m.terms[s]
	if t.kind < kindConcat {
		return d.leaf(s, t)
	}
	if t.epoch == d.epoch {
		return t.memo
	}
	m.enter()
	next := d.compound(s, t.shape)
	m.leave()
	t = &m.terms[s]
	if t.memo, t.epoch = next, d.epoch; m.terms[next].is(pending) {
		t.epoch = 0 // it is out of date once the rule is solved
	}
	return next
}

func (d *step) leaf(s State, t *term) State {
	switch m := d.m; {
	case t.kind == kindLiteral && d.is(m.text[t.x]):
		return m.literal(t.x+1, t.y-1, t.least-characters(m.text[t.x]))
	case t.kind == kindBytes && d.in(&m.sets[t.x]), t.kind == kindToken && d.symbol == firstToken+t.x:
		return Done
	case t.kind != kindMultiple:
		return Dead
	case d.in(&digits):
		d.alike = single(byte(d.symbol))
		return m.multiple(t.x, (10*t.y+d.symbol-'0')%t.x)
	}
	return s
}

func (d *step) compound(s State, t shape) State {
	switch m := d.m; t.kind {
	case kindConcat:
		return d.concat(s)
	case kindUnion:
		height := len(m.stack)
		m.spend(int(t.y))
		for _, member := range m.list(t) {
			m.push(d.derive(member))
		}
		return m.union(height)
	case kindRepeat:
		if next := d.derive(t.a); next != Dead {
			return m.then(next, m.repeat(t.a, fewer(t.x), fewer(t.y)))
		}
		return Dead
	case kindRule:
		return d.rule(s, t.a)
	case kindQuoted:
		return d.quoted(t)
	default:
		return m.settle(d.product(t))
	}
}

// concat goes along a run of optional parts in a loop, making one union for them all.
func (d *step) concat(s State) State {
	m, height := d.m, len(d.m.stack)
	for t := m.terms[s].shape; t.kind == kindConcat; t = m.terms[s].shape {
		m.spend(1)
		m.push(m.then(d.derive(t.a), t.b))
		if !m.terms[t.a].is(nullable) {
			return m.union(height)
		}
		s = t.b
	}
	m.push(d.derive(s))
	return m.union(height)
}

// rule solves left recursion. While the body is derived, X stands for the rule's own derivative.
// That gives X = X loop | base, whose least solution is base loop*.
func (d *step) rule(rule, body State) State {
	m := d.m
	x := m.intern(term{shape: shape{kind: kindPending, a: rule}, flags: pending})
	m.terms[rule].memo, m.terms[rule].epoch = x, d.epoch
	loop, base := m.split(d.derive(body), x)
	return m.then(base, m.repeat(loop, 0, Unlimited))
}

// split returns the loop and base with which s = x loop | base.
func (m *Machine) split(s, x State) (loop, base State) {
	t := m.terms[s]
	switch {
	case s == x:
		return Done, Dead
	case !t.is(pending) || t.kind == kindPending:
		return Dead, s
	}
	m.enter()
	defer m.leave()
	if t.kind == kindConcat {
		loop, base = m.split(t.a, x)
		return m.then(loop, t.b), m.then(base, t.b)
	}
	loop, base = Dead, Dead
	for _, member := range m.list(t.shape) {
		l, b := m.split(member, x)
		loop, base = m.either(loop, l), m.either(base, b)
	}
	return loop, base
}

func (m *Machine) either(a, b State) State {
	height := len(m.stack)
	m.push(a)
	m.push(b)
	return m.union(height)
}
