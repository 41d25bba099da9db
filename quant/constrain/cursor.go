package constrain

import (
	"slices"

	"github.com/pipit/pipit/quant/constrain/grammar"
)

// A cursor is the Constraint that follows a program.
type cursor struct {
	name       string
	vocabulary *Vocabulary
	index      *index
	program    *program

	tokens []int32
	states []grammar.State // after each of the last so many tokens, and before them
	err    error

	mask   Mask
	masked grammar.State // what mask is for, or Dead
	text   []byte        // scratch for Forced
	ids    []int32       // likewise
}

// undoable is how many tokens can be undone without a replay once the program has been compacted.
const undoable = 32

func newCursor(name string, v *Vocabulary, x *index, p *program) *cursor {
	c := &cursor{name: name, vocabulary: v, index: x, program: p, mask: make(Mask, len(x.plain)), masked: grammar.Dead}
	c.Reset()
	return c
}

func (c *cursor) Name() string { return c.name }
func (c *cursor) Err() error   { return c.err }

func (c *cursor) Reset() {
	c.tokens, c.states, c.err = c.tokens[:0], append(c.states[:0], c.program.start), nil
}

func (c *cursor) state() grammar.State { return c.states[len(c.states)-1] }

// do runs f on the program. If that is full, or f takes too long, f gets a second try on a copy
// that holds only what this cursor needs, so that others' leavings cannot fail it.
func (c *cursor) do(f func()) (done bool) {
	if c.err == nil && c.try(f) != nil {
		c.compact()
		c.err = c.try(f)
	}
	return c.err == nil
}

func (c *cursor) try(f func()) error {
	p := c.program
	p.mu.Lock()
	defer p.mu.Unlock()
	defer c.vocabulary.recount(p)
	return p.machine.Do(f)
}

func (c *cursor) compact() {
	old := c.program
	old.mu.Lock()
	defer old.mu.Unlock()
	roots := append(slices.Delete(c.states, 0, max(len(c.states)-1-undoable, 0)), old.start)
	m := old.machine.Compact(roots)
	c.states, c.masked = roots[:len(roots)-1], grammar.Dead
	c.program = c.vocabulary.add(&program{id: old.id, machine: m, start: roots[len(roots)-1]})
}

func (c *cursor) Complete() (complete bool) {
	c.do(func() { complete = c.program.machine.Complete(c.state()) })
	return complete
}

// Allowed returns only the end tokens once Err is set.
func (c *cursor) Allowed() Mask {
	if c.masked != c.state() || c.err != nil {
		c.masked = grammar.Dead
		if c.do(func() { c.program.mask(c.mask, c.index, c.state()) }) && c.spellable() {
			c.masked = c.state()
		} else {
			clear(c.mask)
			c.index.addEnds(c.mask)
		}
	}
	return c.mask[:len(c.mask)-1]
}

// spellable sets Err on an empty mask, which takes a vocabulary that lacks some bytes.
func (c *cursor) spellable() bool {
	if !slices.ContainsFunc(c.mask, func(word uint64) bool { return word != 0 }) {
		c.err = grammar.Errorf(ErrUnsupported, "the model has no token for the text that must come next")
	}
	return c.err == nil
}

func (c *cursor) Advance(token int32) bool {
	next := grammar.Dead
	if !c.index.has(token) || !c.do(func() { next = c.after(token) }) || next == grammar.Dead {
		return false
	}
	c.tokens, c.states = append(c.tokens, token), append(c.states, next)
	return true
}

func (c *cursor) after(token int32) grammar.State {
	m, s, piece := c.program.machine, c.state(), c.vocabulary.tokens.Piece(token)
	switch ends := slices.Contains(c.index.ends, token); {
	case ends && m.Complete(s):
		return grammar.Done
	case slices.Contains(m.Named(), token):
		return m.NextToken(s, token)
	case ends || len(piece) == 0:
		return grammar.Dead
	}
	return m.NextText(s, piece)
}

// Undo also takes back an error, which belonged to a token that is now gone.
func (c *cursor) Undo(n int) {
	if n = min(n, len(c.tokens)); n <= 0 {
		return
	}
	c.tokens, c.err = c.tokens[:len(c.tokens)-n], nil
	if n < len(c.states) {
		c.states = c.states[:len(c.states)-n]
		return
	}
	kept := c.tokens
	c.Reset()
	for _, token := range kept {
		c.Advance(token)
	}
}
