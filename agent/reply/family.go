// Package reply shapes what a model writes. It turns a job's constraint, tools and thinking into
// one grammar, in the syntax of the model's family, and takes the generated text apart again.
package reply

import (
	"slices"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/prompt"
	"github.com/pipit/pipit/quant/constrain"
	"github.com/pipit/pipit/quant/tokenizer"
)

// A family is a way to write tool calls: open, pad, body, pad, close.
type family struct {
	signs       []string // a chat template of the family spells them all
	open, close string   // markers, if any
	pad         string
	bare        bool   // open may be left out
	between     string // two calls; empty if a turn holds only one
	body        body
}

// A body is the syntax of a function's name and arguments.
type body interface {
	// heads returns the ways in which a call of the function starts, the usual one first.
	heads(name string) []string
	// tail matches what follows a head.
	tail(parameters []byte, budget constrain.Budget) (constrain.Expr, error)
	// read takes a call that matched off the start of text.
	read(text string) (call job.Call, rest string, err error)
}

// families are tried in order.
var families = []*family{
	{ // Qwen2.5, Qwen3 and Hermes
		signs: []string{"<tool_call>", `"arguments"`, "tool_calls"},
		open:  "<tool_call>", close: "</tool_call>", pad: "\n", between: "\n", body: jsonBody{"arguments"},
	},
	{ // Llama 3.1 to 3.3, whose templates refuse a turn with two calls
		signs: []string{"<|start_header_id|>", `"parameters"`, "tool_calls"},
		open:  "<|python_tag|>", bare: true, body: jsonBody{"parameters"},
	},
	plain,
}

// plain is for all other models. Their templates are not given the tools; see plain.go.
var (
	plain     = &family{bare: true, between: "\n", body: plainBody}
	plainBody = jsonBody{"arguments"}
)

// The markers around a model's thinking.
const (
	openThought  = "<think>"
	closeThought = "</think>"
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

func (m Model) thinks() bool {
	_, marker := m.Tokenizer.Marker(closeThought)
	return marker || m.Prompts.Spells(closeThought)
}

// marker matches the token with that spelling, or else the spelling.
func (m Model) marker(spelling string) constrain.Expr {
	if id, ok := m.Tokenizer.Marker(spelling); ok {
		return constrain.Token(id)
	}
	return constrain.Literal(spelling)
}

// Conversation returns what the chat template is given for a job with these messages.
func (m Model) Conversation(r job.Request, messages []job.Message) prompt.Conversation {
	c := prompt.Conversation{Messages: messages, Tools: r.Tools, Think: r.Think}
	if len(r.Callable()) == 0 {
		c.Tools = nil // or the model would write calls as text
	}
	if m.family() == plain {
		c.Messages, c.Tools = instructed(retold(messages), c.Tools), nil
	}
	return c
}
