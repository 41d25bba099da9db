package modeltest

import (
	"slices"

	"github.com/pipit/pipit/quant/checkpoint"
)

// Chat is a chat template and the markers that it needs beyond ChatML's.
type Chat struct {
	Template             string
	Control, UserDefined []string
}

// Apply gives a model from New the template, and the markers in place of its last merged tokens.
func (chat Chat) Apply(c *checkpoint.Checkpoint) {
	const control, userDefined = 3, 4
	tokens, types := c.Meta["tokenizer.ggml.tokens"].([]string), c.Meta["tokenizer.ggml.token_type"].([]int32)
	merges := c.Meta["tokenizer.ggml.merges"].([]string)
	for i, marker := range slices.Concat(chat.Control, chat.UserDefined) {
		merges = merges[:len(merges)-1]
		id := 256 + len(merges)
		if tokens[id], types[id] = marker, userDefined; i < len(chat.Control) {
			types[id] = control
		}
	}
	c.Meta["tokenizer.ggml.merges"], c.Meta["tokenizer.chat_template"] = merges, chat.Template
}
