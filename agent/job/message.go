package job

import (
	"cmp"
	"fmt"
	"slices"
)

// Message is a turn of a conversation.
type Message struct {
	Role       string     `json:"role"`
	Content    string     `json:"content"`
	Parts      []Part     `json:"parts,omitempty"`             // in place of Content
	Thinking   string     `json:"reasoning_content,omitempty"` // of the role assistant
	ToolCalls  []ToolCall `json:"tool_calls,omitempty"`        // of the role assistant
	ToolCallID string     `json:"tool_call_id,omitempty"`      // of the role tool
	Name       string     `json:"name,omitempty"`
}

func decodeMessage(o object, m *Message) error {
	content, given := o.take("content")
	if thinking, given := o.take("reasoning"); given && thinking.decode(&m.Thinking) != nil {
		return thinking.mustBe("a text")
	}
	if err := o.decodeLoosely(m); err != nil {
		return err
	}
	if m.Role == "developer" {
		m.Role = "system"
	}
	switch {
	case !given && m.Parts == nil && m.Role != "assistant":
		return invalid(`%s needs "content"`, o.where)
	case !given:
		return nil
	case content.value[0] == '"':
		return content.decode(&m.Content)
	case content.value[0] != '[' || m.Parts != nil:
		return content.mustBe(`a text, or a list of parts in place of "parts"`)
	}
	return decodeContent(content, m)
}

// decodeContent leaves out empty texts, which OpenAI's clients send.
func decodeContent(content member, m *Message) error {
	err := content.decode(&m.Parts)
	m.Parts = slices.DeleteFunc(m.Parts, func(p Part) bool { return p.Modality == TextModality && p.Kind == "" && p.given() == nil })
	return err
}

func checkMessages(messages []Message) error {
	for i, m := range messages {
		if err := m.check(fmt.Sprintf("messages[%d]", i)); err != nil {
			return err
		}
	}
	return nil
}

func (m Message) check(path string) error {
	switch {
	case !slices.Contains([]string{"system", "user", "assistant", "tool"}, m.Role):
		return invalid(`%q: "role" must be system, user, assistant or tool, not %.40q`, path, m.Role)
	case m.Content != "" && len(m.Parts) > 0:
		return invalid(`%q has both "content" and "parts"; keep one`, path)
	case m.Role != "assistant" && (len(m.ToolCalls) > 0 || m.Thinking != ""):
		return invalid(`%q: "tool_calls" and "reasoning_content" belong to the role assistant`, path)
	case m.Role != "tool" && m.ToolCallID != "":
		return invalid(`%q: "tool_call_id" belongs to the role tool`, path)
	}
	err := checkParts(m.Parts, path+".content")
	for i, c := range m.ToolCalls {
		err = cmp.Or(err, c.check(fmt.Sprintf("%s.tool_calls[%d]", path, i)))
	}
	return err
}
