package constrain

import (
	"bytes"
	"slices"
	"unsafe"

	"github.com/pipit/pipit/quant/constrain/grammar"
)

// One call of Forced stops after so many bytes in a row, or soon after so many tokens.
const (
	maxForcedBytes  = 512
	maxForcedTokens = 256
)

func (c *cursor) Forced(tokens []int32) []int32 {
	all := tokens
	c.do(func() { all = c.force(tokens) })
	return all
}

// force appends runs of forced text and the named tokens between them.
func (c *cursor) force(tokens []int32) []int32 {
	var before []byte
	if n := len(c.tokens); n > 0 && !slices.Contains(c.program.machine.Named(), c.tokens[n-1]) {
		before = c.vocabulary.tokens.Piece(c.tokens[n-1])
	}
	for s, limit := c.state(), len(tokens)+maxForcedTokens; len(tokens) < limit; before = nil {
		c.text = append(c.text[:0], before...)
		s = c.forceText(s)
		ids, whole := c.spell(len(before), s)
		if tokens = append(tokens, ids...); !whole {
			break
		}
		id, next := c.onlyToken(s)
		if id < 0 {
			break
		}
		if tokens, s = append(tokens, id), next; s == grammar.Dead {
			break
		}
	}
	return tokens
}

// forceText appends to c.text the bytes that must follow s, and returns the state after them.
func (c *cursor) forceText(s grammar.State) grammar.State {
	m := c.program.machine
	for range maxForcedBytes {
		b := m.Only(s)
		if _, choices := c.specialChoices(s); b < 0 || choices > 0 {
			break
		}
		c.text, s = append(c.text, byte(b)), m.Next(s, byte(b))
	}
	return s
}

// specialChoices counts the named tokens that may follow s, and the end, and returns one of them.
func (c *cursor) specialChoices(s grammar.State) (id int32, count int) {
	m := c.program.machine
	if m.Complete(s) {
		id, count = c.index.ends[0], 1
	}
	for _, named := range m.Named() {
		if m.NextToken(s, named) != grammar.Dead {
			id, count = named, count+1
		}
	}
	return id, count
}

// onlyToken returns the named or end token that must follow s, or -1. Dead follows an end.
func (c *cursor) onlyToken(s grammar.State) (id int32, next grammar.State) {
	id, count := c.specialChoices(s)
	if count != 1 || c.program.machine.Only(s) != grammar.NoByte {
		return -1, grammar.Dead
	}
	return id, c.program.machine.NextToken(s, id)
}

// spell returns tokens for c.text[from:], after which comes the state s. It stops where a token
// that runs past the text's end is allowed, or the tokenizer does not give the text back.
func (c *cursor) spell(from int, s grammar.State) (ids []int32, whole bool) {
	text := c.text[from:]
	if len(text) == 0 {
		return nil, true
	}
	ids, ok := c.encode(c.text, from)
	if !ok {
		ids, _ = c.encode(text, 0)
	}
	for i, id := range ids {
		piece := c.vocabulary.tokens.Piece(id)
		if !c.index.has(id) || len(piece) == 0 || !bytes.HasPrefix(text, piece) || c.covered(text, s) ||
			slices.Contains(c.program.machine.Named(), id) {
			return ids[:i], false
		}
		text = text[len(piece):]
	}
	return ids, len(text) == 0
}

// encode returns the tokens of text after its first skip bytes, if a token ends there.
func (c *cursor) encode(text []byte, skip int) (ids []int32, ok bool) {
	t := c.vocabulary.tokens
	// A token in front keeps SentencePiece from adding a space.
	c.ids = t.Append(append(c.ids[:0], 0), unsafe.String(&text[0], len(text)))
	for ids = c.ids[1:]; skip > 0 && len(ids) > 0; ids = ids[1:] {
		skip -= len(t.Piece(ids[0]))
	}
	return ids, skip == 0
}

// covered reports whether some token is text and then more bytes that may follow s.
func (c *cursor) covered(text []byte, s grammar.State) bool {
	for i := range c.index.groups {
		w := walk{machine: c.program.machine, trie: c.index.groups[i].trie, mask: c.mask}
		if at, found := w.trie.find(text); found && w.reaches(at, s) {
			return true
		}
	}
	return false
}
