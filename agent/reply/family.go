// Package reply shapes what a model writes. It turns a job's constraint, tools and thinking into
// one grammar, in the syntax of the model's family, and takes the generated text apart again.
package reply

import (
	"slices"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/prompt"
	"github.com/pipit/pipit/quant/constrain"
	"github.com/pipit/pipit/quant/constrain/schema"
	"github.com/pipit/pipit/quant/tokenizer"
)

// A family is a way to think and to write tool calls: open, before, body, after, close.
type family struct {
	signs         []string // a chat template of the family spells them all
	open, close   string   // markers, if any
	before, after string
	bare          bool   // the markers may be left out
	between       string // two calls
	single        bool   // a turn holds only one
	listed        bool   // all of a turn's bodies stand in one frame
	body          body
	thought       thought

	system      string // what a conversation with tools needs, if it has no system message
	systemTools bool   // the template takes the tools from that message
	// write gives the body of an earlier call, for templates that show none.
	write func(name, arguments string) string
}

// A body is the syntax of a function's name and arguments.
type body interface {
	// heads returns the ways in which a call of the function starts, the usual one first.
	heads(name string) []string
	// tail matches what follows a head. quote matches the delimiter.
	tail(schema []byte, quote constrain.Expr, budget constrain.Budget) (constrain.Expr, error)
	// delimiter returns the marker around strings, or "".
	delimiter() string
	// read takes a call that matched off the start of text.
	read(text string, tools []job.Tool) (call job.Call, rest string, err error)
}

// A thought is the block that a model thinks in: open, label, the thinking, close, gap.
type thought struct{ open, label, close, gap string }

var thinkTags = thought{open: "<think>", close: "</think>", gap: "\n\n"}

// families are tried in order.
var families = []*family{
	{ // Qwen3.5
		signs: []string{"<tool_call>", "<function=", "<parameter="},
		open:  "<tool_call>", before: "\n", after: "\n", close: "</tool_call>", between: "\n",
		body: notatedBody{"<function=", schema.XML}, thought: thinkTags,
	},
	{ // SmolLM3
		signs: []string{"<tool_call>", "xml_tools"},
		open:  "<tool_call>", before: "\n", after: "\n", close: "</tool_call>", between: "\n",
		body: plainBody, write: plainBody.write, thought: thought{open: "<think>", close: "</think>", gap: "\n"},
	},
	{ // Qwen2.5, Qwen3 and Hermes
		signs: []string{"<tool_call>", `"arguments"`, "tool_calls"},
		open:  "<tool_call>", before: "\n", after: "\n", close: "</tool_call>", between: "\n",
		body: plainBody, thought: thinkTags,
	},
	{ // Llama 3.1 to 3.3, whose templates refuse a turn with two calls
		signs: []string{"<|start_header_id|>", `"parameters"`, "tool_calls"},
		open:  "<|python_tag|>", bare: true, single: true,
		body: jsonBody{"parameters"}, thought: thinkTags,
	},
	{ // Gemma 4
		signs: []string{"<|tool_call>", `<|"|>`},
		open:  "<|tool_call>", close: "<tool_call|>",
		body: notatedBody{"call:", schema.Delimited(`<|"|>`)}, thought: thought{open: "<|channel>", label: "thought\n", close: "<channel|>"},
	},
	{ // FunctionGemma, which was taught to call only after this sentence
		signs: []string{"<start_function_call>"},
		open:  "<start_function_call>", close: "<end_function_call>",
		body: notatedBody{"call:", schema.Delimited("<escape>")}, thought: thinkTags,
		system: "You are a model that can do function calling with the following functions",
	},
	{ // LFM2 and LFM2.5
		signs: []string{"<|im_start|>", "List of tools: "},
		open:  "<|tool_call_start|>", before: "[", after: "]", close: "<|tool_call_end|>", between: ", ", listed: true,
		body: notatedBody{"", schema.Python}, write: writePython, thought: thinkTags,
	},
	{ // Phi-4-mini
		signs: []string{"<|tool|>", "<|/tool|>"},
		open:  "<|tool_call|>", before: "[", after: "]", close: "<|/tool_call|>", between: ", ", listed: true, bare: true,
		body: plainBody, write: plainBody.write, thought: thinkTags,
		system: "You are a helpful assistant with some tools.", systemTools: true,
	},
	plain,
}

// plain is for all other models. Their templates are not given the tools; see plain.go.
var (
	plain     = &family{bare: true, between: "\n", body: plainBody, thought: thinkTags}
	plainBody = jsonBody{"arguments"}
)

// Model is the parts of a loaded model that shape its replies.
type Model struct {
	Tokenizer *tokenizer.Tokenizer
	Prompts   *prompt.Builder
	Grammars  *constrain.Vocabulary
}

func (m Model) family() *family {
	return families[slices.IndexFunc(families, func(f *family) bool {
		return !slices.ContainsFunc(f.signs, func(sign string) bool { return !m.Prompts.Spells(sign) })
	})]
}

func (m Model) thinks(t thought) bool {
	_, marker := m.Tokenizer.Marker(t.close)
	return marker || m.Prompts.Spells(t.close)
}

// marker matches the token with that spelling, or else the spelling.
func (m Model) marker(spelling string) constrain.Expr {
	if id, ok := m.Tokenizer.Marker(spelling); ok {
		return constrain.Token(id)
	}
	return constrain.Literal(spelling)
}
