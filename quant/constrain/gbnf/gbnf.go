// Package gbnf reads grammars in llama.cpp's notation. Unlike llama.cpp, it takes left recursion,
// and a rule runs until the next begins, whatever the line breaks.
package gbnf

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pipit/pipit/quant/constrain/grammar"
)

// Parse returns the rule named root.
func Parse(source string, budget *grammar.Budget) (*grammar.Expr, error) {
	if len(source) > grammar.MaxSource {
		return nil, grammar.Errorf(grammar.ErrTooLarge, "the grammar has %d bytes; the limit is %d", len(source), grammar.MaxSource)
	}
	if !utf8.ValidString(source) {
		return nil, grammar.Errorf(grammar.ErrInvalid, "the grammar is not UTF-8")
	}
	p := parser{budget: budget, source: source, rest: strings.TrimPrefix(source, "\uFEFF"), rules: map[string]*rule{}}
	root := p.named("root")
	for p.skip(); p.rest != ""; p.skip() {
		p.definition()
	}
	for _, r := range p.mentioned {
		if p.err == nil && !r.defined {
			p.err = grammar.Errorf(grammar.ErrInvalid, "the grammar does not define the rule %.64q", r.name)
		}
	}
	return root.expr, p.err
}

// atomCost covers an atom, with its share of the sequences, alternatives and rules around it.
const atomCost = 8 * grammar.PartCost

type rule struct {
	name    string
	expr    *grammar.Expr
	defined bool
}

// A parser drops the rest of its input at the first error.
type parser struct {
	source, rest string
	rules        map[string]*rule
	mentioned    []*rule
	budget       *grammar.Budget
	depth        int
	err          error
}

func (p *parser) fail(kind error, format string, args ...any) {
	if p.err == nil {
		line := 1 + strings.Count(p.source[:len(p.source)-len(p.rest)], "\n")
		p.err = grammar.Errorf(kind, "line %d of the grammar, at %.20q: %s", line, p.rest, fmt.Sprintf(format, args...))
	}
	p.rest = ""
}

func (p *parser) spend(steps int) {
	if err := p.budget.Spend(steps); err != nil {
		p.fail(grammar.ErrTooLarge, "%s", grammar.Reason(err))
	}
}

func (p *parser) expected(what string) { p.fail(grammar.ErrInvalid, "expected %s", what) }

// skip passes white space and comments.
func (p *parser) skip() {
	for p.rest = strings.TrimLeft(p.rest, " \t\r\n"); strings.HasPrefix(p.rest, "#"); p.rest = strings.TrimLeft(p.rest, " \t\r\n") {
		p.take(func(r rune) bool { return r != '\r' && r != '\n' })
	}
}

func (p *parser) take(wanted func(rune) bool) string {
	all := p.rest
	p.rest = strings.TrimLeftFunc(all, wanted)
	return all[:len(all)-len(p.rest)]
}

func (p *parser) eat(text string) (found bool) {
	p.rest, found = strings.CutPrefix(p.rest, text)
	return found
}

func (p *parser) symbol(text string) bool {
	p.skip()
	return p.eat(text)
}

func isDigit(r rune) bool { return '0' <= r && r <= '9' }

func inName(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || isDigit(r) || r == '-' || r == '_'
}

func (p *parser) named(name string) *rule {
	if p.rules[name] == nil {
		p.rules[name] = &rule{name: name, expr: grammar.Rule()}
		p.mentioned = append(p.mentioned, p.rules[name])
	}
	return p.rules[name]
}

func (p *parser) definition() {
	r := p.named(p.take(inName))
	switch {
	case r.defined:
		p.fail(grammar.ErrInvalid, "the rule %.64q is defined twice", r.name)
	case r.name == "" || !p.symbol("::="):
		p.expected("a name and ::=")
	}
	r.defined = true
	r.expr.Define(p.alternatives())
}

func (p *parser) alternatives() *grammar.Expr {
	options := []*grammar.Expr{p.sequence()}
	for p.symbol("|") {
		options = append(options, p.sequence())
	}
	return grammar.Alt(options...)
}

func (p *parser) sequence() *grammar.Expr {
	var parts []*grammar.Expr
	for e := p.atom(); e != nil; e = p.atom() {
		parts = append(parts, p.repetitions(e))
	}
	return grammar.Seq(parts...)
}

// atom returns nil where a sequence ends.
func (p *parser) atom() *grammar.Expr {
	p.spend(atomCost)
	switch {
	case p.symbol(`"`):
		return p.literal()
	case p.eat("["):
		return p.class()
	case p.eat("."):
		return grammar.Text(1, 1)
	case p.eat("("):
		return p.group()
	case strings.HasPrefix(p.rest, "<"), strings.HasPrefix(p.rest, "!<"):
		p.fail(grammar.ErrUnsupported, "tokens cannot be named")
	}
	before := p.rest
	if name := p.take(inName); name != "" && !p.symbol("::=") {
		return p.named(name).expr
	}
	p.rest = before
	return nil
}

func (p *parser) group() *grammar.Expr {
	if p.depth++; p.depth > grammar.MaxNesting {
		p.fail(grammar.ErrTooLarge, "brackets nest over %d deep", grammar.MaxNesting)
	}
	e := p.alternatives()
	if p.depth--; !p.symbol(")") {
		p.expected(")")
	}
	return e
}

func (p *parser) repetitions(e *grammar.Expr) *grammar.Expr {
	for ; ; p.spend(grammar.PartCost) {
		switch {
		case p.symbol("*"):
			e = grammar.Repeat(e, 0, -1)
		case p.eat("+"):
			e = grammar.Repeat(e, 1, -1)
		case p.eat("?"):
			e = grammar.Optional(e)
		case p.eat("{"):
			e = p.counted(e)
		default:
			return e
		}
	}
}

func (p *parser) counted(e *grammar.Expr) *grammar.Expr {
	least := p.count()
	most := least
	if p.symbol(",") {
		most = p.count()
	}
	if least < 0 && most < 0 || most >= 0 && most < least || !p.symbol("}") {
		p.expected("{n}, {n,} or {n,m} with n at most m")
	}
	return grammar.Repeat(e, least, most)
}

// count returns -1 if there is none.
func (p *parser) count() int {
	p.skip()
	text := p.take(isDigit)
	if text == "" {
		return -1
	}
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		p.fail(grammar.ErrTooLarge, "a count is over %d", grammar.Unlimited)
	}
	return int(n)
}

func (p *parser) literal() *grammar.Expr {
	var text []byte
	for p.err == nil && !p.eat(`"`) {
		r := p.character(`"`)
		if !utf8.ValidRune(r) {
			p.expected("a character, not a surrogate")
		}
		text = utf8.AppendRune(text, r)
	}
	return grammar.Literal(string(text))
}

func (p *parser) class() *grammar.Expr {
	var ranges grammar.Ranges
	inverse := p.eat("^")
	for p.err == nil && !p.eat("]") {
		lo := p.character("]")
		hi := lo
		if !strings.HasPrefix(p.rest, "-]") && p.eat("-") {
			hi = p.character("]")
		}
		if ranges = append(ranges, lo, hi); hi < lo {
			p.expected("a range that ascends")
		}
	}
	if inverse {
		ranges = ranges.Inverse()
	}
	class := grammar.Class(ranges...)
	p.spend(grammar.PartCost * class.Parts())
	return class
}

func (p *parser) character(closing string) rune {
	escaped := p.eat(`\`)
	r, n := utf8.DecodeRuneInString(p.rest)
	if p.rest = p.rest[n:]; n == 0 {
		p.expected(closing)
	}
	if !escaped {
		return r
	}
	if i := strings.IndexRune(`tnr\"[]-^`, r); i >= 0 {
		return rune("\t\n\r\\\"[]-^"[i])
	}
	if i := strings.IndexRune("xuU", r); i >= 0 {
		return p.hex(2 << i)
	}
	p.fail(grammar.ErrInvalid, `\%c is not an escape`, r)
	return 0
}

func (p *parser) hex(digits int) rune {
	code, err := strconv.ParseUint(p.rest[:min(digits, len(p.rest))], 16, 32)
	if err != nil || len(p.rest) < digits || code > utf8.MaxRune {
		p.expected(fmt.Sprintf("a character's code in %d hexadecimal digits", digits))
		return 0
	}
	p.rest = p.rest[digits:]
	return rune(code)
}
