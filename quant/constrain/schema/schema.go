// Package schema turns a JSON Schema into a grammar.
package schema

import "github.com/pipit/pipit/quant/constrain/grammar"

// Parse returns the grammar of the values that a schema allows.
func Parse([]byte) (*grammar.Expr, error) {
	return nil, grammar.Errorf(grammar.ErrUnsupported, "JSON Schema")
}
