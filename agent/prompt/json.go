package prompt

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
)

// A jsonWriter writes what Python's json.dumps does. The engine's tojson escapes other
// characters, and sorts keys when it indents.
type jsonWriter struct {
	strings.Builder
	comma, colon  string
	newline       string // empty unless indenting
	indent        string
	ascii, sorted bool
	limit         int64 // bytes past which it gives up: indenting can multiply the size
}

var jsonEscapes = map[rune]string{'"': `\"`, '\\': `\\`, '\n': `\n`, '\r': `\r`, '\t': `\t`, '\b': `\b`, '\f': `\f`}

func (b *budget) toJSON(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
	w := jsonWriter{limit: b.size, comma: ", ", colon: ": ", ascii: named["ensure_ascii"].IsTruthy(), sorted: named["sort_keys"].IsTruthy()}
	if width := count(named["indent"]); width >= 0 {
		w.comma, w.newline, w.indent = ",", "\n", strings.Repeat(" ", min(width, maxNesting))
	}
	if pair := named["separators"]; pair.IsList() {
		w.comma, w.colon = display(pair.AsList().Get(0)), display(pair.AsList().Get(1))
	}
	w.value(args[0], w.newline)
	return jinja.NewString(w.String()), b.fits(float64(w.Len()))
}

// value writes v on a line that began with margin.
func (w *jsonWriter) value(v jinja.Value, margin string) {
	switch {
	case v.IsString():
		w.text(v.AsString())
	case v.IsList():
		items := v.AsList().Items
		w.sequence("[]", len(items), margin, func(i int) { w.value(items[i], margin+w.indent) })
	case v.IsDict():
		w.object(v.AsDict(), margin)
	case v.IsBool() || v.IsNumber():
		w.WriteString(strings.ToLower(display(v)))
	default:
		w.WriteString("null")
	}
}

func (w *jsonWriter) object(d *jinja.Dict, margin string) {
	keys := d.OrderedKeys()
	if w.sorted {
		slices.Sort(keys)
	}
	w.sequence("{}", len(keys), margin, func(i int) {
		w.text(keys[i])
		w.WriteString(w.colon)
		w.value(d.Data[keys[i]], margin+w.indent)
	})
}

func (w *jsonWriter) sequence(brackets string, n int, margin string, member func(int)) {
	w.WriteByte(brackets[0])
	for i := 0; i < n && int64(w.Len()) <= w.limit; i++ {
		w.WriteString(margin + w.indent)
		if member(i); i < n-1 {
			w.WriteString(w.comma)
		} else {
			w.WriteString(margin)
		}
	}
	w.WriteByte(brackets[1])
}

func (w *jsonWriter) text(s string) {
	if w.ascii {
		s = plain(s)
	}
	w.WriteByte('"')
	for _, r := range s {
		w.character(r)
	}
	w.WriteByte('"')
}

func (w *jsonWriter) character(r rune) {
	if short, ok := jsonEscapes[r]; ok {
		w.WriteString(short)
	} else if r < ' ' || w.ascii && r >= utf8.RuneSelf-1 {
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&w.Builder, `\u%04x`, unit)
		}
	} else {
		w.WriteRune(r)
	}
}
