package regex

import (
	"fmt"
	"regexp/syntax"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/pipit/pipit/quant/constrain/grammar"
)

// Pattern returns the texts in which an ECMA-262 regular expression finds a match, taking text
// as code points. Of lookaround, it takes only lookaheads that follow a leading ^.
func Pattern(pattern string, budget *grammar.Budget) (*grammar.Expr, error) {
	if err := charge(pattern, budget); err != nil {
		return nil, err
	}
	p := parser{converter: newConverter(budget), rest: pattern}
	var e *grammar.Expr
	if strings.HasPrefix(pattern, "^(?=") || strings.HasPrefix(pattern, "^(?!") {
		e = p.lookaheads()
	} else {
		e = p.search(p.alternatives())
	}
	if p.rest != "" {
		p.fail(grammar.ErrInvalid, "a bracket was never opened")
	}
	return e, p.err
}

// A parser drops the rest of its input at the first error.
type parser struct {
	converter
	rest  string
	depth int
}

func (p *parser) fail(kind error, format string, args ...any) *syntax.Regexp {
	if p.err == nil {
		p.refuse(kind, format, args...)
	}
	p.rest = ""
	return node(syntax.OpNoMatch)
}

func node(op syntax.Op, parts ...*syntax.Regexp) *syntax.Regexp {
	return &syntax.Regexp{Op: op, Sub: parts}
}

func (p *parser) eat(text string) (found bool) {
	p.rest, found = strings.CutPrefix(p.rest, text)
	return found
}

func (p *parser) next() rune {
	r, n := utf8.DecodeRuneInString(p.rest)
	if p.rest = p.rest[n:]; n == 0 {
		p.fail(grammar.ErrInvalid, "the regular expression ends too soon")
	}
	return r
}

func (p *parser) search(re *syntax.Regexp) *grammar.Expr {
	return p.convert(re).within(grammar.Text(0, -1))
}

func (p *parser) lookaheads() *grammar.Expr {
	p.eat("^")
	start, e := node(syntax.OpBeginText), grammar.Text(0, -1)
	for {
		switch {
		case p.eat("(?="):
			e = grammar.And(e, p.search(node(syntax.OpConcat, start, p.group())))
		case p.eat("(?!"):
			e = grammar.Minus(e, p.search(node(syntax.OpConcat, start, p.group())))
		default:
			e = grammar.And(e, p.search(node(syntax.OpConcat, start, p.sequence())))
			if p.eat("|") {
				e = grammar.Alt(e, p.search(p.alternatives()))
			}
			return e
		}
	}
}

func (p *parser) alternatives() *syntax.Regexp {
	re := node(syntax.OpAlternate, p.sequence())
	for p.eat("|") {
		re.Sub = append(re.Sub, p.sequence())
	}
	return re
}

func (p *parser) sequence() *syntax.Regexp {
	re := node(syntax.OpConcat)
	for p.rest != "" && p.rest[0] != '|' && p.rest[0] != ')' {
		atom := p.atom()
		if least, most, ok := p.quantifier(); ok {
			atom = &syntax.Regexp{Op: syntax.OpRepeat, Sub: []*syntax.Regexp{atom}, Min: least, Max: most}
			p.eat("?") // being lazy changes no text's outcome
		}
		re.Sub = append(re.Sub, atom)
	}
	return re
}

func (p *parser) quantifier() (least, most int, ok bool) {
	switch {
	case p.eat("*"):
		return 0, -1, true
	case p.eat("+"):
		return 1, -1, true
	case p.eat("?"):
		return 0, 1, true
	case !strings.HasPrefix(p.rest, "{"):
		return 0, 0, false
	}
	rest := strings.TrimLeft(p.rest[1:], "0123456789,")
	from, to, comma := strings.Cut(p.rest[1:len(p.rest)-len(rest)], ",")
	if from == "" || strings.Contains(to, ",") || !strings.HasPrefix(rest, "}") {
		return 0, 0, false // the brace is a character
	}
	p.rest = rest[1:]
	if least, most = p.count(from), -1; !comma {
		most = least
	} else if to != "" {
		most = p.count(to)
	}
	if most >= 0 && most < least {
		p.fail(grammar.ErrInvalid, "the counts in {%d,%d} descend", least, most)
	}
	return least, most, true
}

func (p *parser) count(digits string) int {
	n, err := strconv.ParseInt(digits, 10, 32)
	if err != nil {
		p.fail(grammar.ErrTooLarge, "a count is over %d", grammar.Unlimited)
	}
	return int(n)
}

func (p *parser) atom() *syntax.Regexp {
	if _, _, ok := p.quantifier(); ok {
		return p.fail(grammar.ErrInvalid, "a count has nothing to repeat")
	}
	switch r := p.next(); r {
	case '^':
		return node(syntax.OpBeginText)
	case '$':
		return node(syntax.OpEndText)
	case '(':
		p.groupKind()
		return p.group()
	case '.':
		return class(lineEnds.Inverse())
	case '[':
		return class(p.brackets())
	case '\\':
		return class(p.escape())
	default:
		return &syntax.Regexp{Op: syntax.OpLiteral, Rune: []rune{r}}
	}
}

func class(r grammar.Ranges) *syntax.Regexp { return &syntax.Regexp{Op: syntax.OpCharClass, Rune: r} }

func (p *parser) groupKind() {
	switch {
	case !p.eat("?") || p.eat(":"):
	case p.eat("=") || p.eat("!") || p.eat("<=") || p.eat("<!"):
		p.fail(grammar.ErrUnsupported, "lookaround works only as lookaheads just after a leading ^")
	case p.eat("<"):
		_, p.rest, _ = strings.Cut(p.rest, ">")
	default:
		p.fail(grammar.ErrUnsupported, "a group cannot start with (?%.1s", p.rest)
	}
}

func (p *parser) group() *syntax.Regexp {
	if p.depth++; p.depth > grammar.MaxNesting {
		return p.fail(grammar.ErrTooLarge, "brackets nest over %d deep", grammar.MaxNesting)
	}
	re := p.alternatives()
	if p.depth--; !p.eat(")") {
		return p.fail(grammar.ErrInvalid, "a bracket is never closed")
	}
	return re
}

func (p *parser) brackets() (all grammar.Ranges) {
	inverse := p.eat("^")
	for p.err == nil && !p.eat("]") {
		all = append(all, p.span()...)
	}
	if inverse {
		return all.Inverse()
	}
	return all
}

// span reads a member of a class, or a range. A hyphen beside a class such as \w is itself.
func (p *parser) span() grammar.Ranges {
	from := p.member()
	if strings.HasPrefix(p.rest, "-]") || !p.eat("-") {
		return from
	}
	to := p.member()
	if !isSingle(from) || !isSingle(to) {
		return append(append(one('-'), from...), to...)
	}
	if to[0] < from[0] {
		p.fail(grammar.ErrInvalid, "the range %q-%q descends", from[0], to[0])
		return nil
	}
	return grammar.Ranges{from[0], to[0]}
}

func (p *parser) member() grammar.Ranges {
	switch {
	case p.eat(`\b`):
		return one('\b')
	case p.eat(`\`):
		return p.escape()
	}
	return one(p.next())
}

func one(r rune) grammar.Ranges      { return grammar.Ranges{r, r} }
func isSingle(r grammar.Ranges) bool { return len(r) == 2 && r[0] == r[1] }

var (
	lineEnds = grammar.Ranges{'\n', '\n', '\r', '\r', 0x2028, 0x2029}
	classes  = [...]grammar.Ranges{ // \d, \w and \s
		{'0', '9'},
		{'0', '9', 'A', 'Z', '_', '_', 'a', 'z'},
		{'\t', '\r', ' ', ' ', 0xA0, 0xA0, 0x1680, 0x1680, 0x2000, 0x200A, 0x2028, 0x2029, 0x202F, 0x202F, 0x205F, 0x205F, 0x3000, 0x3000, 0xFEFF, 0xFEFF},
	}
)

func isLetter(r rune) bool { return 'a' <= r|' ' && r|' ' <= 'z' }

// escape reads what follows a backslash.
func (p *parser) escape() grammar.Ranges {
	r := p.next()
	switch control := strings.IndexRune("tnvfr", r); {
	case control >= 0:
		return one('\t' + rune(control))
	case strings.ContainsRune("dws", r):
		return classes[strings.IndexRune("dws", r)]
	case strings.ContainsRune("DWS", r):
		return classes[strings.IndexRune("DWS", r)].Inverse()
	case r == 'p' || r == 'P':
		return p.property(r)
	case r == 'x':
		return one(p.hex(2))
	case r == 'u':
		return one(p.codePoint())
	case r == 'c' && p.rest != "" && isLetter(rune(p.rest[0])):
		return one(p.next() % 32)
	case r == '0' && strings.TrimLeft(p.rest, "0123456789") == p.rest:
		return one(0)
	case isLetter(r) || '0' <= r && r <= '9':
		p.fail(grammar.ErrUnsupported, `a regular expression cannot use \%c`, r)
	}
	return one(r)
}

func (p *parser) hex(digits int) rune {
	code, err := strconv.ParseUint(p.rest[:min(digits, len(p.rest))], 16, 32)
	if err != nil || len(p.rest) < digits || code > utf8.MaxRune {
		p.fail(grammar.ErrInvalid, "%.8q is not a character's code", p.rest)
		return 0
	}
	p.rest = p.rest[digits:]
	return rune(code)
}

// codePoint reads what follows \u, joining a pair of surrogates.
func (p *parser) codePoint() rune {
	if p.eat("{") {
		r := p.hex(max(strings.IndexByte(p.rest, '}'), 0))
		p.eat("}")
		return r
	}
	r := p.hex(4)
	if ahead := *p; ahead.eat(`\u`) {
		if pair := utf16.DecodeRune(r, ahead.hex(4)); pair != utf8.RuneError {
			p.rest = ahead.rest
			return pair
		}
	}
	return r
}

// property reads the {name} after \p or \P: a general category or a script.
func (p *parser) property(letter rune) grammar.Ranges {
	opened := p.eat("{")
	name, rest, closed := strings.Cut(p.rest, "}")
	for _, kind := range []string{"General_Category=", "gc=", "Script=", "sc="} {
		name = strings.TrimPrefix(name, kind)
	}
	re, err := syntax.Parse(fmt.Sprintf(`\%c{%s}`, letter, name), syntax.Perl)
	if p.rest = rest; !opened || !closed || err != nil || re.Op != syntax.OpCharClass {
		p.fail(grammar.ErrUnsupported, "the Unicode property %.32q is not known", name)
		return nil
	}
	if !p.countRanges(re.Rune) {
		p.rest = ""
	}
	return re.Rune
}
