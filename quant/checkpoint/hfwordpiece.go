package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

// describeWordPiece adds BERT's tokenizer to meta, in llama.cpp's form. With lower, text is lowercased whatever it says.
func describeWordPiece(meta Meta, dir string, rows int, lower bool) error {
	t, err := readTokenizer(dir, "WordPiece")
	if err != nil {
		return err
	}
	if err := cmp.Or(t.checkWordPiece(), t.describePieces(meta, rows)); err != nil {
		return fmt.Errorf("tokenizer.json: %w", err)
	}
	lowercase := cmp.Or(t.Normalizer[0].Lowercase, new(true))
	meta["tokenizer.ggml.normalizer.lowercase"] = lower || *lowercase
	meta["tokenizer.ggml.normalizer.strip_accents"] = *cmp.Or(t.Normalizer[0].StripAccents, lowercase)
	return nil
}

func (t *tokenizerFile) checkWordPiece() error {
	const usual = "BertNormalizer(clean=true, chinese=true) BertPreTokenizer"
	switch {
	case t.pipeline() != usual || len(t.Normalizer) != 1:
		return fmt.Errorf("the normalizer and pre-tokenizer %.500q are not supported with WordPiece, only %q", t.pipeline(), usual)
	case t.Model.Prefix != "##" || t.Model.LongestWord != 100:
		return errors.New("WordPiece is supported only with the prefix ## and words of up to 100 characters")
	}
	return nil
}

// describePieces marks the pieces that start a word, as GGUF does, rather than those that go on with one.
func (t *tokenizerFile) describePieces(meta Meta, rows int) error {
	tokens, types, err := t.vocabulary(rows)
	if err != nil {
		return err
	}
	for role, text := range map[string]string{"unknown": t.Model.Unknown, "bos": "[CLS]", "seperator": "[SEP]"} { //nolint:misspell // as GGUF has it
		id, ok := t.Model.Vocab[text]
		if !ok {
			return fmt.Errorf("the vocabulary lacks %.100q", text)
		}
		types[id], meta["tokenizer.ggml."+role+"_token_id"] = tokenControl, uint32(id)
	}
	for id, text := range tokens {
		if rest, continues := strings.CutPrefix(text, "##"); continues {
			tokens[id] = rest
		} else if types[id] == tokenNormal {
			tokens[id] = "▁" + text
		}
	}
	meta["tokenizer.ggml.model"], meta["tokenizer.ggml.tokens"], meta["tokenizer.ggml.token_type"] = "bert", tokens, types
	return nil
}
