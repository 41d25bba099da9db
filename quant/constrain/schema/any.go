package schema

import (
	"slices"
	"sync"

	"github.com/pipit/pipit/quant/constrain/grammar"
	"github.com/pipit/pipit/quant/constrain/regex"
)

// The one layout of JSON.
const (
	comma = ", "
	colon = ": "
)

// Any returns the grammar of any JSON value.
func Any() *grammar.Expr { return anyJSON() }

var anyJSON = sync.OnceValue(speller{Notation: JSON}.anyValue)

func (s speller) anyValue() *grammar.Expr {
	value, anyString, l := grammar.Rule(), s.anyString(anyCount), &s.object
	name := anyString
	if l.bare {
		name = s.otherNames(l, grammar.Text(0, -1))
	}
	return value.Define(grammar.Alt(
		grammar.Choice(slices.Concat(s.wordsFor(kindNull), s.wordsFor(kindTrue), s.wordsFor(kindFalse))), anyNumber(), anyString,
		enclosed("[", l.list(value, anyCount, true), "]"), enclosed(l.open, l.list(l.member(name, value), anyCount, true), l.close)))
}

// anyNumber has a bounded number of digits, and no value beyond a float64's range.
var anyNumber = sync.OnceValue(func() *grammar.Expr {
	return fixed(`-?((0|[1-9]\d{0,19})(\.\d{1,20})?([eE][+-]?\d\d?)?|\d(\.\d{1,20})?[eE][+-]?([0-2]\d\d|30[0-7]))`)
})

// fixed is for the regular expressions in this package.
func fixed(pattern string) *grammar.Expr {
	e, err := regex.Whole(pattern, grammar.FullBudget())
	if err != nil {
		panic(err)
	}
	return e
}

func enclosed(opening string, e *grammar.Expr, closing string) *grammar.Expr {
	return grammar.Seq(grammar.Literal(opening), e, grammar.Literal(closing))
}

func (l *layout) member(name, value *grammar.Expr) *grammar.Expr {
	if l.before+l.after != "" {
		name, value = grammar.Seq(grammar.Literal(l.before), name), grammar.Seq(value, grammar.Literal(l.after))
	}
	return grammar.Seq(name, grammar.Literal(l.colon), value)
}

func (l *layout) separator(first bool) *grammar.Expr {
	if first {
		return grammar.Seq()
	}
	return grammar.Literal(l.comma)
}

// list matches a count of e, each after a comma unless it is the first in its brackets.
func (l *layout) list(e *grammar.Expr, n count, first bool) *grammar.Expr {
	if !first || n.most == 0 {
		return grammar.Repeat(grammar.Seq(grammar.Literal(l.comma), e), n.least, n.most)
	}
	return grammar.Repeat(grammar.Seq(e, l.list(e, n.after(1), false)), min(n.least, 1), 1)
}
