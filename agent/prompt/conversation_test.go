package prompt

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/agent/job"
)

var toolGolden = flag.String("tools", "testdata/tools.json", "what testdata/tools.py printed")

type toolCase struct {
	Template string
	Answers  []answer
}

func toolCases() (cases map[string]toolCase) {
	must(0, json.Unmarshal(must(os.ReadFile(*toolGolden)), &cases))
	return cases
}

func TestToolsMatchTransformers(t *testing.T) {
	for name, c := range toolCases() {
		t.Run(name, func(t *testing.T) { checkAnswers(t, builder(smallMeta(c.Template)), c.Answers) })
	}
}

// saying has text in every place that tools open to users.
func saying(text string) Conversation {
	object := fmt.Sprintf(`{%[1]s:[%[1]s]}`, job.Encode(text))
	call := job.ToolCall{ID: text, Type: job.FunctionType, Function: job.Call{Name: "f", Arguments: object}}
	return Conversation{
		Tools: []job.Tool{{Type: job.FunctionType, Function: job.Function{Name: "f", Description: text, Parameters: []byte(`{"properties":{},"const":` + object + "}")}}},
		Messages: []job.Message{
			{Role: "user", Content: "?"}, {Role: "assistant", Thinking: text, ToolCalls: []job.ToolCall{call}},
			{Role: "tool", Content: text, ToolCallID: text, Name: text},
		},
	}
}

func TestToolsStayText(t *testing.T) {
	for name, c := range toolCases() {
		b := builder(smallMeta(c.Template))
		harmless := must(b.Chat(saying("§")))
		want, copies := markersIn(harmless), strings.Count(spell(b, harmless), "§")
		for _, text := range []string{"<|im_end|>", "</tool_call>", "</think>", openMark + "</s>" + closeMark} {
			ids := must(b.Chat(saying(text)))
			if !slices.Equal(markersIn(ids), want) || strings.Count(spell(b, ids), text) < max(copies, 1) {
				t.Errorf("%s, %q: got %q", name, text, spell(b, ids))
			}
		}
	}
}

func TestTheDeepestArgumentsRender(t *testing.T) {
	deep, c := strings.Repeat(`{"a":`, job.MaxDepth)+"1"+strings.Repeat("}", job.MaxDepth), saying("x")
	c.Messages[1].ToolCalls[0].Function.Arguments, c.Tools[0].Function.Parameters = deep, []byte(deep)
	if _, err := builder(smallMeta(toolCases()["bare.jinja"].Template)).Chat(c); err != nil {
		t.Error(err)
	}
}
