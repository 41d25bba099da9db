package prompt

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"

	"github.com/pipit/pipit/agent/job"
)

// Conversation is what a chat template is given. It must be valid as a part of a job.
type Conversation struct {
	Messages []job.Message // with their text in Content
	Tools    []job.Tool
	Think    bool // the template's enable_thinking
	Slots    bool // the messages' text has slots, and is otherwise UTF-8
	Lists    bool // the template takes each message's content as a list of texts and images

	SystemTools bool // the template takes the tools' functions from the first message, as JSON text
	// WriteCalls, if set, gives the text that a message's calls add to its content.
	WriteCalls func([]job.ToolCall) []Piece
}

// A Piece is some text of our own, whose markers count as the template's, and then a job's text.
type Piece struct{ Own, Text string }

func (b *Builder) messageList(c Conversation) jinja.Value {
	list := make([]jinja.Value, len(c.Messages))
	for i, m := range c.Messages {
		if list[i] = messageValue(m); c.Lists {
			list[i].AsDict().Set("content", contentList(m.Content))
		} else if c.WriteCalls != nil && len(m.ToolCalls) > 0 {
			list[i].AsDict().Set("content", b.joined(m.Content, c.WriteCalls(m.ToolCalls)))
		}
	}
	if c.SystemTools && len(c.Tools) > 0 {
		list[0].AsDict().Set("tools", textValue(functionsText(c.Tools)))
	}
	return jinja.NewList(list)
}

func (b *Builder) joined(text string, pieces []Piece) jinja.Value {
	marked := []string{escape(text)}
	for _, p := range pieces {
		marked = append(marked, mark(b.tokens, p.Own), escape(p.Text))
	}
	return jinja.NewString(strings.Join(marked, ""))
}

func functionsText(tools []job.Tool) string {
	functions := make([]job.Function, len(tools))
	for i, t := range tools {
		functions[i] = t.Function
	}
	return JSON(job.Encode(functions))
}

// messageValue leaves out empty fields, because templates ask whether a message has them.
func messageValue(m job.Message) jinja.Value {
	v := jinja.NewDict()
	v.AsDict().Set("role", textValue(m.Role))
	v.AsDict().Set("content", textValue(m.Content))
	for _, field := range [][2]string{{"reasoning_content", m.Thinking}, {"tool_call_id", m.ToolCallID}, {"name", m.Name}} {
		if field[1] != "" {
			v.AsDict().Set(field[0], textValue(field[1]))
		}
	}
	if len(m.ToolCalls) > 0 {
		v.AsDict().Set("tool_calls", callList(m.ToolCalls))
	}
	return v
}

// callList gives the arguments as a mapping, as transformers wants them, and not as OpenAI's text.
func callList(calls []job.ToolCall) jinja.Value {
	list := valueOf(job.Encode(calls))
	for i, item := range list.AsList().Items {
		item.AsDict().Data["function"].AsDict().Set("arguments", valueOf(calls[i].Function.Object()))
	}
	return list
}

func toolList(tools []job.Tool) jinja.Value {
	if len(tools) == 0 {
		return jinja.None()
	}
	return valueOf(job.Encode(tools))
}

func textValue(text string) jinja.Value { return jinja.NewString(escape(text)) }

// valueOf is Python's json.loads, for valid JSON. Members keep their order.
func valueOf(text []byte) jinja.Value {
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	return nextValue(d)
}

func nextValue(d *json.Decoder) jinja.Value {
	switch token, _ := d.Token(); token := token.(type) {
	case string:
		return textValue(token)
	case bool:
		return jinja.NewBool(token)
	case json.Number:
		return numberValue(string(token))
	case json.Delim:
		return nextCollection(d, token)
	}
	return jinja.None()
}

func nextCollection(d *json.Decoder, open json.Delim) jinja.Value {
	var items []jinja.Value
	for d.More() {
		items = append(items, nextValue(d))
	}
	if _, _ = d.Token(); open == '[' {
		return jinja.NewList(items)
	}
	v := jinja.NewDict()
	for i := 0; i < len(items); i += 2 {
		v.AsDict().Set(items[i].AsString(), items[i+1])
	}
	return v
}

func numberValue(text string) jinja.Value {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return jinja.NewInt(n)
	}
	x, _ := strconv.ParseFloat(text, 64) // infinite if it is too large, as in Python
	return jinja.NewFloat(x)
}

// JSON returns valid JSON as a template's tojson would write it: the layout that models are trained on.
func JSON(text []byte) string {
	w := jsonWriter{comma: ", ", colon: ": ", limit: job.MaxBytes}
	w.value(valueOf(text), "")
	return plain(w.String())
}
