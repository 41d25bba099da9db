package grammar

import (
	"strings"
	"sync"
)

const (
	escapeText   = "u000u001" // starts every machine's text
	shortEscapes = "\"\\\b\f\n\r\t"
	shortLetters = `"\bfnrt`
	hexDigits    = "0123456789abcdef"
)

// escapable is the bytes that a JSON string cannot hold as they are.
var escapable = byteSet{1<<' ' - 1 | 1<<'"', 1 << ('\\' - 64)}

// Quote spells text as a JSON string in the canonical way: only what must be escaped is, by a
// letter where it has one, else in lower-case hexadecimal.
func Quote(text string) string {
	out := append(make([]byte, 0, len(text)+2), '"')
	for _, b := range []byte(text) {
		if !escapable.has(b) {
			out = append(out, b)
		} else if i := strings.IndexByte(shortEscapes, b); i >= 0 {
			out = append(out, '\\', shortLetters[i])
		} else {
			out = append(out, '\\', 'u', '0', '0', hexDigits[b>>4], hexDigits[b&15])
		}
	}
	return string(append(out, '"'))
}

// Quoted matches the texts of e as Quote spells them. e may not hold a Rule or a Token.
func Quoted(e *Expr) *Expr { return Seq(Literal(`"`), &Expr{op: opQuoted, parts: []*Expr{e, Alt()}}) }

// AnyString matches a JSON string of least to most characters, with any escapes but lone surrogates.
func AnyString(least, most int) *Expr {
	return Seq(Literal(`"`), &Expr{op: opQuoted, parts: []*Expr{Text(least, most), anyEscape()}})
}

// anyEscape is what follows a backslash to make one character.
var anyEscape = sync.OnceValue(func() *Expr {
	hex := Class('0', '9', 'a', 'f', 'A', 'F')
	d, two := Class('d', 'd', 'D', 'D'), Repeat(hex, 2, 2)
	code := Alt(
		Seq(Class('0', '9', 'a', 'c', 'e', 'f', 'A', 'C', 'E', 'F'), hex, two),
		Seq(d, Class('0', '7'), two),
		Seq(d, Class('8', '9', 'a', 'b', 'A', 'B'), two, Literal(`\u`), d, Class('c', 'f', 'C', 'F'), two))
	letters := single('/')
	for _, b := range []byte(shortLetters) {
		letters.add(b)
	}
	return Alt(bytesIn(letters), Seq(Literal("u"), code))
})

func (m *Machine) quoted(a, escapes State) State {
	if a == Dead {
		return Dead
	}
	const longestCanonical, longestEscape = 6, 12
	x := &m.terms[a]
	return m.intern(term{shape: shape{kind: kindQuoted, a: a, b: escapes}, room: x.room,
		least: sum(x.least, 1), sure: sum(product(x.sure, longestCanonical), 1), most: sum(product(x.most, longestEscape), 1),
		flags: x.flags&endless | when(x.most <= int32(x.room), sealed)})
}

func (d *step) quoted(t shape) State {
	switch m := d.m; {
	case !d.in(&escapable):
		return m.quoted(d.derive(t.a), t.b)
	case d.is('"') && m.terms[t.a].is(nullable):
		return Done
	case d.is('\\'):
		return m.escaped(t)
	}
	return Dead
}

// escaped returns what may follow a backslash.
func (m *Machine) escaped(t shape) State {
	height := len(m.stack)
	for left := escapable; !left.empty(); {
		d := m.step(int32(left.first()))
		rest := m.quoted(d.derive(t.a), t.b)
		d.alike.keep(&left)
		left.drop(&d.alike)
		if t.b != Dead {
			return m.concat(t.b, rest) // all characters are alike
		}
		if rest != Dead {
			m.push(m.concat(m.escapes(d.alike), rest))
		}
	}
	return m.union(height)
}

// escapes returns the canonical escapes for a set of bytes, less their backslash.
func (m *Machine) escapes(set byteSet) State {
	var letters byteSet
	var lastDigits [2]byteSet
	for b := range byte('\\' + 1) {
		if !set.has(b) {
			continue
		}
		if i := strings.IndexByte(shortEscapes, b); i >= 0 {
			letters.add(shortLetters[i])
		} else {
			lastDigits[b>>4].add(hexDigits[b&15])
		}
	}
	all := m.bytes(letters)
	for i, last := range lastDigits {
		all = m.either(all, m.concat(m.literal(int32(4*i), 4, 4), m.bytes(last)))
	}
	return all
}
