package tokenizer

import (
	"slices"
	"unicode/utf8"
)

// window is how many new bytes of a long word are merged at a time.
const window = 256

// A merger encodes words. It owns the scratch space of one call to Append.
type merger struct {
	t       *Tokenizer
	symbols []symbol
	queue   queue
	parts   []part // the word so far
}

// A part is a run of a word's bytes that no merge will extend.
type part struct {
	id   int32 // none for a character that SentencePiece has no token for
	size int32
}

func (m *merger) appendText(ids []int32, text string) []int32 {
	for {
		before, phrase, after, found := m.t.phrases.cut(text)
		for before != "" {
			n := m.t.split(before)
			ids, before = m.appendWord(ids, before[:n]), before[n:]
		}
		if !found {
			return ids
		}
		ids, text = append(ids, phrase), after
	}
}

func (m *merger) appendWord(ids []int32, word string) []int32 {
	t := m.t
	id := t.words.find(word)
	if id != none && (t.ignoreMerges || t.whole[id/32].Load()>>(id%32)&1 != 0) {
		return append(ids, id)
	}
	if t.gaps {
		word = t.spellable(word)
	}
	m.mergeWord(word)
	if id != none && len(m.parts) == 1 && m.parts[0].id == id {
		t.whole[id/32].Or(1 << (id % 32))
	}
	return m.appendParts(ids, word)
}

func (m *merger) appendParts(ids []int32, word string) []int32 {
	ids = slices.Grow(ids, len(m.parts))
	for _, p := range m.parts {
		if p.id == none {
			ids = m.t.appendFallback(ids, word[:p.size])
		} else {
			ids = append(ids, p.id)
		}
		word = word[p.size:]
	}
	return ids
}

// mergeWord sets m.parts to the encoding of word, a window at a time, so that a long word
// costs linear time.
func (m *merger) mergeWord(word string) {
	m.parts = m.parts[:0]
	for done := 0; done < len(word); {
		done = m.extend(word, done)
	}
}

// extend takes m.parts, the encoding of word[:done], to that of a longer prefix, whose length
// it returns.
//
// Parts are a text's encoding exactly when each adjacent two are the encoding of their own
// bytes. So it is enough to merge again from some old part that comes out unchanged. The window
// grows with each step back, which keeps the work in proportion to the progress.
func (m *merger) extend(word string, done int) int {
	keep, start := len(m.parts), done
	for back := 2; ; back *= 2 {
		for ; keep > max(len(m.parts)-back, 0); keep-- {
			start -= int(m.parts[keep-1].size)
		}
		end := characterEnd(word, done+max(window, done-start))
		m.merge(word[start:end])
		if keep == 0 || m.symbols[0].part == m.parts[keep] {
			m.replaceParts(keep)
			return end
		}
	}
}

func (m *merger) replaceParts(from int) {
	m.parts = m.parts[:from]
	for i := 0; i < len(m.symbols); i += int(m.symbols[i].size) {
		m.parts = append(m.parts, m.symbols[i].part)
	}
}

// characterEnd moves at forward until it is inside no character, and no further than text's end.
func characterEnd(text string, at int) int {
	for limit := at + utf8.UTFMax - 1; at < min(limit, len(text)) && !utf8.RuneStart(text[at]); {
		at++
	}
	return min(at, len(text))
}
