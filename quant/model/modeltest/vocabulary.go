package modeltest

import (
	"slices"
	"strings"

	"github.com/pipit/pipit/quant/checkpoint"
)

const chatML = `{% for m in messages %}{{ '<|im_start|>' + m['role'] + '\n' + m['content'] + '<|im_end|>\n' }}{% endfor %}` +
	`{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}`

// vocabulary returns size tokens: the 256 bytes in order, then merged pairs, then three control tokens.
func vocabulary(size int) checkpoint.Meta {
	const normal, control = 1, 3
	controls := []string{"<|endoftext|>", "<|im_start|>", "<|im_end|>"}
	tokens, merges := byteTokens(), pairs(size-256-len(controls))
	for _, merge := range merges {
		tokens = append(tokens, strings.ReplaceAll(merge, " ", ""))
	}
	return checkpoint.Meta{
		"tokenizer.ggml.model":         "gpt2",
		"tokenizer.ggml.pre":           "gpt-2",
		"tokenizer.ggml.tokens":        slices.Concat(tokens, controls),
		"tokenizer.ggml.token_type":    append(slices.Repeat([]int32{normal}, len(tokens)), control, control, control),
		"tokenizer.ggml.merges":        merges,
		"tokenizer.ggml.bos_token_id":  uint32(size - 3),
		"tokenizer.ggml.eos_token_id":  uint32(size - 1),
		"tokenizer.ggml.add_bos_token": false,
		"tokenizer.chat_template":      chatML,
	}
}

// byteTokens spells each byte as GPT-2 does: the invisible ones take the code points from 256 up.
func byteTokens() []string {
	var tokens []string
	substitute := rune(256)
	for r := range rune(256) {
		if r <= ' ' || r >= 0x7f && r <= 0xa0 || r == 0xad {
			r, substitute = substitute, substitute+1
		}
		tokens = append(tokens, string(r))
	}
	return tokens
}

// pairs returns n merges that spell ever longer words of common letters, with and without a leading space.
func pairs(n int) []string {
	const letters = "etaoinsr"
	words := strings.Split("Ġ"+letters, "")
	merges := make([]string, n)
	for i := range merges {
		word, letter := words[i/len(letters)], string(letters[i%len(letters)])
		merges[i], words = word+" "+letter, append(words, word+letter)
	}
	return merges
}
