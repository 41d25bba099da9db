// Package tokenizer turns text into token ids and back, with the vocabulary in a checkpoint's
// metadata. It reads byte-level BPE, SentencePiece BPE and WordPiece vocabularies.
//
// A marker is a control or user-defined token, such as <|im_end|> or <tool_call>. Encode never
// yields one, whatever the text spells. User-defined words and white space are no markers.
package tokenizer

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"unicode"

	"github.com/pipit/pipit/quant/checkpoint"
)

// Tokenizer is one model's vocabulary. It is safe for concurrent use, and shares no memory
// with the metadata that it was built from.
type Tokenizer struct {
	family
	vocabulary
	roles
	words   index // the ordinary tokens
	markers markers
	phrases markers
	merges  merges          // unless scored
	scores  []uint32        // if scored: each token's rank as a merge
	bytes   [256]int32      // the token for each byte, or none
	gaps    bool            // a byte-level vocabulary lacks some bytes
	whole   []atomic.Uint32 // a bit for each token whose spelling was seen to merge into it
}

// none stands for a token that the vocabulary lacks.
const none = -1

// New builds the tokenizer that meta describes.
func New(meta checkpoint.Meta) (*Tokenizer, error) {
	t := new(Tokenizer)
	for _, read := range []func(checkpoint.Meta) error{t.readFamily, t.readVocabulary, t.readRoles, t.readRules} {
		if err := read(meta); err != nil {
			return nil, fmt.Errorf("tokenizer: %w", err)
		}
	}
	return t, nil
}

// readRules indexes the vocabulary and reads how its tokens merge.
func (t *Tokenizer) readRules(meta checkpoint.Meta) error {
	t.words = newIndex(&t.vocabulary, kind.ordinary)
	t.markers, t.phrases = newMarkers(&t.vocabulary, kind.marker), newMarkers(&t.vocabulary, kind.phrase)
	if t.wordPiece != nil {
		return t.readEnclosure(meta)
	}
	t.whole = make([]atomic.Uint32, (t.Size()+31)/32)
	if t.sentencePiece {
		t.findByteTokens()
		t.split = t.sentenceSplitter()
	} else {
		t.findByteLevelTokens()
	}
	if t.scored {
		return t.readScores(meta)
	}
	return t.readMerges(meta)
}

// Footprint is an upper bound on the bytes that New allocates.
func Footprint(meta checkpoint.Meta) int64 {
	const (
		fixed    = 256 << 10      // the struct, and each table rounded up to whole pages
		perToken = 4 + 1 + 16 + 5 // offset, kind, index slots, merge head or score, whole bit
		perMerge = 8
	)
	tokens, _ := meta.Strings(keyTokens)
	merges, _ := meta.Strings(keyMerges)
	return fixed + totalLength(tokens) + perToken*int64(len(tokens)) + perMerge*int64(len(merges))
}

// Encode returns the ids of text. It adds no BOS and parses no markers.
func (t *Tokenizer) Encode(text string) []int32 {
	return t.Append(make([]int32, 0, len(text)/4+1), text)
}

// EncodeSpecial is Encode, except that each marker spelled in text becomes its token.
func (t *Tokenizer) EncodeSpecial(text string) []int32 {
	ids := make([]int32, 0, len(text)/4+1)
	for {
		before, marker, after, found := t.CutMarker(text)
		ids = t.Append(ids, before)
		if !found {
			return ids
		}
		ids, text = append(ids, marker), after
	}
}

// Append adds the ids of text to ids, parsing no markers. SentencePiece's leading space is
// added at the very start, when ids is empty, and where SpaceAfter says so.
func (t *Tokenizer) Append(ids []int32, text string) []int32 {
	fresh := len(ids) > 0 && t.SpaceAfter(ids[len(ids)-1])
	if fresh && !slices.Contains(keepSpace, t.Spelling(ids[len(ids)-1])) {
		text = strings.TrimLeftFunc(text, unicode.IsSpace)
	}
	if text == "" {
		return ids
	}
	if t.wordPiece != nil {
		return t.appendWords(ids, text)
	}
	if t.nfc {
		text = toNFC(text)
	}
	if t.sentencePiece {
		text = plainSpaces(text, t.spacePrefix && (fresh || len(ids) == 0))
	}
	m := merger{t: t}
	return m.appendText(ids, text)
}

// keepSpace are the markers of Phi-3 that do not swallow the white space after them.
var keepSpace = []string{"<s>", "<|endoftext|>"}

// SpaceAfter reports whether the tokens that follow id start with a space that is no part of the text.
func (t *Tokenizer) SpaceAfter(id int32) bool {
	return t.freshStarts && t.has(id) && t.kinds[id].marker() && id != t.unknown
}

// Piece returns the bytes that id adds to the output, which need not be whole characters. It is
// empty for control tokens and for ids outside the vocabulary. The caller must not modify it.
func (t *Tokenizer) Piece(id int32) []byte {
	if !t.has(id) || !t.kinds[id].printed() {
		return nil
	}
	return t.spelling(id)
}

// Spelling is Piece as a string, except that control tokens give their names.
func (t *Tokenizer) Spelling(id int32) string {
	if !t.has(id) {
		return ""
	}
	return string(t.spelling(id))
}
