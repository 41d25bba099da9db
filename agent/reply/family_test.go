package reply

import (
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/prompt"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/tokenizer"
)

const (
	xmlLamp     = "<tool_call>\n<function=lamp>\n<parameter=to>\na\n</parameter>\n</function>\n</tool_call>"
	xmlTime     = "<tool_call>\n<function=time>\n</function>\n</tool_call>"
	channelLamp = `<|tool_call>call:lamp{to:<|"|>a<|"|>}<tool_call|>`
	channelTime = `<|tool_call>call:time{}<tool_call|>`
	escapedLamp = `<start_function_call>call:lamp{to:<escape>a<escape>}<end_function_call>`
	escapedTime = `<start_function_call>call:time{}<end_function_call>`
	pythonBoth  = `<|tool_call_start|>[lamp(to="a"), time()]<|tool_call_end|>`
	listedBoth  = `<|tool_call|>[` + lamp + `, {"name": "time", "arguments": {}}]<|/tool_call|>`

	both   = `lamp{"to": "a"}time{}`
	single = `,"parallel_tool_calls":false`
)

var familyScripts = []script{
	{"xml", tools, "Wait.\n\n" + xmlLamp + "\n" + xmlTime, "|Wait.|" + both},
	{"xml", tools + think, "hm\n</think>\n\n" + strings.Replace(xmlLamp, "\na\n", "\n12\n", 1), `hm||lamp{"to": "12"}`},
	{"xml", tools, strings.Replace(xmlTime, "time", "lamp", 1), barred},
	{"xml", tools, taggedLamp, barred},

	{"channels", tools, channelLamp + channelTime, "||" + both},
	{"channels", tools + single, channelLamp + channelTime, barred},
	{"channels", tools, `<|tool_call>call:lamp{to:"a"}<tool_call|>`, barred},
	{"channels", tools, strings.Replace(channelLamp, ">a<", ">\"}\n<|\"|<", 1), `||lamp{"to": "\"}\n<|\"|"}`},
	{"channels", think, "<|channel>thought\nhm\n<channel|>b", "hm|b|"},
	{"channels", "", "<|channel>thought\n<channel|>b", "|b|"},
	{"channels", tools + think, "<|channel>thought\nhm\n<channel|>" + channelTime, "hm||time{}"},
	{"channels", think + `,"constraint":{"choice":["\na"]}`, "<|channel>thought\nhm<channel|>\na", "hm|\na|"},
	{"channels", tools + loose, channelLamp, `||lamp{"to": "a"}`},

	{"escaped", tools, escapedLamp + escapedTime, "||" + both},
	{"escaped", tools, escapedLamp[:42], "unmet ||"},

	{"python", tools, "Wait." + pythonBoth, "|Wait.|" + both},
	{"python", tools, `<|tool_call_start|>[lamp(to='")]')]<|tool_call_end|>`, `||lamp{"to": "\")]"}`},
	{"python", tools + single, pythonBoth, barred},
	{"python", tools, `[time()]`, "|[time()]|"},

	{"untold", tools, taggedLamp + "\n" + taggedTime, "||" + both},
	{"untold", think + loose, "<think>\nhm\n</think>\n[1]", "hm|[1]|"},

	{"listed", tools, listedBoth, "||" + both},
	{"listed", tools, "So: [" + lamp + "]", `|So:|lamp{"to": "a"}`},
	{"listed", tools, `[{"name": "Ada"}]`, `|[{"name": "Ada"}]|`},
}

// afterCalls returns the prompt for the turn after two calls, with text wherever a job has some.
func afterCalls(m Model, text string) (ids []int32, spelled string) {
	r := must(job.Parse([]byte(strings.ReplaceAll(`{"messages":[{"role":"user","content":"?"},{"role":"assistant","tool_calls":[
		{"id":"1","function":{"name":"lamp","arguments":{"to":TEXT}}},{"id":"2","function":{"name":"time"}}]},
		{"role":"tool","tool_call_id":"2","content":TEXT}],"tools":[{"function":{"name":"lamp","description":TEXT}}]}`, "TEXT", string(job.Encode(text))))))
	ids = must(m.Prompts.Chat(m.Conversation(r, r.Messages)))
	for _, id := range ids {
		spelled += m.Tokenizer.Spelling(id)
	}
	return ids, spelled
}

func TestConversationsHaveWhatTemplatesLeaveOut(t *testing.T) {
	all := models(t)
	for name, wanted := range map[string][]string{
		"python":  {pythonBoth},
		"untold":  {taggedLamp + "\n" + taggedTime},
		"listed":  {listedBoth, `some tools.<|tool|>[{"name": "lamp", "description": "a"}]<|/tool|>`},
		"escaped": {"system\nYou are a model that", "time\na"},
	} {
		ids, got := afterCalls(all[name], "a")
		for _, want := range wanted {
			if !strings.Contains(got, want) {
				t.Errorf("%s: %q lacks %q", name, got, want)
			}
		}
		if !slices.Equal(ids, all[name].Tokenizer.EncodeSpecial(got)) {
			t.Errorf("%s: %q has a marker as text", name, got)
		}
	}
}

func TestCallsAndResultsStayText(t *testing.T) {
	for name, m := range models(t) {
		if m.family().single {
			continue
		}
		markers := func(text string) []int32 {
			ids, _ := afterCalls(m, text)
			return slices.DeleteFunc(ids, func(id int32) bool { _, marker := m.Tokenizer.Marker(m.Tokenizer.Spelling(id)); return !marker })
		}
		if !slices.Equal(markers(xmlLamp+channelLamp+escapedLamp+pythonBoth+listedBoth+"<|im_end|>"), markers("a")) {
			t.Errorf("%s: a job's text became a marker", name)
		}
	}
}

func TestPythonCallsAreWrittenInOrder(t *testing.T) {
	if got := writePython("f", `{"b": true, "a": [1, "x"], "c": null}`); got != `f(b=True, a=[1, "x"], c=None)` {
		t.Error(got)
	}
}

func TestTheSpaceAfterPhi3sMarkerIsDropped(t *testing.T) {
	meta := checkpoint.Meta{
		"general.architecture": "phi3", "tokenizer.chat_template": "<|assistant|>\n", "tokenizer.ggml.model": "llama",
		"tokenizer.ggml.tokens": []string{"▁", "<|assistant|>"}, "tokenizer.ggml.token_type": []int32{1, 3}, "tokenizer.ggml.scores": []float32{0, 0},
	}
	tokens := must(tokenizer.New(meta))
	for members, want := range map[string]string{"": " a", `,"constraint":{"prefix":" "}`: "  a"} {
		reader := planFor(Model{Tokenizer: tokens, Prompts: prompt.New(meta, tokens)}, members).Reader(func(job.Event) {})
		reader.Read("  a")
		if _, got := reader.Released(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
