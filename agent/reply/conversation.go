package reply

import (
	"cmp"
	"slices"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/prompt"
)

// Conversation returns what the chat template is given for a job with these messages.
func (m Model) Conversation(r job.Request, messages []job.Message) prompt.Conversation {
	c, f := prompt.Conversation{Messages: withNames(messages), Tools: r.Tools, Think: r.Think}, m.family()
	if len(r.Callable()) == 0 {
		c.Tools = nil // or the model would write calls as text
	}
	if f == plain {
		c.Messages, c.Tools = instructed(retold(c.Messages), c.Tools), nil
	}
	if f.system != "" && len(c.Tools) > 0 && messages[0].Role != "system" {
		c.Messages = slices.Insert(c.Messages, 0, job.Message{Role: "system", Content: f.system})
	}
	if f.write != nil && !m.Prompts.Spells("tool_calls") {
		c.WriteCalls = f.writeCalls
	}
	c.SystemTools = f.systemTools
	return c
}

// withNames gives each result the name of its call, which some templates ask for.
func withNames(messages []job.Message) []job.Message {
	messages, names := slices.Clone(messages), map[string]string{} // by a call's id
	for i, m := range messages {
		for _, c := range m.ToolCalls {
			names[c.ID] = c.Function.Name
		}
		if m.Role == "tool" {
			messages[i].Name = cmp.Or(names[m.ToolCallID], m.Name)
		}
	}
	return messages
}

// writeCalls writes a turn's calls as the model would have.
func (f *family) writeCalls(calls []job.ToolCall) []prompt.Piece {
	joint := f.between
	if !f.listed {
		joint = f.after + f.close + f.between + f.open + f.before
	}
	var pieces []prompt.Piece
	own := f.open + f.before
	for _, c := range calls {
		pieces, own = append(pieces, prompt.Piece{Own: own, Text: f.write(c.Function.Name, prompt.JSON(c.Function.Object()))}), joint
	}
	return append(pieces, prompt.Piece{Own: f.after + f.close})
}
