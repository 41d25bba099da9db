package constrain

import (
	"github.com/pipit/pipit/quant/constrain/grammar"
	"github.com/pipit/pipit/quant/constrain/schema"
)

// Every error of this package matches one of these.
var (
	ErrUnsupported = grammar.ErrUnsupported // the message names the keyword or feature
	ErrInvalid     = grammar.ErrInvalid     // malformed, or nothing satisfies it
	ErrTooLarge    = grammar.ErrTooLarge    // past a limit of size, depth or work
)

// An Expr describes the outputs that a constraint allows. It can be shared and reused.
// Mistakes in one, such as text that is not UTF-8, are reported by Vocabulary.Constraint.
type Expr = *grammar.Expr

// Literal matches exactly text.
func Literal(text string) Expr { return grammar.Literal(text) }

// Token matches a control or user-defined token that does not end generation. A token that is
// named anywhere in an Expr is never taken as text there.
func Token(id int32) Expr { return grammar.Token(id) }

// Seq matches its parts in turn.
func Seq(parts ...Expr) Expr { return grammar.Seq(parts...) }

// Alt matches any of its parts.
func Alt(parts ...Expr) Expr { return grammar.Alt(parts...) }

// Repeat matches e from least to most times; -1 is no limit.
func Repeat(e Expr, least, most int) Expr { return grammar.Repeat(e, least, most) }

// Choice matches any one of texts.
func Choice(texts []string) Expr { return grammar.Choice(texts) }

// Text matches from least to most characters of any kind; -1 is no limit.
func Text(least, most int) Expr { return grammar.Text(least, most) }

// Without matches any text that holds none of ends, each a Literal or a Token. The text cannot
// spell such a token out of others either.
func Without(ends ...Expr) Expr { return grammar.Without(ends...) }

// JSON matches any JSON value, on one line, with ", " and ": " as separators.
func JSON() Expr { return schema.Any() }

// Bounded matches the texts of e that start with prefix and have from least to most characters,
// the prefix among them; -1 is no limit. A length cannot be set where e holds a Token.
func Bounded(e Expr, prefix string, least, most int) (Expr, error) {
	if least < 0 || most >= 0 && most < least {
		return nil, grammar.Errorf(ErrInvalid, "no text has at least %d and at most %d characters", least, most)
	}
	if least > 0 || most >= 0 {
		e = grammar.Counted(e, least, most)
	}
	if prefix != "" {
		e = grammar.Prefixed(e, prefix)
	}
	return e, nil
}
