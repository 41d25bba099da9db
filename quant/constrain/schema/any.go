package schema

import (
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
func Any() *grammar.Expr { return anyValue() }

var anyValue = sync.OnceValue(func() *grammar.Expr {
	value, anyString := grammar.Rule(), grammar.AnyString(0, -1)
	member := grammar.Seq(anyString, grammar.Literal(colon), value)
	return value.Define(grammar.Alt(
		grammar.Choice(words[:]), anyNumber(), anyString,
		enclosed("[", list(value, anyCount, true), "]"), enclosed("{", list(member, anyCount, true), "}")))
})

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

func separator(first bool) *grammar.Expr {
	if first {
		return grammar.Seq()
	}
	return grammar.Literal(comma)
}

// list matches a count of e, each after a comma unless it is the first in its brackets.
func list(e *grammar.Expr, n count, first bool) *grammar.Expr {
	if !first || n.most == 0 {
		return grammar.Repeat(grammar.Seq(grammar.Literal(comma), e), n.least, n.most)
	}
	return grammar.Repeat(grammar.Seq(e, list(e, n.after(1), false)), min(n.least, 1), 1)
}
