package modeltest

import (
	"slices"
	"strings"

	"github.com/pipit/pipit/quant/checkpoint"
)

// Chat is a chat template and the markers that it needs beyond ChatML's.
type Chat struct {
	Template             string
	Control, UserDefined []string
}

// familyMarkers are the markers of each family, by a text that its templates spell.
var familyMarkers = map[string][]string{
	"<|start_header_id|>":   {"<|start_header_id|>", "<|end_header_id|>", "<|python_tag|>", "<|eot_id|>"},
	"<tool_call>":           {"<tool_call>", "</tool_call>"},
	"</think>":              {"<think>", "</think>"},
	"<|tool_call>":          {"<|tool_call>", "<tool_call|>", `<|"|>`, "<|channel>", "<channel|>", "<|tool_response>", "<turn|>"},
	"<start_function_call>": {"<start_function_call>", "<end_function_call>", "<escape>", "<start_function_response>"},
	"List of tools:":        {"<|tool_call_start|>", "<|tool_call_end|>"},
	"<|/tool|>":             {"<|tool|>", "<|/tool|>", "<|tool_call|>", "<|/tool_call|>", "<|end|>"},
}

// Markers returns those that the vocabulary of a model with this template has for tools and thinking.
func Markers(template string) (all []string) {
	for sign, markers := range familyMarkers {
		if strings.Contains(template, sign) {
			all = append(all, markers...)
		}
	}
	slices.Sort(all)
	return all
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
