package reply

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/prompt"
)

// This file puts tools into plain messages, for templates that know nothing of them.

// afterResults makes a small model less likely to repeat its call.
const afterResults = "\nIf that is all, tell me the outcome in plain words."

// instructed puts the tools before the first message, in place. A template may refuse an added system message.
func instructed(messages []job.Message, tools []job.Tool) []job.Message {
	if len(tools) == 0 {
		return messages
	}
	lines := []string{"You can call these functions:"}
	for _, t := range tools {
		t.Function.Strict = nil
		lines = append(lines, prompt.JSON(job.Encode(t.Function)))
	}
	lines = append(lines, `To call one, reply only with {"name": "<function>", "arguments": {<arguments>}}`, "", messages[0].Content)
	messages[0].Content = strings.Join(lines, "\n")
	return messages
}

// retold writes earlier calls as the model wrote them, and their results as a user's turn.
func retold(messages []job.Message) (out []job.Message) {
	var results []string
	for i, m := range messages {
		if m.Role == "tool" {
			results = append(results, "Result of "+cmp.Or(m.Name, "the call")+": "+m.Content)
			if i+1 < len(messages) && (messages[i+1].Role == "tool" || messages[i+1].Role == "user") {
				continue // some templates want the roles to alternate
			}
			m = job.Message{Role: "user", Content: afterResults}
		}
		m.Content = joinLines(slices.Concat(results, []string{m.Content}, written(m.ToolCalls)))
		m.ToolCalls, results = nil, nil
		out = append(out, m)
	}
	return out
}

func written(calls []job.ToolCall) (lines []string) {
	for _, c := range calls {
		lines = append(lines, plainBody.write(c.Function.Name, prompt.JSON(c.Function.Object())))
	}
	return lines
}

func joinLines(lines []string) string {
	return strings.Join(slices.DeleteFunc(lines, func(line string) bool { return line == "" }), "\n")
}
