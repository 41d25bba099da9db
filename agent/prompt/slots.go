package prompt

import (
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"

	"github.com/pipit/pipit/quant/tokenizer"
)

// A slot keeps the place, in a message's text, of a part that is not text. It is
// spelled between two bytes that UTF-8 lacks, so no text of a job can forge one.
const (
	slotEdge  = "\xff"
	slotImage = "i"
)

// Slot returns the text that Chat turns into the id ^n, in a Conversation with Slots.
func Slot(n int) string { return slotEdge + strconv.Itoa(n) + slotEdge }

// ImageSlot is Slot for an image. With Lists, the template's own marker of an image comes before it.
func ImageSlot(n int) string { return slotEdge + slotImage + strconv.Itoa(n) + slotEdge }

// contentList returns a message's text as the templates of vision models take it.
func contentList(text string) jinja.Value {
	var items []jinja.Value
	add := func(kind, text string) {
		item := jinja.NewDict()
		if item.AsDict().Set("type", textValue(kind)); kind == "text" {
			item.AsDict().Set("text", textValue(text))
		}
		items = append(items, item)
	}
	for i, piece := range strings.Split(text, slotEdge) {
		if i%2 == 1 {
			if strings.HasPrefix(piece, slotImage) {
				add("image", "")
			}
			piece = slotEdge + piece + slotEdge
		}
		if piece != "" || text == "" {
			add("text", piece)
		}
	}
	return jinja.NewList(items)
}

// An appender adds the ids of plain text.
type appender func(ids []int32, text string) []int32

// slotted drops a slot that a template has damaged, which the caller then misses.
func slotted(t *tokenizer.Tokenizer) appender {
	return func(ids []int32, text string) []int32 {
		for i, piece := range strings.Split(text, slotEdge) {
			if i%2 == 0 {
				ids = t.Append(ids, piece)
			} else if n, err := strconv.ParseUint(strings.TrimPrefix(piece, slotImage), 10, 31); err == nil {
				ids = append(ids, ^int32(n))
			}
		}
		return ids
	}
}

// Bare encodes text with slots. It adds no token, and parses no special ones.
func (b *Builder) Bare(text string) []int32 { return slotted(b.tokens)(nil, text) }
