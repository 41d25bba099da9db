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

var anyString = sync.OnceValue(func() *grammar.Expr { return grammar.AnyString(0, -1) })

var anyValue = sync.OnceValue(func() *grammar.Expr {
	value := grammar.Rule()
	member := grammar.Seq(anyString(), grammar.Literal(colon), value)
	return value.Define(grammar.Alt(
		grammar.Choice([]string{"null", "true", "false"}), anyNumber(), anyString(),
		enclosed("[", list(value, 0, -1), "]"), enclosed("{", list(member, 0, -1), "}")))
})

// anyNumber has a bounded number of digits, and no value beyond a float64's range.
var anyNumber = sync.OnceValue(func() *grammar.Expr {
	return must(regex.Whole(`-?((0|[1-9]\d{0,19})(\.\d{1,20})?([eE][+-]?\d\d?)?|\d(\.\d{1,20})?[eE][+-]?([0-2]\d\d|30[0-7]))`))
})

// must is for the regular expressions in this package.
func must(e *grammar.Expr, err error) *grammar.Expr {
	if err != nil {
		panic(err)
	}
	return e
}

func enclosed(opening string, e *grammar.Expr, closing string) *grammar.Expr {
	return grammar.Seq(grammar.Literal(opening), e, grammar.Literal(closing))
}

// list matches from least to most of e, with commas between; a negative most is no limit.
func list(e *grammar.Expr, least, most int) *grammar.Expr {
	if most == 0 {
		return grammar.Repeat(e, least, most)
	}
	some := grammar.Seq(e, grammar.Repeat(grammar.Seq(grammar.Literal(comma), e), least-1, most-1))
	return grammar.Repeat(some, min(least, 1), 1)
}
