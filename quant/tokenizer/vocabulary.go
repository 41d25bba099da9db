package tokenizer

import (
	"fmt"

	"github.com/pipit/pipit/quant/checkpoint"
)

const (
	keyTokens = "tokenizer.ggml.tokens"
	keyTypes  = "tokenizer.ggml.token_type"
	keyMerges = "tokenizer.ggml.merges"
	keyScores = "tokenizer.ggml.scores"
)

// Limits on a vocabulary, far above any published one.
const (
	maxTokens     = 1 << 22
	maxTokenBytes = 1 << 12
	maxTotalBytes = 1 << 28
)

// A kind is a GGUF token type.
type kind uint8

const (
	kindNormal kind = iota + 1
	kindUnknown
	kindControl
	kindUserDefined
	kindUnused
	kindByte
	kindPhrase // not GGUF's: see phrases.go
)

func (k kind) ordinary() bool { return k == kindNormal }
func (k kind) marker() bool   { return k == kindUnknown || k == kindControl || k == kindUserDefined }
func (k kind) printed() bool {
	return k == kindNormal || k == kindUserDefined || k == kindByte || k == kindPhrase
}
func (k kind) phrase() bool { return k == kindPhrase }

// A vocabulary holds every token's bytes, with the file's escapes undone.
type vocabulary struct {
	text    []byte
	offsets []uint32 // token id is text[offsets[id]:offsets[id+1]]
	kinds   []kind
}

// Size returns the number of tokens.
func (v *vocabulary) Size() int { return len(v.kinds) }

func (v *vocabulary) has(id int32) bool { return id >= 0 && int(id) < len(v.kinds) }

func (v *vocabulary) spelling(id int32) []byte {
	end := v.offsets[id+1]
	return v.text[v.offsets[id]:end:end]
}

func (t *Tokenizer) readVocabulary(meta checkpoint.Meta) error {
	tokens, _ := meta.Strings(keyTokens)
	total := totalLength(tokens)
	if len(tokens) == 0 || len(tokens) > maxTokens || total > maxTotalBytes {
		return fmt.Errorf("%s holds %d tokens in %d bytes; it needs 1 to %d, in at most %d", keyTokens, len(tokens), total, maxTokens, maxTotalBytes)
	}
	if err := t.readKinds(meta, len(tokens)); err != nil {
		return err
	}
	t.findPhrases(tokens)
	t.text = make([]byte, 0, total) // undoing escapes never lengthens a token
	t.offsets = make([]uint32, len(tokens)+1)
	for id, token := range tokens {
		if err := t.addToken(token, t.kinds[id]); err != nil {
			return fmt.Errorf("token %d (%.64q) %w", id, token, err)
		}
		t.offsets[id+1] = uint32(len(t.text))
	}
	return nil
}

func (v *vocabulary) readKinds(meta checkpoint.Meta, size int) error {
	types, stated := meta.Ints(keyTypes)
	if stated && len(types) != size {
		return fmt.Errorf("%s has %d entries for %d tokens", keyTypes, len(types), size)
	}
	v.kinds = make([]kind, size)
	for id := range v.kinds {
		v.kinds[id] = kindNormal
	}
	for id, k := range types {
		if k < int32(kindNormal) || k > int32(kindByte) {
			return fmt.Errorf("token %d has the unknown type %d", id, k)
		}
		v.kinds[id] = kind(k)
	}
	return nil
}

func (t *Tokenizer) addToken(token string, k kind) (err error) {
	switch {
	case len(token) > maxTokenBytes:
		err = fmt.Errorf("is longer than %d bytes", maxTokenBytes)
	case k == kindByte:
		t.text, err = appendHexByte(t.text, token)
	case k != kindNormal && (!k.phrase() || !t.sentencePiece):
		t.text = append(t.text, token...)
	case t.wordPiece != nil:
		t.text = appendWordPiece(t.text, token)
	case t.sentencePiece:
		t.text = appendSentencePiece(t.text, token)
	default:
		t.text = appendByteLevel(t.text, token)
	}
	return err
}

func totalLength(texts []string) (n int64) {
	for _, text := range texts {
		n += int64(len(text))
	}
	return n
}
