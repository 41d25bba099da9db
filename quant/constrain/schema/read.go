package schema

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/pipit/pipit/quant/constrain/grammar"
)

const numberBytes = "0123456789+-.eE"

// Read takes arguments that matched the grammar of a schema off the start of text, and returns them as JSON.
func (n *Notation) Read(text string, schema []byte) (arguments, rest string, err error) {
	defer catch(&err)
	r := reader{Notation: n, rest: text}
	if n.arguments.raw {
		c, root := newCompiler(schema, speller{Notation: n}, grammar.FullBudget())
		r.kinds = c.argumentKinds(c.objects(root))
	}
	if r.members(&n.arguments); !json.Valid(r.out) {
		r.fail()
	}
	return string(r.out), r.rest, nil
}

type reader struct {
	*Notation
	kinds argumentKinds
	rest  string
	out   []byte
}

func (r *reader) fail() {
	panic(refusal{fmt.Errorf("the arguments do not parse before %.40q", r.rest)})
}

func (r *reader) take(text string) (found bool) {
	r.rest, found = strings.CutPrefix(r.rest, text)
	return found
}

func (r *reader) expect(text string) {
	if !r.take(text) {
		r.fail()
	}
}

// until takes the text before end.
func (r *reader) until(end string) string {
	before, _, found := strings.Cut(r.rest, end)
	if !found {
		r.fail()
	}
	r.rest = r.rest[len(before):]
	return before
}

func (r *reader) write(text string) { r.out = append(r.out, text...) }

// items reads up to a closing text, and takes that too.
func (r *reader) items(brackets, separator, closing string, item func()) {
	r.write(brackets[:1])
	for first := true; !r.take(closing); first = false {
		if !first {
			r.expect(separator)
			r.write(comma)
		}
		item()
	}
	r.write(brackets[1:])
}

func (r *reader) members(l *layout) {
	r.expect(l.open)
	r.items("{}", l.comma, l.close, func() {
		r.expect(l.before)
		name, quoted := r.string()
		if !quoted {
			name = r.until(l.colon)
		}
		r.expect(l.colon)
		if r.write(grammar.Quote(name) + colon); l.raw {
			r.rawValue(l.after, r.kinds.of(name))
		} else {
			r.value()
		}
		r.expect(l.after)
	})
}

func (r *reader) rawValue(end string, possible kindSet) {
	start := r.rest
	text := r.until(end)
	if k := r.kindOf(text); k == kindString || !possible.has(k) {
		r.write(grammar.Quote(text))
		return
	}
	r.rest = start
	r.value()
}

func (r *reader) value() {
	switch text, quoted := r.string(); {
	case quoted:
		r.write(grammar.Quote(text))
	case r.take("["):
		r.items("[]", r.object.comma, "]", r.value)
	case strings.HasPrefix(r.rest, r.object.open):
		r.members(&r.object)
	default:
		r.write(r.scalar())
	}
}

func (r *reader) scalar() string {
	for k, word := range words {
		if r.take(word) || r.take(pythonWords[k]) {
			return word
		}
	}
	number := r.rest[:len(r.rest)-len(strings.TrimLeft(r.rest, numberBytes))]
	if r.take(number); number == "" {
		r.fail()
	}
	return number
}

// string takes a string, if one comes next.
func (r *reader) string() (text string, found bool) {
	switch {
	case r.delimiter != "" && r.take(r.delimiter):
		text = r.until(r.delimiter)
		return text, r.take(r.delimiter)
	case r.take(`"`):
		if json.Unmarshal([]byte(`"`+r.escaped('"')+`"`), &text) != nil {
			r.fail()
		}
		return text, true
	case r.take("'"):
		return unescape(r.escaped('\'')), true
	}
	return "", false
}

// escaped takes text and the quote that ends it.
func (r *reader) escaped(quote byte) string {
	n := 0
	for ; n < len(r.rest) && r.rest[n] != quote; n++ {
		if r.rest[n] == '\\' {
			n++
		}
	}
	if n >= len(r.rest) {
		r.fail()
	}
	text := r.rest[:n]
	r.rest = r.rest[n+1:]
	return text
}

func unescape(text string) string {
	var out []byte
	for i := 0; i < len(text); i++ {
		b := text[i]
		if b == '\\' {
			i++
			b = escapedBytes[max(strings.IndexByte(escapeLetters, text[i]), 0)]
		}
		out = append(out, b)
	}
	return string(out)
}
