// Package schema turns a JSON Schema into a grammar.
//
// A schema is first reduced to a set of values: a union of branches, each of one JSON type. The
// logical keywords are operations on such sets. What an array or object asks of its items stays
// a list of claims until it is needed, which lets schemas be recursive.
//
// The grammar may leave out valid values, such as those with members in another order. It never
// holds an invalid one.
package schema

import (
	"fmt"

	"github.com/pipit/pipit/quant/constrain/grammar"
)

// Parse returns the grammar of the values that a schema allows.
func Parse(data []byte, budget *grammar.Budget) (e *grammar.Expr, err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case refusal:
			e, err = nil, r.error
		default:
			panic(r)
		}
	}()
	root := parseDocument(data)
	c := &compiler{document: newDocument(root), budget: budget, sets: map[string]*set{}, exprs: map[string]*grammar.Expr{},
		patterns: map[string]*grammar.Expr{}, numbers: map[string]*grammar.Expr{}, matchers: map[*grammar.Expr]matcher{}}
	if e = c.expr(claims{{schema: root}}); c.matchesNothing(e) {
		refuse(grammar.ErrInvalid, "no value satisfies the schema")
	}
	return e, nil
}

// A refusal unwinds to Parse.
type refusal struct{ error }

func refuse(kind error, format string, args ...any) {
	panic(refusal{grammar.Errorf(kind, format, args...)})
}

// refuse names a keyword, or an item of one, and says what is wrong with it.
func (v *value) refuse(kind error, format string, args ...any) {
	if v.parent == nil {
		refuse(kind, "the schema %s", fmt.Sprintf(format, args...))
	}
	refuse(kind, "%.64q at %.200s %s", v.name, v.parent.path(), fmt.Sprintf(format, args...))
}

const (
	maxDepth = 512 // of schemas within schemas, references followed

	partCost = grammar.PartCost
	itemCost = partCost / 4 // a member or an item of a shape
)

type compiler struct {
	*document
	sets     map[string]*set // by claims' key; nil while it is being found
	exprs    map[string]*grammar.Expr
	patterns map[string]*grammar.Expr
	numbers  map[string]*grammar.Expr
	matchers map[*grammar.Expr]matcher

	budget  *grammar.Budget
	depth   int
	probing int // the depth of calls to impossible
	guesses int // counts the sets that were asked for before they were known
}

func (c *compiler) spend(steps int) {
	if err := c.budget.Spend(steps); err != nil {
		panic(refusal{err})
	}
}

func (c *compiler) enter() {
	c.spend(5 * partCost)
	if c.depth++; c.depth > maxDepth {
		refuse(grammar.ErrTooLarge, "schemas and their references nest over %d deep", maxDepth)
	}
}

func (c *compiler) leave() { c.depth-- }

// expr returns the grammar of the values of which all claims hold.
func (c *compiler) expr(all claims) *grammar.Expr {
	key := all.key()
	if e := c.exprs[key]; e != nil {
		return e
	}
	c.enter()
	defer c.leave()
	rule := grammar.Rule()
	c.exprs[key] = rule
	return rule.Define(c.union(c.setOf(all)))
}

// union leaves out doubtful branches, and refuses if that loses a whole type.
func (c *compiler) union(s set) *grammar.Expr {
	if s.isEverything() {
		return Any()
	}
	var options []*grammar.Expr
	var sure [kinds]bool
	for _, b := range s {
		if b.doubt == "" {
			options, sure[b.kind] = append(options, c.branch(b)), true
		}
	}
	for _, b := range s {
		if !sure[b.kind] {
			refuse(grammar.ErrUnsupported, "%s; make the schemas differ in a type, a constant or a required property", b.doubt)
		}
	}
	return grammar.Alt(options...)
}

func (c *compiler) branch(b branch) *grammar.Expr {
	if b.kind < kindNumber {
		return grammar.Literal(words[b.kind])
	}
	return b.limits().expr(c)
}

var words = [...]string{kindNull: "null", kindTrue: "true", kindFalse: "false"}

type matcher struct {
	machine *grammar.Machine
	start   grammar.State
}

func (c *compiler) compile(e *grammar.Expr) matcher {
	const setup = 256
	m, start, err := grammar.Compile(e, nil)
	if err != nil {
		panic(refusal{err})
	}
	c.spend(setup + m.Work())
	return matcher{m, start}
}

func (c *compiler) matchesNothing(e *grammar.Expr) bool { return c.compile(e).start == grammar.Dead }

func (c *compiler) matches(e *grammar.Expr, text string) (ok bool) {
	m, cached := c.matchers[e]
	if !cached {
		m = c.compile(e)
		c.keep(e, m)
	}
	if err := m.machine.Do(func() { ok = m.machine.Complete(m.machine.NextText(m.start, []byte(text))) }); err != nil {
		panic(refusal{err})
	}
	c.spend(len(text) + m.machine.Work())
	return ok
}

// keep caches a matcher, dropping the others if they have grown large.
func (c *compiler) keep(e *grammar.Expr, m matcher) {
	const maxBytes = 1 << 20
	size := 0
	for _, kept := range c.matchers {
		size += kept.machine.Size()
	}
	if size > maxBytes {
		clear(c.matchers)
	}
	c.matchers[e] = m
}
