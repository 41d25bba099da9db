package tokenizer

import (
	"bytes"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/pipit/pipit/quant/checkpoint"
)

// alphabet maps the characters of a byte-level vocabulary to bytes. Printable Latin-1 stands
// for itself, and the other 68 bytes are numbered from U+0100.
var alphabet = func() (table [256 + 68]byte) {
	next := 256
	for b := range 256 {
		table[b] = byte(b)
		if b <= ' ' || 0x7f <= b && b <= 0xa0 || b == 0xad {
			table[next] = byte(b)
			next++
		}
	}
	return table
}()

// appendByteLevel appends the bytes that token stands for. Characters outside the alphabet,
// which padding tokens may hold, stand for themselves.
func appendByteLevel(dst []byte, token string) []byte {
	for i := 0; i < len(token); {
		r, n := utf8.DecodeRuneInString(token[i:])
		if int(r) < len(alphabet) {
			dst = append(dst, alphabet[r])
		} else {
			dst = append(dst, token[i:i+n]...)
		}
		i += n
	}
	return dst
}

// merges lists, for each token, the merges that make it. Keying them by their result lets one
// index serve words and merges alike, and spares two look-ups per merge at start-up.
type merges struct {
	first []int32 // by token: a rank, or none
	rules []rule  // by rank
}

type rule struct {
	left int32 // bytes in the left part
	next int32 // the rank of another merge with the same result, or none
}

// rank returns the rank of the merge that makes id from its first left bytes and the rest.
func (m *merges) rank(id, left int32) uint32 {
	for rank := m.first[id]; rank != none; rank = m.rules[rank].next {
		if m.rules[rank].left == left {
			return uint32(rank)
		}
	}
	return never
}

func (t *Tokenizer) findByteLevelTokens() {
	for b := range t.bytes {
		t.bytes[b] = t.words.findBytes([]byte{byte(b)})
		t.gaps = t.gaps || t.bytes[b] == none
	}
}

func (t *Tokenizer) readMerges(meta checkpoint.Meta) error {
	lines, ok := meta.Strings(keyMerges)
	if !ok {
		return fmt.Errorf("%s is missing", keyMerges)
	}
	t.merges = merges{first: make([]int32, t.Size()), rules: make([]rule, len(lines))}
	for id := range t.merges.first {
		t.merges.first[id] = none
	}
	return t.addMerges(lines)
}

func (t *Tokenizer) addMerges(lines []string) error {
	var joined []byte
	unescape := appendByteLevel
	if t.sentencePiece {
		unescape = appendSentencePiece
	}
	id := int32(none)
	for rank, line := range lines {
		left, right, _ := strings.Cut(line, " ")
		if left == "" || right == "" || len(line) > maxTokenBytes+1 {
			return fmt.Errorf("merge %d (%.64q) is not two tokens with a space between them", rank, line)
		}
		joined = unescape(joined[:0], left)
		split := int32(len(joined))
		joined = unescape(joined, right)
		if id = t.findWord(joined, id+1); id != none {
			t.merges.add(id, split, int32(rank))
		} else if t.markers.findBytes(joined) == none && t.phrases.findBytes(joined) == none { // text never merges into these
			return fmt.Errorf("merge %d (%.64q) makes a token that the vocabulary lacks", rank, line)
		}
	}
	return nil
}

// findWord tries a guess before the index. Merges mostly come in the order of their results,
// so this reads memory in sequence.
func (t *Tokenizer) findWord(text []byte, guess int32) int32 {
	if t.has(guess) && t.kinds[guess].ordinary() && bytes.Equal(t.spelling(guess), text) {
		return guess
	}
	return t.words.findBytes(text)
}

// add ignores a repeated merge, so a token's list is no longer than its spelling.
func (m *merges) add(id, left, rank int32) {
	if m.rank(id, left) == never {
		m.rules[rank] = rule{left: left, next: m.first[id]}
		m.first[id] = rank
	}
}

// spellable leaves out the bytes that have no token, as Hugging Face does: the model has never
// seen them, and the only stand-in is a control token.
func (t *Tokenizer) spellable(word string) string {
	var kept strings.Builder
	from := 0
	for i := range len(word) {
		if t.bytes[word[i]] == none {
			kept.WriteString(word[from:i])
			from = i + 1
		}
	}
	if from == 0 {
		return word
	}
	return kept.String() + word[from:]
}
