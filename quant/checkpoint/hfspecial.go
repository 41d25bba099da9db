package checkpoint

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"
)

// tokenizerConfig is tokenizer_config.json, with what the files beside it add.
type tokenizerConfig struct {
	BOS      tokenText            `json:"bos_token"`
	EOS      tokenText            `json:"eos_token"`
	AddBOS   *bool                `json:"add_bos_token"`
	Added    map[int32]addedToken `json:"added_tokens_decoder"`
	Template chatTemplate         `json:"chat_template"`

	generation tokenIDs
}

// tokenIDs is the part that config.json and generation_config.json have in common.
type tokenIDs struct {
	BOS idList `json:"bos_token_id"`
	EOS idList `json:"eos_token_id"`
}

// idList is written as one id or as a list.
type idList []int32

func (l *idList) UnmarshalJSON(data []byte) error {
	if data[0] != '[' && string(data) != "null" {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return json.Unmarshal(data, (*[]int32)(l))
}

// tokenText is written as a string or as an added token.
type tokenText string

func (t *tokenText) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return json.Unmarshal(data, (*string)(t))
	}
	var token addedToken
	err := json.Unmarshal(data, &token)
	*t = tokenText(token.Content)
	return err
}

// chatTemplate is written as a string or as a list of named templates, of which the default counts.
type chatTemplate string

func (c *chatTemplate) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, (*string)(c))
	}
	var list []struct{ Name, Template string }
	err := json.Unmarshal(data, &list)
	for _, named := range list {
		if named.Name == "default" {
			*c = chatTemplate(named.Template)
		}
	}
	return err
}

func readTokenizerConfig(dir string) (*tokenizerConfig, error) {
	c := &tokenizerConfig{}
	template, templateErr := readText(dir, "chat_template.jinja")
	err := cmp.Or(
		optional(readJSON(dir, "tokenizer_config.json", c)),
		optional(readJSON(dir, "chat_template.json", c)),
		optional(readJSON(dir, "generation_config.json", &c.generation)),
		optional(templateErr),
	)
	if templateErr == nil {
		c.Template = chatTemplate(strings.ReplaceAll(string(template), "\r\n", "\n"))
	}
	return c, err
}

func (c *tokenizerConfig) addedTokens() []addedToken {
	var tokens []addedToken
	for id, token := range c.Added {
		token.ID = id
		tokens = append(tokens, token)
	}
	return tokens
}

// describe adds the special ids and the chat template to meta, which has the vocabulary already.
func (c *tokenizerConfig) describe(meta Meta, t *tokenizerFile, model tokenIDs) error {
	tokens, _ := meta.Strings("tokenizer.ggml.tokens")
	starts := knownIDs(tokens, cmp.Or(t.leadingToken(), string(c.BOS)), model.BOS, c.generation.BOS)
	ends := knownIDs(tokens, string(c.EOS), c.generation.EOS, model.EOS)
	if len(ends) == 0 {
		return errors.New("no token ends generation: set eos_token_id in config.json")
	}
	// Generation ends at any of these, whatever its role.
	for i, role := range []string{"eos", "eot", "eom"}[:min(len(ends), 3)] {
		meta["tokenizer.ggml."+role+"_token_id"] = uint32(ends[i])
	}
	if len(ends) > 3 {
		meta["tokenizer.ggml.eos_token_ids"] = ends
	}
	if len(starts) > 0 {
		meta["tokenizer.ggml.bos_token_id"] = uint32(starts[0])
	}
	meta["tokenizer.ggml.add_bos_token"] = len(starts) > 0 && *cmp.Or(c.AddBOS, new(t.leadingToken() != ""))
	if c.Template != "" {
		meta["tokenizer.chat_template"] = string(c.Template)
	}
	return nil
}

// knownIDs returns the id of text, then those of the lists, without repeats or ids outside the vocabulary.
func knownIDs(tokens []string, text string, lists ...idList) []int32 {
	var ids []int32
	seen := map[int32]bool{}
	for _, id := range slices.Insert(slices.Concat(lists...), 0, int32(slices.Index(tokens, text))) {
		if id >= 0 && int(id) < len(tokens) && !seen[id] {
			ids, seen[id] = append(ids, id), true
		}
	}
	return ids
}
