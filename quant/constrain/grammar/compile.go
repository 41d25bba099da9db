package grammar

import "slices"

// Compile returns a machine for e and its first state, which is Dead if e matches nothing.
// spell gives a named token's text, or an error if it cannot be named.
func Compile(e *Expr, spell func(id int32) ([]byte, error)) (*Machine, State, error) {
	c := &compiler{m: newMachine(), spell: spell, offsets: map[string]int32{}, closed: map[*Expr]State{}}
	var start [1]State
	if err := c.m.Do(func() { start[0] = c.whole(e) }); err != nil {
		return nil, Dead, err
	}
	m := c.m
	if m.crowded() {
		m = m.Compact(start[:])
	}
	if m.crowded() {
		return nil, Dead, Errorf(ErrTooLarge, "it has over %d parts or %d alternatives; make it smaller", maxTerms/2, maxMembers/2)
	}
	return m, start[0], nil
}

func (m *Machine) crowded() bool { return len(m.terms) > maxTerms/2 || len(m.members) > maxMembers/2 }

type compiler struct {
	m       *Machine
	spell   func(id int32) ([]byte, error)
	offsets map[string]int32 // of literals in the machine's text
	closed  map[*Expr]State  // the results of whole
}

// A pass builds terms on a guess at what each recursive rule matches: at first, nothing.
type pass struct {
	*compiler
	built   map[*Expr]State // unknown while a rule is being built
	guesses map[*Expr]State
	stale   bool // a guess was bettered
}

// whole builds an Expr that refers to no rule around it, repeating until the guesses hold.
func (c *compiler) whole(e *Expr) State {
	if s, ok := c.closed[e]; ok {
		return s
	}
	p := pass{compiler: c, built: map[*Expr]State{}, guesses: map[*Expr]State{}}
	for {
		if s := p.build(e); !p.stale {
			c.closed[e] = s
			return s
		}
		clear(p.built)
		p.stale = false
	}
}

func (p *pass) build(e *Expr) State {
	s, ok := p.built[e]
	if ok && s == unknown {
		return p.guess(e)
	}
	if !ok {
		const cost = 8 // an Expr takes about as long as so many steps
		p.m.spend(cost)
		p.m.enter()
		s = p.translate(e)
		p.m.leave()
		p.built[e] = s
	}
	return s
}

func (p *pass) guess(rule *Expr) State {
	if p.guesses[rule] == unknown {
		p.guesses[rule] = Dead
	}
	return p.guesses[rule]
}

func (p *pass) translate(e *Expr) State {
	switch m := p.m; e.op {
	case opAlt:
		return p.alt(e)
	case opSeq:
		s := Done
		for _, part := range slices.Backward(e.parts) {
			s = m.concat(p.build(part), s)
		}
		return s
	case opRepeat:
		return m.repeat(p.build(e.parts[0]), e.min, e.max)
	case opRule:
		return p.rule(e)
	case opAnd:
		return m.settle(m.and(p.build(e.parts[0]), p.build(e.parts[1])))
	case opMinus:
		return m.settle(m.minus(p.build(e.parts[0]), p.build(e.parts[1])))
	case opQuoted:
		return m.quoted(p.build(e.parts[0]), p.build(e.parts[1]))
	case opCounted:
		return m.settle(m.counted(p.textual(e.parts[0]), e.min, e.max))
	case opPrefixed:
		return m.concat(p.build(e.parts[1]), m.NextText(p.whole(e.parts[0]), []byte(e.text)))
	default:
		return p.leaf(e)
	}
}

func (p *pass) alt(e *Expr) State {
	m, height := p.m, len(p.m.stack)
	for _, part := range e.parts {
		m.push(p.build(part))
	}
	s := m.union(height)
	if e.wide {
		m.terms[s].flags |= wide
	}
	return s
}

func (p *pass) rule(e *Expr) State {
	p.built[e] = unknown
	m, body := p.m, p.build(e.parts[0])
	guess := p.guesses[e]
	if guess == unknown || body == Dead {
		return body
	}
	t := &m.terms[body]
	actual := term{shape: shape{kind: kindRule}, least: t.least, sure: t.sure, most: Unlimited, flags: t.flags & (nullable | special)}
	if g := &m.terms[guess]; guess == Dead || g.least != actual.least || g.sure != actual.sure || g.flags != actual.flags {
		p.guesses[e], p.stale = m.add(actual), true
	} else {
		g.a = body
	}
	return body
}

func (c *compiler) textual(e *Expr) State {
	s := c.whole(e)
	if c.m.terms[s].is(special) {
		panic(failure{Errorf(ErrUnsupported, "a length cannot be set for text that holds special tokens")})
	}
	return s
}

func (c *compiler) leaf(e *Expr) State {
	switch e.op {
	case opLiteral:
		return c.literal(e.text)
	case opBytes:
		return c.m.bytes(*e.set)
	case opMultiple:
		return c.m.multiple(e.min, 0)
	case opToken:
		c.name(e.min)
		return c.m.leaf(shape{kind: kindToken, x: e.min}, 0)
	case opSpelling:
		if text := c.name(e.min); text != "" {
			return c.literal(text)
		}
		return Dead
	default:
		panic(failure{Errorf(ErrInvalid, "%s", e.text)})
	}
}

// name notes that the grammar names a token, and returns its text.
func (c *compiler) name(id int32) string {
	text, err := c.spell(id)
	if err != nil {
		panic(failure{err})
	}
	if !slices.Contains(c.m.named, id) {
		c.m.named = append(c.m.named, id)
	}
	return string(text)
}

func (c *compiler) literal(text string) State {
	m := c.m
	offset, ok := c.offsets[text]
	if !ok {
		offset, m.text = int32(len(m.text)), append(grow(m.text, len(text), maxText, "bytes of fixed text"), text...)
		c.offsets[text] = offset
	}
	var length int32
	for i := range len(text) {
		length += characters(text[i])
	}
	return m.literal(offset, int32(len(text)), length)
}
