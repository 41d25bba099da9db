package reply

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/prompt"
	"github.com/pipit/pipit/quant/constrain"
	"github.com/pipit/pipit/quant/decode"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/quant/tokenizer"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// models has a model for each family, and for each way in which markers are found in vocabularies.
func models(t testing.TB) map[string]Model {
	template := func(name string) string { return string(must(os.ReadFile("../prompt/testdata/tools/" + name))) }
	tagged, markers := template("tagged.jinja"), []string{"<think>", "</think>", "<tool_call>", "</tool_call>"}
	all := map[string]Model{}
	chats := map[string]modeltest.Chat{
		"tagged":         {Template: tagged, UserDefined: markers},
		"tagged control": {Template: tagged, Control: markers},
		"tagged spelled": {Template: tagged},
		"opened":         {Template: tagged + "{{ '<think>\n' if enable_thinking }}", UserDefined: markers},
		"bare":           {Template: template("bare.jinja"), Control: []string{"<|python_tag|>", "<|eot_id|>"}},
		"plain":          {Template: "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}[assistant]"},
	}
	for _, name := range []string{"xml", "channels", "escaped", "python", "untold", "listed"} {
		source := template(name + ".jinja")
		chats[name] = modeltest.Chat{Template: source, Control: modeltest.Markers(source)}
		chats[name+" defined"] = modeltest.Chat{Template: source, UserDefined: modeltest.Markers(source)}
		chats[name+" spelled"] = modeltest.Chat{Template: source}
	}
	for name, chat := range chats {
		c := modeltest.New(t, modeltest.Options{Layers: 1, Width: 32, FFN: 32, Heads: 1})
		chat.Apply(c)
		tokens := must(tokenizer.New(c.Meta))
		all[name] = Model{tokens, prompt.New(c.Meta, tokens), constrain.NewVocabulary(tokens, tokens.Size())}
	}
	return all
}

const (
	tools   = `,"tools":[{"function":{"name":"lamp","parameters":{"properties":{"to":{"type":"string"}},"required":["to"]}}},{"function":{"name":"time"}}]`
	think   = `,"think":true`
	several = `,"parallel_tool_calls":true`
	loose   = `,"constraint":{"json":true}`

	lamp       = `{"name": "lamp", "arguments": {"to": "a"}}`
	taggedLamp = "<tool_call>\n" + lamp + "\n</tool_call>"
	taggedTime = "<tool_call>\n{\"name\": \"time\", \"arguments\": {}}\n</tool_call>"
	barred     = "barred"
)

func planFor(m Model, members string) *Plan {
	r := must(job.Parse([]byte(`{"id":"j","messages":[{"role":"user","content":"x"}]` + members + "}")))
	return m.Plan(r, must(m.Prompts.Chat(m.Conversation(r, r.Messages))))
}

// play acts as a model that writes script. It returns "thinking|text|calls", which starts with
// "unmet " if the script stops short, or else barred if the grammar does not let it through.
func play(t testing.TB, p *Plan, script, finish string) string {
	events := map[job.Kind]string{}
	reader := p.Reader(func(e job.Event) { events[e.Kind] += e.Text })
	c := cmp.Or[constrain.Constraint](must(p.Constraint(constrain.FullBudget())), constrain.Passthrough{})
	out := decode.Result{Tokens: p.model.Tokenizer.EncodeSpecial(script), Finish: finish}
	for _, token := range out.Tokens {
		if !c.Allowed().Has(token) || !c.Advance(token) {
			return barred
		}
		reader.Read(string(p.model.Tokenizer.Piece(token)) + p.Shown()[token])
	}
	calls, err := []job.ToolCall(nil), decode.ErrUnmet
	if c.Complete() {
		calls, err = reader.End(out)
	}
	thinking, text := reader.Released()
	if thinking != events[job.Thought] || text != events[job.Text] || err != nil && !errors.Is(err, decode.ErrUnmet) {
		t.Fatalf("%q: events %v, but thinking %q, text %q and %v", script, events, thinking, text, err)
	}
	outcome := thinking + "|" + text + "|"
	for _, c := range calls {
		outcome += c.Function.Name + c.Function.Arguments
	}
	if err != nil {
		return "unmet " + outcome
	}
	return outcome
}

// A script applies to the models whose names start so.
type script struct{ model, members, script, want string }

var scripts = []script{
	{"tagged", think, "<think>\nhm\n\nok\n</think>\n\n b\n", "hm\n\nok| b\n|"},
	{"tagged", think, "<think>\nhm </thi", "hm </thi||"},
	{"tagged", think, " <thin air>", "| <thin air>|"},
	{"tagged spelled", "", "<think>a</think>b", "|<think>a</think>b|"},
	{"opened", think, "hm\n</think>\n\nb", "hm|b|"},
	{"plain", think, "<think>a</think>b", "|<think>a</think>b|"},
	{"plain", think + loose, "[1]", "|[1]|"},
	{"tagged", loose, "[1]", "|[1]|"},
	{"tagged", loose, "<think>", barred},
	{"tagged", think + loose, "<think>\nnot JSON\n</think>\n\n[1]", "not JSON|[1]|"},
	{"tagged", think + loose, "<think>a</think>\n\nb", barred},
	{"tagged", think + loose, "<think>a", "unmet a||"},
	{"opened", think + `,"constraint":{"choice":["\n a"]}`, "b</think>\n\n\n a", "b|\n a|"},
	{"plain", `,"constraint":{"prefix":"a","max_length":2}`, "abc", barred},
	{"plain", `,"constraint":{"regex":"a+","min_length":2}`, "a", "unmet |a|"},
	{"plain", `,"constraint":{"gbnf":"root ::= \"a\" root? \"b\""}`, "aabb", "|aabb|"},

	{"tagged", tools, "Just <tool text \n", "|Just <tool text \n|"},
	{"tagged", tools, "One moment.\n" + taggedLamp + "\n" + taggedTime, `|One moment.|lamp{"to": "a"}time{}`},
	{"tagged", tools + think, "<think>\nhm\n</think>\n\n" + taggedLamp, `hm||lamp{"to": "a"}`},
	{"tagged", tools + think, "<think>\nhm", `hm||`},
	{"tagged spelled", tools + think, "<think>" + taggedTime + "</think>a", taggedTime + `|a|`},
	{"tagged spelled", tools, strings.Replace(taggedLamp, `"a"`, `"</tool_call>"`, 1), `||lamp{"to": "</tool_call>"}`},
	{"tagged", tools, "a " + taggedLamp[:30], "unmet |a|"},
	{"tagged", tools, taggedLamp + "more", barred},
	{"tagged", tools, strings.Replace(taggedLamp, "lamp", "fan", 1), barred},
	{"tagged", tools, strings.Replace(taggedLamp, `"a"`, `1`, 1), barred},
	{"tagged", tools, strings.Replace(taggedLamp, `"a"`, `"a", "more": 1`, 1), barred},
	{"tagged", tools + `,"parallel_tool_calls":false`, taggedLamp + "\n" + taggedTime, barred},
	{"tagged", tools + `,"tool_choice":"required"`, "a", barred},
	{"tagged", tools + `,"tool_choice":"required"`, taggedTime + "\n" + taggedTime, "||time{}time{}"},
	{"tagged", tools + `,"tool_choice":{"function":{"name":"time"}}`, taggedLamp, barred},
	{"tagged", tools + `,"tool_choice":{"function":{"name":"time"}}`, taggedTime, "||time{}"},
	{"tagged", tools + loose, lamp, "|" + lamp + "|"},
	{"tagged", tools + loose + think, "<think>a</think>\n\n" + taggedTime, "a||time{}"},

	{"bare", tools, `{"name": "time", "parameters": {}}`, "||time{}"},
	{"bare", tools, `Now: <|python_tag|>{"type": "function", "name": "time", "parameters": {}}`, "|Now:|time{}"},
	{"bare", tools, `<|python_tag|>print(1)`, barred},
	{"bare", tools, lamp, barred},
	{"bare", tools, "{\"name\": \"time\", \"parameters\": {}}\n{", barred},

	{"plain", tools, lamp + "\n" + lamp, barred},
	{"plain", tools + several, "Yes.\n" + lamp + "\n{\"name\":\"time\", \"arguments\": {}}\n\n", `|Yes.|lamp{"to": "a"}time{}`},
	{"plain", tools, `{"name": "lampshade"} {"name": "la`, `|{"name": "lampshade"} {"name": "la|`},
	{"plain", tools, `{"name": "lamp"}`, barred},
	{"plain", tools + `,"tool_choice":"none"`, lamp, "|" + lamp + "|"},
	{"plain", tools + loose, lamp, `||lamp{"to": "a"}`},
	{"plain", tools + loose, `{"name": "lamp", "arguments": 7}`, `|{"name": "lamp", "arguments": 7}|`},
	{"plain", tools + loose, `{"name": "Ada"`, `unmet |{"name": "Ada"|`},
	{"plain", tools + loose, `Ada`, barred},
}

func TestScripts(t *testing.T) {
	for name, m := range models(t) {
		for _, s := range slices.Concat(scripts, familyScripts) {
			if !strings.HasPrefix(name, s.model) {
				continue
			}
			if got := play(t, planFor(m, s.members), s.script, decode.FinishStop); got != s.want {
				t.Errorf("%s, %s, %q:\n got %q\nwant %q", name, strings.Replace(s.members, tools, "tools", 1), s.script, got, s.want)
			}
		}
	}
}

func TestTokensThatRunOutAfterACall(t *testing.T) {
	for members, want := range map[string]string{tools + several: "unmet ||", tools: `||lamp{"to": "a"}`} {
		if got := play(t, planFor(models(t)["plain"], members), lamp, decode.FinishLength); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestArgumentsAreAnObjectOfTheListedProperties(t *testing.T) {
	m := models(t)["plain"]
	for _, c := range []struct{ schema, allowed, refused string }{
		{`{}`, `{}`, `{"a": 1}`},
		{`{"description":"any"}`, `{"a": 1}`, `1`},
		{`{"type":"object","properties":{}}`, `{}`, `{"a": 1}`},
		{`{"properties":{},"additionalProperties":{"type":"null"}}`, `{"a": null}`, `{"a": 1}`},
		{`{"properties":{},"required":["a"]}`, `{"a": 1}`, `{}`},
		{`{"$ref":"#/$defs/a","$defs":{"a":{"type":"object","required":["a"]}}}`, `{"a": 1}`, `{}`},
	} {
		p := planFor(m, `,"tools":[{"function":{"name":"f","parameters":`+c.schema+`}}]`)
		for arguments, want := range map[string]string{c.allowed: "||f" + c.allowed, c.refused: barred} {
			if got := play(t, p, plainBody.write("f", arguments), decode.FinishStop); got != want {
				t.Errorf("%s, %s: %s", c.schema, arguments, got)
			}
		}
	}
}

func TestPlainConversation(t *testing.T) {
	r := must(job.Parse([]byte(`{"tools":[{"function":{"name":"time","description":"Now.","strict":true}}],"messages":[
		{"role":"user","content":"When?"},
		{"role":"assistant","content":"Wait.","tool_calls":[{"id":"a","function":{"name":"time"}},{"id":"b","function":{"name":"old","arguments":{"z":1,"a":2}}}]},
		{"role":"tool","tool_call_id":"b","content":"2"},{"role":"tool","tool_call_id":"a","content":"1"},{"role":"user","content":"And?"},
		{"role":"assistant","tool_calls":[{"function":{"name":"time"}}]},{"role":"tool","content":"3"}]}`)))
	const want = `[user]You can call these functions:
{"name": "time", "description": "Now."}
To call one, reply only with {"name": "<function>", "arguments": {<arguments>}}

When?[assistant]Wait.
{"name": "time", "arguments": {}}
{"name": "old", "arguments": {"z": 1, "a": 2}}[user]Result of old: 2
Result of time: 1
And?[assistant]{"name": "time", "arguments": {}}[user]Result of time: 3

If that is all, tell me the outcome in plain words.[assistant]`
	m, got := models(t)["plain"], ""
	for _, id := range must(m.Prompts.Chat(m.Conversation(r, r.Messages))) {
		got += m.Tokenizer.Spelling(id)
	}
	if got != want || r.Messages[0].Content != "When?" {
		t.Errorf("got %s", got)
	}
}

// FuzzReader checks that whatever a grammar lets through is taken apart, with no call left in the text.
func FuzzReader(f *testing.F) {
	var plans []*Plan
	all := models(f)
	for _, name := range []string{"tagged", "tagged spelled", "bare", "plain", "xml", "channels", "escaped spelled", "python", "listed"} {
		plans = append(plans, planFor(all[name], tools), planFor(all[name], tools+think))
	}
	for _, s := range slices.Concat(scripts, familyScripts) {
		f.Add(s.script)
	}
	f.Fuzz(func(t *testing.T, script string) {
		for _, p := range plans {
			outcome := play(t, p, script, decode.FinishStop)
			if p.thinking != noThought {
				continue // thinking may hold anything
			}
			for _, opening := range p.openings() {
				if text, _, _ := strings.Cut(outcome, "|lamp{"); strings.Contains(text, opening) {
					t.Fatalf("%q became %q", script, outcome)
				}
			}
		}
	})
}

func TestToolsAreLimitedTogether(t *testing.T) {
	var tools []string
	for i := range 45 {
		tools = append(tools, fmt.Sprintf(`{"function":{"name":"f%d","parameters":{"properties":{"a":{"pattern":"%s"}}}}}`, i, strings.Repeat("[ab]?", 1600)))
	}
	_, err := planFor(models(t)["plain"], `,"tools":[`+strings.Join(tools, ",")+`]`).Constraint(constrain.FullBudget())
	if e, ok := errors.AsType[*job.Error](err); !ok || e.Code != job.TooLarge || !strings.Contains(e.Message, "fewer tools") {
		t.Errorf("got %v", err)
	}
}
