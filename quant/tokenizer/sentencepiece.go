package tokenizer

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/pipit/pipit/quant/checkpoint"
)

// spaceMark is how SentencePiece writes a space, in tokens and in text alike.
const spaceMark = "\u2581"

func appendSentencePiece(dst []byte, token string) []byte {
	for {
		before, after, found := strings.Cut(token, spaceMark)
		dst = append(dst, before...)
		if !found {
			return dst
		}
		dst, token = append(dst, ' '), after
	}
}

func plainSpaces(text string, prefix bool) string {
	if prefix {
		text = " " + text
	}
	return strings.ReplaceAll(text, spaceMark, " ")
}

// appendHexByte appends the byte that a token such as <0x0A> names.
func appendHexByte(dst []byte, token string) ([]byte, error) {
	digits, opened := strings.CutPrefix(token, "<0x")
	digits, closed := strings.CutSuffix(digits, ">")
	b, err := strconv.ParseUint(digits, 16, 8)
	if !opened || !closed || err != nil {
		return dst, errors.New("is typed as a byte but is not of the form <0x0A>")
	}
	return append(dst, byte(b)), nil
}

func (t *Tokenizer) readScores(meta checkpoint.Meta) error {
	scores, _ := meta.Floats(keyScores)
	if len(scores) != t.Size() {
		return fmt.Errorf("%s has %d entries for %d tokens", keyScores, len(scores), t.Size())
	}
	t.scores = make([]uint32, len(scores))
	for id, score := range scores {
		if math.IsNaN(float64(score)) {
			return fmt.Errorf("token %d has a score that is not a number", id)
		}
		t.scores[id] = scoreRank(score)
	}
	return nil
}

// scoreRank maps higher scores to lower ranks, and equal ones to equal ranks.
func scoreRank(score float32) uint32 {
	const sign = 1 << 31
	magnitude := math.Float32bits(score) &^ sign
	if score < 0 {
		return sign + magnitude
	}
	return sign - magnitude
}

func (t *Tokenizer) findByteTokens() {
	for b := range t.bytes {
		t.bytes[b] = none
	}
	for id, k := range t.kinds {
		if k == kindByte {
			t.bytes[t.spelling(int32(id))[0]] = int32(id)
		}
	}
}

// sentenceSplitter cuts before each space that no token could join to the byte before it.
// SentencePiece itself merges over the whole text; cutting only makes it faster.
func (t *Tokenizer) sentenceSplitter() func(string) int {
	var joins [256]bool
	for id, k := range t.kinds {
		for i, token := 1, t.spelling(int32(id)); k.ordinary() && i < len(token); i++ {
			if token[i] == ' ' {
				joins[token[i-1]] = true
			}
		}
	}
	return func(text string) int {
		n := 1
		for n < len(text) && (text[n] != ' ' || joins[text[n-1]]) {
			n++
		}
		return n
	}
}

// appendFallback spells a character that has no token in byte tokens, or else as unknown.
func (t *Tokenizer) appendFallback(ids []int32, text string) []int32 {
	start := len(ids)
	for i := range len(text) {
		id := t.bytes[text[i]]
		if id == none {
			return t.appendUnknown(ids[:start])
		}
		ids = append(ids, id)
	}
	return ids
}

// appendUnknown gives one token to a run of unknown characters.
func (t *Tokenizer) appendUnknown(ids []int32) []int32 {
	if t.unknown == none || len(ids) > 0 && ids[len(ids)-1] == t.unknown {
		return ids
	}
	return append(ids, t.unknown)
}
