// Package grammar follows a context-free grammar a byte at a time.
//
// An Expr describes a language. Compile turns it into a Machine, whose states are interned
// terms: the state after a byte is the term's derivative, the language of what may still follow.
// Regular parts thus become a DFA as they are used, and a rule's continuation is a shared tail.
// Every state but Dead can be completed.
package grammar

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"
)

// Every error of this package and its front ends matches one of these.
var (
	ErrUnsupported = errors.New("unsupported constraint")
	ErrInvalid     = errors.New("invalid constraint")
	ErrTooLarge    = errors.New("constraint too large")
)

// Errorf returns an error that matches kind.
func Errorf(kind error, format string, args ...any) error {
	return fmt.Errorf("%w: %s", kind, fmt.Sprintf(format, args...))
}

// Reason returns what Errorf was told, without the kind.
func Reason(err error) string {
	_, reason, _ := strings.Cut(err.Error(), ": ")
	return reason
}

// Limits that the front ends share.
const (
	MaxSource  = 256 << 10 // bytes of a schema, grammar or regular expression
	MaxNesting = 128       // brackets within brackets in one
)

// Unlimited is the largest count, and stands for no limit.
const Unlimited = math.MaxInt32

// An Expr is a language of UTF-8 text and special tokens. It does not change once built.
type Expr struct {
	op       op
	wide     bool // a class with every plain character
	min, max int32
	text     string
	set      *byteSet
	parts    []*Expr
}

type op uint8

const (
	opAlt op = iota
	opSeq
	opLiteral
	opBytes
	opToken
	opSpelling // of a token
	opRepeat
	opAnd
	opMinus
	opCounted
	opPrefixed
	opQuoted
	opMultiple
	opRule
	opMistake // text says what is wrong
)

// Parts counts the Exprs that make up e, each of which takes about 100 bytes.
func (e *Expr) Parts() int {
	seen := map[*Expr]bool{}
	for todo := []*Expr{e}; len(todo) > 0; {
		if e, todo = todo[len(todo)-1], todo[:len(todo)-1]; !seen[e] {
			seen[e], todo = true, append(todo, e.parts...)
		}
	}
	return len(seen)
}

func mistake(format string, args ...any) *Expr {
	return &Expr{op: opMistake, text: fmt.Sprintf(format, args...)}
}

// Literal matches exactly text.
func Literal(text string) *Expr {
	if !utf8.ValidString(text) {
		return mistake("%.64q is not UTF-8", text)
	}
	return &Expr{op: opLiteral, text: text}
}

// Token matches a special token, and not its spelling.
func Token(id int32) *Expr { return &Expr{op: opToken, min: id} }

// Seq matches its parts in turn.
func Seq(parts ...*Expr) *Expr { return &Expr{op: opSeq, parts: parts} }

// Alt matches any of its parts, and with none, nothing.
func Alt(parts ...*Expr) *Expr { return &Expr{op: opAlt, parts: parts} }

// Optional matches e or the empty text.
func Optional(e *Expr) *Expr { return Repeat(e, 0, 1) }

// Repeat matches e from least to most times. A negative most is no limit.
func Repeat(e *Expr, least, most int) *Expr { return counting(opRepeat, e, least, most) }

// Counted matches the texts of e that have from least to most characters.
func Counted(e *Expr, least, most int) *Expr { return counting(opCounted, e, least, most) }

func counting(op op, e *Expr, least, most int) *Expr {
	if most < 0 {
		most = Unlimited
	}
	return &Expr{op: op, parts: []*Expr{e}, min: int32(min(max(least, 0), Unlimited-1)), max: int32(min(most, Unlimited))}
}

// Prefixed matches the texts of e that start with prefix.
func Prefixed(e *Expr, prefix string) *Expr {
	return &Expr{op: opPrefixed, parts: []*Expr{e, Literal(prefix)}, text: prefix}
}

// And matches what both match. Neither may hold a Rule or a Token.
func And(a, b *Expr) *Expr { return &Expr{op: opAnd, parts: []*Expr{a, b}} }

// Minus matches what a matches and b does not. Neither may hold a Rule or a Token.
func Minus(a, b *Expr) *Expr { return &Expr{op: opMinus, parts: []*Expr{a, b}} }

// Multiple matches the texts of e whose digits, read as one number, are a multiple of n.
func Multiple(e *Expr, n int32) *Expr { return And(e, &Expr{op: opMultiple, min: n}) }

// Rule returns an Expr that Define completes, so that it can refer to itself.
func Rule() *Expr { return &Expr{op: opRule, parts: []*Expr{Alt()}} }

// Define gives a Rule its body, and returns the rule.
func (e *Expr) Define(body *Expr) *Expr {
	e.parts[0] = body
	return e
}

// Text matches from least to most characters of any kind.
func Text(least, most int) *Expr { return Repeat(anyCharacter(), least, most) }

var anyCharacter = sync.OnceValue(func() *Expr { return Class(0, utf8.MaxRune) })

// Rest matches any bytes. It is for the second operand of Minus, which it cuts short.
func Rest() *Expr { return Repeat(bytesIn(span(0, 0xFF)), 0, -1) }

// Without matches any text that holds none of ends, each a Literal or a Token's spelling.
func Without(ends ...*Expr) *Expr {
	var texts []string
	var others []*Expr
	for _, end := range ends {
		switch end.op {
		case opLiteral:
			texts = append(texts, end.text)
		case opToken:
			others = append(others, &Expr{op: opSpelling, min: end.min})
		default:
			return mistake("only a literal in UTF-8 or a token can end free text")
		}
	}
	return Minus(Text(0, -1), Seq(Rest(), Alt(append(others, Choice(texts))...), Rest()))
}

// Choice matches any one of texts.
func Choice(texts []string) *Expr {
	for _, text := range texts {
		if !utf8.ValidString(text) {
			return Literal(text)
		}
	}
	return branches(slices.Compact(slices.Sorted(slices.Values(texts))), 0)
}

// branches shares the prefixes of sorted texts that agree in their first n bytes, so that a
// byte costs the same however long the list.
func branches(texts []string, n int) *Expr {
	var parts []*Expr
	for len(texts) > 0 {
		first, group := texts[0], 1
		for len(first) > n && group < len(texts) && texts[group][n] == first[n] {
			group++
		}
		shared := n
		for shared < len(first) && first[shared] == texts[group-1][shared] {
			shared++
		}
		part := &Expr{op: opLiteral, text: first[n:shared]}
		if group > 1 {
			part = Seq(part, branches(texts[:group], shared))
		}
		parts, texts = append(parts, part), texts[group:]
	}
	return Alt(parts...)
}
