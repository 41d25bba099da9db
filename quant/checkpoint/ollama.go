package checkpoint

import (
	"reflect"
	"slices"
)

// ollamaKeys are written by Ollama's converter for Gemma 3, and by no other.
var ollamaKeys = []string{"gemma3.rope.global.freq_base", "gemma3.mm.tokens_per_image", "tokenizer.ggml.add_padding_token"}

// mendOllamaGemma3 supplies the metadata that Ollama's files leave to its own code.
func (c *Checkpoint) mendOllamaGemma3() {
	m := c.Meta
	if name, _ := m.String(keyArchitecture); name != "gemma3" || !slices.ContainsFunc(ollamaKeys, func(key string) bool { return m[key] != nil }) {
		return
	}
	m.supply("gemma3.rope.freq_base", m["gemma3.rope.global.freq_base"], float32(1e6))
	m.supply("gemma3.rope.freq_base_swa", m["gemma3.rope.local.freq_base"])
	m.supply("gemma3.attention.layer_norm_rms_epsilon", float32(1e-6))
	switch layers, _ := m.Int("gemma3.block_count"); layers {
	case 26: // the 1B model has no cap, whatever the file says
		delete(m, "gemma3.final_logit_softcapping")
	case 34, 48, 62: // the larger ones stretch their positions
		m.supply("gemma3.rope.scaling.factor", float32(8))
	}
	if embedding := c.Tensor(Embedding); embedding != nil {
		m.cutVocabulary(embedding.Rows())
	}
}

// supply gives a key that is missing the first of the values that is not nil.
func (m Meta) supply(key string, values ...any) {
	for _, value := range values {
		if m[key] == nil && value != nil {
			m[key] = value
		}
	}
}

// cutVocabulary drops the tokens that have no embedding, such as the one for images.
func (m Meta) cutVocabulary(rows int) {
	for _, key := range []string{"tokenizer.ggml.tokens", "tokenizer.ggml.scores", "tokenizer.ggml.token_type"} {
		if v := reflect.ValueOf(m[key]); v.Kind() == reflect.Slice && v.Len() > rows {
			m[key] = v.Slice(0, rows).Interface()
		}
	}
}
