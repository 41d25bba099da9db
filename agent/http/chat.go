package http

import (
	"cmp"
	"encoding/json"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/pipit/pipit/agent/job"
)

func chat(x *exchange) error {
	f, err := x.form()
	if err != nil {
		return err
	}
	g, err := readChat(f)
	if err != nil {
		return err
	}
	return x.generate(g, &chatStyle{})
}

func readChat(f *form) (generation, error) {
	s := settings{"max_tokens": job.Encode(math.MaxInt32)} // what the context leaves
	if s.copy(f, "messages", "[]"); s["messages"] == nil {
		f.reject(invalid("messages", `the request needs "messages", a list of one or more`))
	}
	s.copy(f, "tools", "[]")
	s.copy(f, "tool_choice", `"auto"`)
	s.copy(f, "parallel_tool_calls")
	s.copy(f, "image_tiles")
	s.thinking(f)
	s.chatLogprobs(f)
	f.only("modalities", `["text"]`)
	f.only("verbosity", `"medium"`)
	f.only("functions", "[]")
	f.only("function_call", `"none"`, `"auto"`)
	f.only("audio")
	f.only("web_search_options")
	return s.generate(f, "chatcmpl")
}

// thinking takes the last of three switches that is given.
func (s settings) thinking(f *form) {
	if effort := f.oneOf("reasoning_effort", "none", "minimal", "low", "medium", "high", "xhigh", "max"); effort != "" {
		s["think"] = job.Encode(effort != "none" && effort != "minimal")
	}
	var variables map[string]json.RawMessage
	f.get("chat_template_kwargs", "an object", &variables)
	for name, value := range variables {
		if name != "enable_thinking" {
			f.reject(unsupported("chat_template_kwargs", `it takes only "enable_thinking"`))
		}
		s.set("think", value)
	}
	s.copy(f, "think")
}

func (s settings) chatLogprobs(f *form) {
	wanted, top := f.flag("logprobs"), f.raw("top_logprobs")
	if wanted {
		s["logprobs"] = job.Encode(true)
		s.set("logprobs", top)
	} else if top != nil && !isAny(top, "0") {
		f.reject(invalid("top_logprobs", `"top_logprobs" needs "logprobs": true`))
	}
}

type chatChoice struct {
	Index        int           `json:"index"`
	Message      *chatMessage  `json:"message,omitempty"`
	Delta        *chatDelta    `json:"delta,omitempty"`
	Logprobs     *chatLogprobs `json:"logprobs"`
	FinishReason *string       `json:"finish_reason"`
}

type chatMessage struct {
	Role      string         `json:"role"`
	Content   *string        `json:"content"`
	Reasoning string         `json:"reasoning_content,omitempty"`
	ToolCalls []job.ToolCall `json:"tool_calls,omitempty"`
	Refusal   *string        `json:"refusal"`
}

type chatDelta struct {
	Role      string         `json:"role,omitempty"`
	Content   *string        `json:"content,omitempty"`
	Reasoning string         `json:"reasoning_content,omitempty"`
	ToolCalls []numberedCall `json:"tool_calls,omitempty"`
}

type numberedCall struct {
	Index int `json:"index"`
	job.ToolCall
}

type chatStyle struct{ opened bool }

func (*chatStyle) objects() (whole, chunk string) { return "chat.completion", "chat.completion.chunk" }

func (*chatStyle) whole(a *job.Answer) any {
	m := &chatMessage{Role: "assistant", Reasoning: a.Thinking, ToolCalls: a.ToolCalls}
	if a.Text != "" || len(a.ToolCalls) == 0 {
		m.Content = &a.Text
	}
	return chatChoice{Message: m, Logprobs: newChatLogprobs(a.Logprobs), FinishReason: finishReason(a)}
}

// opening returns the choice that names the role, the first time.
func (c *chatStyle) opening() []any {
	if c.opened {
		return nil
	}
	c.opened = true
	return []any{chatChoice{Delta: &chatDelta{Role: "assistant", Content: new("")}}}
}

func (c *chatStyle) step(e job.Event) []any {
	delta := chatDelta{Content: &e.Text}
	if e.Kind == job.Thought {
		delta = chatDelta{Reasoning: e.Text}
	}
	return append(c.opening(), chatChoice{Delta: &delta})
}

func (c *chatStyle) closing(a *job.Answer) []any {
	choices := c.opening()
	for i, call := range a.ToolCalls {
		choices = append(choices, chatChoice{Delta: &chatDelta{ToolCalls: []numberedCall{{i, call}}}})
	}
	return append(choices, chatChoice{Delta: &chatDelta{}, Logprobs: newChatLogprobs(a.Logprobs), FinishReason: finishReason(a)})
}

func finishReason(a *job.Answer) *string { return new(cmp.Or(a.FinishReason, "stop")) }

type chatLogprobs struct {
	Content []chosenToken `json:"content"`
	Refusal []chosenToken `json:"refusal"`
}

type chosenToken struct {
	token
	Top []token `json:"top_logprobs"`
}

type token struct {
	Token   string  `json:"token"`
	Logprob float64 `json:"logprob"`
	Bytes   []int16 `json:"bytes"` // bytes would be encoded as base64
}

func newChatLogprobs(tokens []job.TokenLogprob) *chatLogprobs {
	if len(tokens) == 0 {
		return nil
	}
	content := make([]chosenToken, len(tokens))
	for i, t := range tokens {
		content[i] = chosenToken{newToken(t), make([]token, len(t.Top))}
		for k, other := range t.Top {
			content[i].Top[k] = newToken(other)
		}
	}
	return &chatLogprobs{Content: content}
}

// newToken gives no bytes for a part of a character, since a result does not have them.
func newToken(t job.TokenLogprob) token {
	out := token{Token: t.Token, Logprob: t.Logprob}
	if !strings.ContainsRune(t.Token, utf8.RuneError) {
		out.Bytes = make([]int16, len(t.Token))
		for i := range out.Bytes {
			out.Bytes[i] = int16(t.Token[i])
		}
	}
	return out
}
