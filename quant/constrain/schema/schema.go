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
	defer catch(&err)
	c, root := newCompiler(data, speller{Notation: JSON}, budget)
	return c.satisfiable(c.expr(root)), nil
}

// Arguments returns the grammar of the objects that a schema allows. quote matches the Delimiter.
func (n *Notation) Arguments(data []byte, quote *grammar.Expr, budget *grammar.Budget) (e *grammar.Expr, err error) {
	defer catch(&err)
	c, root := newCompiler(data, speller{n, quote}, budget)
	objects, w := c.objects(root), objectWriter{c: c, layout: &n.arguments}
	if w.raw {
		w.kinds = c.argumentKinds(objects)
	}
	return c.satisfiable(c.union(objects, func(b branch) *grammar.Expr { return w.write(b.limits().(*object)) })), nil
}

func newCompiler(data []byte, s speller, budget *grammar.Budget) (*compiler, claims) {
	root := parseDocument(data)
	return &compiler{document: newDocument(root), speller: s, budget: budget, sets: map[string]*set{}, exprs: map[string]*grammar.Expr{},
		patterns: map[string]*grammar.Expr{}, numbers: map[string]*grammar.Expr{}, matchers: map[*grammar.Expr]matcher{}}, claims{{schema: root}}
}

func (c *compiler) objects(all claims) set { return c.meet(c.setOf(all), set{{kind: kindObject}}) }

func (c *compiler) satisfiable(e *grammar.Expr) *grammar.Expr {
	if c.matchesNothing(e) {
		refuse(grammar.ErrInvalid, "no value satisfies the schema")
	}
	return e
}

// catch must itself be deferred.
func catch(err *error) {
	switch r := recover().(type) {
	case nil:
	case refusal:
		*err = r.error
	default:
		panic(r)
	}
}

// A refusal unwinds to catch.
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
	speller
	anything *grammar.Expr   // once it is needed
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
	if s := c.setOf(all); !s.isEverything() {
		return rule.Define(c.union(s, c.branch))
	}
	if c.anything == nil {
		c.anything = c.anyValue()
	}
	return rule.Define(c.anything)
}

// union leaves out doubtful branches, and refuses if that loses a whole type.
func (c *compiler) union(s set, write func(branch) *grammar.Expr) *grammar.Expr {
	var options []*grammar.Expr
	var sure [kinds]bool
	for _, b := range s {
		if b.doubt == "" {
			options, sure[b.kind] = append(options, write(b)), true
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
		return grammar.Choice(c.wordsFor(b.kind))
	}
	return b.limits().expr(c)
}

type matcher struct {
	machine *grammar.Machine
	start   grammar.State
}

func (c *compiler) compile(e *grammar.Expr) matcher {
	const setup = 256
	m, start, err := grammar.Compile(e, func(int32) ([]byte, error) { return nil, nil })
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
