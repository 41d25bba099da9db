// Package regex turns regular expressions into grammars: Go's syntax for whole texts, and
// ECMA-262's for JSON Schema's patterns.
package regex

import (
	"errors"
	"fmt"
	"math/bits"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/pipit/pipit/quant/constrain/grammar"
)

// maxBytes bounds a regular expression, whose Unicode classes take kilobytes each.
const maxBytes = 8 << 10

// Whole returns the texts that a regular expression in Go's syntax matches from end to end.
func Whole(pattern string, budget *grammar.Budget) (*grammar.Expr, error) {
	if err := charge(pattern, budget); err != nil {
		return nil, err
	}
	re, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil, grammar.Errorf(kindOf(err), "%.200v", err)
	}
	c := newConverter(budget)
	m := c.convert(re)
	return m.within(grammar.Seq()), c.err
}

// charge pays for what parsing a pattern holds.
func charge(pattern string, budget *grammar.Budget) error {
	if len(pattern) > maxBytes {
		return grammar.Errorf(grammar.ErrTooLarge, "the regular expression has %d bytes; the limit is %d", len(pattern), maxBytes)
	}
	const byteCost, propertyCost = 2 * grammar.PartCost, 128 * grammar.PartCost
	return budget.Spend(byteCost*len(pattern) + propertyCost*(strings.Count(pattern, `\p`)+strings.Count(pattern, `\P`)))
}

func kindOf(err error) error {
	e, _ := errors.AsType[*syntax.Error](err)
	switch e.Code {
	case syntax.ErrInvalidPerlOp, syntax.ErrInvalidNamedCapture: // what lookaround gives
		return grammar.ErrUnsupported
	case syntax.ErrLarge, syntax.ErrNestingDepth, syntax.ErrInvalidRepeatSize:
		return grammar.ErrTooLarge
	}
	return grammar.ErrInvalid
}

// matches is what an expression matches, split by the anchors that a match passes. nil is nothing.
type matches [4]*grammar.Expr

const (
	atStart = 1 << iota
	atEnd
)

func (m *matches) add(anchors int, e *grammar.Expr) {
	if m[anchors] != nil {
		e = grammar.Alt(m[anchors], e)
	}
	m[anchors] = e
}

func (m matches) anchored() bool { return m != matches{m[0]} }

// within returns the texts that are a match with margin on each side that has no anchor.
func (m matches) within(margin *grammar.Expr) *grammar.Expr {
	var texts []*grammar.Expr
	for anchors, e := range m {
		if e == nil {
			continue
		}
		if anchors&atStart == 0 {
			e = grammar.Seq(margin, e)
		}
		if anchors&atEnd == 0 {
			e = grammar.Seq(e, margin)
		}
		texts = append(texts, e)
	}
	return grammar.Alt(texts...)
}

// join concatenates. Whatever comes before a start anchor or after an end anchor must be empty.
func (c *converter) join(m matches, more ...matches) (both matches) {
	if len(more) == 0 {
		return m
	}
	for i, a := range m {
		for j, b := range more[0] {
			if a != nil && b != nil && c.hold(1+2*bits.OnesCount(uint(i|j))) {
				both.add(i|j, grammar.Seq(emptyIf(j&atStart != 0, a), emptyIf(i&atEnd != 0, b)))
			}
		}
	}
	return c.join(both, more[1:]...)
}

func emptyIf(condition bool, e *grammar.Expr) *grammar.Expr {
	if condition {
		return grammar.And(e, grammar.Seq())
	}
	return e
}

func (m matches) optional() matches {
	m.add(0, grammar.Seq())
	return m
}

// maxRanges bounds the work on the classes of one expression; \pL has about 700.
const maxRanges = 1 << 14

type converter struct {
	budget           *grammar.Budget
	classes          map[string]*grammar.Expr
	ranges, unrolled int
	err              error
}

func newConverter(budget *grammar.Budget) converter {
	return converter{budget: budget, classes: map[string]*grammar.Expr{}}
}

func (c *converter) refuse(kind error, format string, args ...any) matches {
	c.err = grammar.Errorf(kind, format, args...)
	return matches{}
}

// hold pays for so many Exprs, and reports whether to go on.
func (c *converter) hold(parts int) bool {
	if c.err == nil {
		c.err = c.budget.Spend(grammar.PartCost * parts)
	}
	return c.err == nil
}

func (c *converter) convert(re *syntax.Regexp) matches {
	switch re.Op {
	case syntax.OpNoMatch:
		return matches{}
	case syntax.OpEmptyMatch:
		return matches{grammar.Seq()}
	case syntax.OpBeginText:
		return matches{atStart: grammar.Seq()}
	case syntax.OpEndText:
		return matches{atEnd: grammar.Seq()}
	case syntax.OpLiteral:
		return c.literal(re)
	case syntax.OpCharClass:
		return c.class(re.Rune...)
	case syntax.OpAnyChar:
		return c.class(0, unicode.MaxRune)
	case syntax.OpAnyCharNotNL:
		return c.class(0, '\n'-1, '\n'+1, unicode.MaxRune)
	case syntax.OpCapture, syntax.OpConcat:
		return c.concat(re.Sub)
	case syntax.OpAlternate:
		return c.alternate(re.Sub)
	case syntax.OpStar:
		return c.repeat(c.convert(re.Sub[0]), 0, -1)
	case syntax.OpPlus:
		return c.repeat(c.convert(re.Sub[0]), 1, -1)
	case syntax.OpQuest:
		return c.repeat(c.convert(re.Sub[0]), 0, 1)
	case syntax.OpRepeat:
		return c.repeat(c.convert(re.Sub[0]), re.Min, re.Max)
	}
	return c.refuse(grammar.ErrUnsupported, "a regular expression cannot use %s", re)
}

func (c *converter) class(ranges ...rune) matches {
	if c.err != nil || !c.countRanges(ranges) {
		return matches{}
	}
	key := fmt.Sprint(ranges)
	if c.classes[key] == nil {
		c.classes[key] = grammar.Class(ranges...)
		c.hold(c.classes[key].Parts())
	}
	return matches{c.classes[key]}
}

func (c *converter) countRanges(ranges []rune) (ok bool) {
	if c.ranges += len(ranges) / 2; c.ranges > maxRanges {
		c.refuse(grammar.ErrTooLarge, "the regular expression's classes have over %d ranges", maxRanges)
	}
	return c.ranges <= maxRanges
}

func (c *converter) literal(re *syntax.Regexp) matches {
	folded := re.Flags&syntax.FoldCase != 0
	if !folded && !slices.ContainsFunc(re.Rune, utf16.IsSurrogate) {
		return matches{grammar.Literal(string(re.Rune))}
	}
	var parts []*syntax.Regexp
	for _, r := range re.Rune {
		cases := one(r)
		for other := unicode.SimpleFold(r); folded && other != r; other = unicode.SimpleFold(other) {
			cases = append(cases, other, other)
		}
		parts = append(parts, class(cases))
	}
	return c.concat(parts)
}

// concat joins each run of parts without anchors in one Seq, which keeps the grammar shallow.
func (c *converter) concat(parts []*syntax.Regexp) matches {
	all := matches{grammar.Seq()}
	var run []*grammar.Expr
	for _, part := range parts {
		if m := c.convert(part); m.anchored() || m[0] == nil {
			all, run = c.join(all, matches{grammar.Seq(run...)}, m), nil
		} else {
			run = append(run, m[0])
		}
	}
	return c.join(all, matches{grammar.Seq(run...)})
}

func (c *converter) alternate(parts []*syntax.Regexp) (all matches) {
	var options [len(all)][]*grammar.Expr
	for _, part := range parts {
		for anchors, e := range c.convert(part) {
			if e != nil {
				options[anchors] = append(options[anchors], e)
				all[anchors] = grammar.Alt(options[anchors]...)
			}
		}
	}
	return all
}

func (c *converter) repeat(m matches, least, most int) matches {
	if m[0] == nil {
		m[0] = grammar.Alt()
	}
	if !m.anchored() {
		return matches{grammar.Repeat(m[0], least, most)}
	}
	const maxUnrolled = 256
	if c.unrolled += min(max(least, most, 1), maxUnrolled+1); c.unrolled > maxUnrolled {
		return c.refuse(grammar.ErrTooLarge, "the counts of groups that hold ^ or $ add up to over %d", maxUnrolled)
	}
	all := matches{grammar.Seq()}
	for range least {
		all = c.join(all, m)
	}
	if most < 0 { // of the turns that match any text, only the first and last can pass an anchor
		return c.join(all, m.optional(), matches{grammar.Repeat(m[0], 0, -1)}, m.optional())
	}
	for range most - least {
		all = c.join(all, m.optional())
	}
	return all
}
