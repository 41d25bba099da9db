// Package fill puts values into the {{fields}} of a text.
package fill

import (
	"iter"
	"regexp"
	"strings"
	"sync"
)

// NamePattern is the form of a field's name.
const NamePattern = `[A-Za-z_][A-Za-z0-9_.-]{0,63}`

var field = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\{\{ *(` + NamePattern + `) *\}\}`) })

// A Template alternates literal text and the names of fields. It is cut up
// before any value is known, so nothing in a value is ever read as a field.
type Template []string

// Parse cuts a text up. Braces that hold no name are literal.
func Parse(text string) (t Template) {
	end := 0
	for _, at := range field().FindAllStringSubmatchIndex(text, -1) {
		t, end = append(t, text[end:at[0]], text[at[2]:at[3]]), at[1]
	}
	return append(t, text[end:])
}

// Fields returns the names, in order.
func (t Template) Fields() (names []string) {
	for i := 1; i < len(t); i += 2 {
		names = append(names, t[i])
	}
	return names
}

// Only returns the field's name if the template is one field and nothing else.
func (t Template) Only() (name string, ok bool) {
	if len(t) != 3 || t[0]+t[2] != "" {
		return "", false
	}
	return t[1], true
}

func (t Template) pieces(value func(name string) string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i, piece := range t {
			if i%2 == 1 {
				piece = value(piece)
			}
			if !yield(piece) {
				return
			}
		}
	}
}

// Size returns the length of what Fill would.
func (t Template) Size(value func(name string) string) (bytes int64) {
	for piece := range t.pieces(value) {
		bytes += int64(len(piece))
	}
	return bytes
}

// Fill returns the text with each field's value in its place.
func (t Template) Fill(value func(name string) string) string {
	var text strings.Builder
	text.Grow(int(t.Size(value)))
	for piece := range t.pieces(value) {
		text.WriteString(piece)
	}
	return text.String()
}
