package constrain

import (
	"github.com/pipit/pipit/quant/constrain/gbnf"
	"github.com/pipit/pipit/quant/constrain/grammar"
	"github.com/pipit/pipit/quant/constrain/regex"
	"github.com/pipit/pipit/quant/constrain/schema"
)

// A Budget bounds the time and memory of reading all the schemas, grammars and regular
// expressions of one constraint. Past it, they are refused with ErrTooLarge.
type Budget struct{ work *grammar.Budget }

// SourceFootprint is the most bytes that compiling holds for each byte of its source, beside the Budget's.
const SourceFootprint = 128

// ModestBudget is enough for ordinary constraints. Compiling with it takes no more than the
// ConstraintFootprint that the result has yet to use.
func ModestBudget() Budget { return Budget{grammar.NewBudget(1 << 18)} }

// FullBudget takes up to CompileFootprint more.
func FullBudget() Budget { return Budget{grammar.FullBudget()} }

// CompileFootprint is in bytes.
const CompileFootprint = 20 << 20

// Schema matches the values that a JSON Schema allows, in the layout of JSON.
func (b Budget) Schema(json []byte) (Expr, error) { return schema.Parse(json, b.work) }

// Arguments matches the objects that a JSON Schema allows, in a notation. quote matches its Delimiter.
func (b Budget) Arguments(json []byte, n *schema.Notation, quote Expr) (Expr, error) {
	return n.Arguments(json, quote, b.work)
}

// Regex matches the texts that a regular expression in Go's syntax matches as a whole.
func (b Budget) Regex(pattern string) (Expr, error) { return regex.Whole(pattern, b.work) }

// GBNF matches the rule "root" of a grammar in llama.cpp's notation.
func (b Budget) GBNF(source string) (Expr, error) { return gbnf.Parse(source, b.work) }
