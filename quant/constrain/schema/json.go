package schema

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pipit/pipit/quant/constrain/grammar"
)

// A kind is a JSON type, with the booleans apart.
type kind uint8

const (
	kindNull kind = iota
	kindTrue
	kindFalse
	kindNumber
	kindString
	kindArray
	kindObject
	kinds
)

// A value is a part of the schema's document, with objects' members in their order.
type value struct {
	kind   kind
	serial int32
	text   string // a string, or a number as it is spelled
	name   string // in its parent
	parent *value
	items  []*value // an array's or an object's
	fields map[string]*value
}

func (v *value) get(name string) *value { return v.fields[name] }

// getString returns "" unless the member is a string.
func (v *value) getString(name string) string {
	if field := v.get(name); field != nil && field.kind == kindString {
		return field.text
	}
	return ""
}

// path returns a JSON pointer, for messages.
func (v *value) path() string {
	if v.parent == nil {
		return "#"
	}
	return v.parent.path() + "/" + strings.NewReplacer("~", "~0", "/", "~1").Replace(v.name)
}

// A scanner reads JSON that is known to be valid.
type scanner struct {
	rest  []byte
	count int32
}

// next returns a bracket, separator, string, number or word, and nothing at the end.
func (s *scanner) next() []byte {
	text, n := bytes.TrimLeft(s.rest, " \t\r\n"), 1
	switch {
	case len(text) == 0:
		return nil
	case text[0] == '"':
		for ; text[n] != '"'; n++ {
			if text[n] == '\\' {
				n++
			}
		}
		n++
	case strings.IndexByte("[]{},:", text[0]) < 0:
		n = len(text) - len(bytes.TrimLeft(text, "0123456789+-.Eaeflnrstu"))
	}
	s.rest = text[n:]
	return text[:n]
}

func unquote(token []byte) (text string) {
	if bytes.IndexByte(token, '\\') < 0 {
		return string(token[1 : len(token)-1])
	}
	_ = json.Unmarshal(token, &text) // it is valid
	return text
}

// Respell returns JSON in the layout that constraints generate. Only white space and strings'
// escapes change. It reports whether the input is JSON.
func Respell(data []byte) (out []byte, ok bool) {
	if !utf8.Valid(data) || !json.Valid(data) {
		return nil, false
	}
	s := scanner{rest: data}
	for token := s.next(); token != nil; token = s.next() {
		switch token[0] {
		case '"':
			out = append(out, grammar.Quote(unquote(token))...)
		case ',':
			out = append(out, comma...)
		case ':':
			out = append(out, colon...)
		default:
			out = append(out, token...)
		}
	}
	return out, true
}

// maxValues bounds a document's memory.
const maxValues = 1 << 14

func parseDocument(data []byte) *value {
	if len(data) > grammar.MaxSource {
		refuse(grammar.ErrTooLarge, "the schema has %d bytes; the limit is %d", len(data), grammar.MaxSource)
	}
	if !utf8.Valid(data) {
		refuse(grammar.ErrInvalid, "the schema is not UTF-8")
	}
	if err := json.Unmarshal(data, new(json.RawMessage)); err != nil {
		refuse(grammar.ErrInvalid, "the schema is not JSON: %v", err)
	}
	s := scanner{rest: data}
	return s.value(s.next(), 0)
}

func (s *scanner) value(token []byte, depth int) *value {
	if s.count++; s.count > maxValues || depth > grammar.MaxNesting {
		refuse(grammar.ErrTooLarge, "the schema has over %d values, or nests over %d deep", maxValues, grammar.MaxNesting)
	}
	v := &value{serial: s.count}
	switch token[0] {
	case 'n':
	case 't':
		v.kind = kindTrue
	case 'f':
		v.kind = kindFalse
	case '"':
		v.kind, v.text = kindString, unquote(token)
	case '[':
		v.kind = kindArray
		s.fill(v, depth+1)
	case '{':
		v.kind, v.fields = kindObject, map[string]*value{}
		s.fill(v, depth+1)
	default:
		v.kind, v.text = kindNumber, string(token)
	}
	return v
}

// fill reads the items of an array or an object, and its closing bracket.
func (s *scanner) fill(v *value, depth int) {
	for token := s.next(); token[0] != ']' && token[0] != '}'; token = s.next() {
		if token[0] == ',' {
			continue
		}
		name := strconv.Itoa(len(v.items))
		if v.kind == kindObject {
			name, _, token = unquote(token), s.next(), s.next()
		}
		item := s.value(token, depth)
		item.name, item.parent, v.items = name, v, append(v.items, item)
		if v.get(name) != nil {
			item.refuse(grammar.ErrInvalid, "is given twice")
		} else if v.kind == kindObject {
			v.fields[name] = item
		}
	}
}
