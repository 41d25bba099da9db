package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
)

// GGUF's token types.
const (
	tokenNormal = iota + 1
	tokenUnknown
	tokenControl
	tokenUserDefined
	tokenUnused
	tokenByte
)

// tokenizerFile is tokenizer.json.
type tokenizerFile struct {
	Added         []addedToken `json:"added_tokens"`
	Normalizer    stage        `json:"normalizer"`
	PreTokenizer  stage        `json:"pre_tokenizer"`
	PostProcessor stage        `json:"post_processor"`
	Model         struct {
		Type         string           `json:"type"`
		Vocab        map[string]int32 `json:"vocab"`
		Merges       []merge          `json:"merges"`
		Unknown      string           `json:"unk_token"`
		ByteFallback bool             `json:"byte_fallback"`
		IgnoreMerges bool             `json:"ignore_merges"`
		Prefix       string           `json:"continuing_subword_prefix"`
		Suffix       string           `json:"end_of_word_suffix"`
		LongestWord  int              `json:"max_input_chars_per_word"`
	} `json:"model"`
}

type addedToken struct {
	ID      int32  `json:"id"`
	Content string `json:"content"`
	Special bool   `json:"special"`
}

// merge is two tokens with a space between. Newer files write it as a pair.
type merge string

func (m *merge) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, (*string)(m))
	}
	var pair [2]string
	err := json.Unmarshal(data, &pair)
	*m = merge(pair[0] + " " + pair[1])
	return err
}

// describeTokenizer adds a folder's tokenizer to meta, with its vocabulary padded to the embedding's rows.
func describeTokenizer(meta Meta, dir string, ids tokenIDs, rows int) error {
	t, err := readTokenizer(dir, "BPE")
	if err != nil {
		return err
	}
	config, err := readTokenizerConfig(dir)
	if err != nil {
		return err
	}
	// Gemma 3's models for text have no row for the marker of an image, which their tokenizer lists.
	t.Added = slices.DeleteFunc(append(config.addedTokens(), t.Added...), func(a addedToken) bool { return a.Special && int(a.ID) >= rows })
	if err := t.describe(meta, rows); err != nil {
		return fmt.Errorf("tokenizer.json: %w", err)
	}
	return config.describe(meta, t, ids)
}

func readTokenizer(dir, model string) (*tokenizerFile, error) {
	t := &tokenizerFile{}
	err := readJSON(dir, "tokenizer.json", t)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, errors.New("the folder has no tokenizer.json: save the tokenizer with a current version of transformers")
	case t.Model.Type != model && t.Model.Type != "": // before err: other models have other fields
		return nil, fmt.Errorf("tokenizer.json: the %.100q model is not supported, only %s", t.Model.Type, model)
	case model == "BPE" && t.Model.Prefix+t.Model.Suffix != "":
		return nil, errors.New("tokenizer.json: BPE with a subword prefix or suffix is not supported")
	case len(t.Model.Merges) > maxArrayLength:
		return nil, fmt.Errorf("tokenizer.json has %d merges, and the limit is %d", len(t.Model.Merges), maxArrayLength)
	}
	return t, err
}

func (t *tokenizerFile) describe(meta Meta, rows int) error {
	tokens, types, err := t.vocabulary(rows)
	if err != nil {
		return err
	}
	meta["tokenizer.ggml.tokens"], meta["tokenizer.ggml.token_type"] = tokens, types
	if t.Model.ByteFallback {
		return t.describeSentencePiece(meta, tokens, types)
	}
	meta["tokenizer.ggml.model"], meta["tokenizer.ggml.merges"] = "gpt2", t.merges()
	meta["tokenizer.ggml.ignore_merges"] = t.Model.IgnoreMerges
	meta["tokenizer.ggml.pre"], err = t.preTokenizerName()
	return err
}

func (t *tokenizerFile) merges() []string {
	merges := make([]string, len(t.Model.Merges))
	for i, m := range t.Model.Merges {
		merges[i] = string(m)
	}
	return merges
}

// vocabulary returns the text and type of each id below rows.
func (t *tokenizerFile) vocabulary(rows int) ([]string, []int32, error) {
	if err := t.checkIDs(rows); err != nil {
		return nil, nil, err
	}
	tokens, types := make([]string, rows), make([]int32, rows)
	for text, id := range t.Model.Vocab {
		if types[id] != 0 {
			return nil, nil, fmt.Errorf("two tokens have id %d", id)
		}
		tokens[id], types[id] = text, tokenNormal
	}
	for _, added := range t.Added {
		tokens[added.ID], types[added.ID] = added.Content, added.tokenType()
	}
	for id := range tokens {
		if types[id] == 0 {
			tokens[id], types[id] = fmt.Sprintf("[PAD%d]", id), tokenUnused
		}
	}
	return tokens, types, nil
}

func (t *tokenizerFile) checkIDs(rows int) error {
	if rows > maxArrayLength {
		return fmt.Errorf("the vocabulary has %d tokens, and the limit is %d", rows, maxArrayLength)
	}
	if len(t.Model.Vocab) == 0 {
		return errors.New("the vocabulary is empty")
	}
	ids := slices.Collect(maps.Values(t.Model.Vocab))
	for _, added := range t.Added {
		ids = append(ids, added.ID)
	}
	if low, high := slices.Min(ids), slices.Max(ids); low < 0 || int(high) >= rows {
		return fmt.Errorf("ids run from %d to %d, and the model has %d tokens: the tokenizer belongs to another model", low, high, rows)
	}
	return nil
}

// tokenType treats <|markers|> as control tokens even where they are not flagged, so a user cannot type one.
func (a addedToken) tokenType() int32 {
	if a.Special || strings.HasPrefix(a.Content, "<|") && strings.HasSuffix(a.Content, "|>") {
		return tokenControl
	}
	return tokenUserDefined
}

func (t *tokenizerFile) describeSentencePiece(meta Meta, tokens []string, types []int32) (err error) {
	for b := range 256 {
		if id, ok := t.Model.Vocab[fmt.Sprintf("<0x%02X>", b)]; ok {
			types[id] = tokenByte
		}
	}
	if id, ok := t.Model.Vocab[t.Model.Unknown]; ok {
		types[id], meta["tokenizer.ggml.unknown_token_id"] = tokenUnknown, uint32(id)
	}
	for id := range tokens {
		if types[id] == tokenUserDefined { // GGUF matches these against the text before spaces are escaped
			tokens[id] = strings.ReplaceAll(tokens[id], "▁", " ")
		}
	}
	if t.pipeline() == gemmaSteps { // scores cannot give the order in which its runs of white space merge
		meta["tokenizer.ggml.model"], meta["tokenizer.ggml.merges"] = "gemma4", t.merges()
		return nil
	}
	meta["tokenizer.ggml.model"], meta["tokenizer.ggml.pre"] = "llama", "default"
	meta["tokenizer.ggml.scores"] = t.scores(len(tokens))
	meta["tokenizer.ggml.add_space_prefix"], err = t.addsSpacePrefix()
	return err
}

// scores turns the order of merges into SentencePiece's scores: the earlier a token is formed, the higher.
func (t *tokenizerFile) scores(size int) []float32 {
	scores := slices.Repeat([]float32{-float32(len(t.Model.Merges))}, size)
	for rank, m := range slices.Backward(t.Model.Merges) {
		if id, ok := t.Model.Vocab[strings.Replace(string(m), " ", "", 1)]; ok {
			scores[id] = float32(-rank)
		}
	}
	return scores
}
