package models

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/hal/testenv"
	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/store"
)

var (
	chatTemplates = flag.String("templates", "../prompt/testdata/tools/*.jinja", "a pattern for the chat templates to call tools with")
	replySeeds    = flag.Int("seeds", 6, "random replies for each template and kind of job")
)

const (
	lampSchema = `{"type":"object","required":["room","level"],"properties":{"room":{"enum":["kitchen","hall"]},"level":{"type":"integer","minimum":0,"maximum":100}}}`
	oddMembers = `,"at":{"type":["boolean","null"]},"for":{"type":"object","properties":{"rooms":{"type":"array","uniqueItems":true,"items":{"enum":["1","a'b"]}}}}`
	noteSchema = `{"type":"object","required":["text"],"properties":{"text":{"type":"string","maxLength":12}` + oddMembers + `}}`
	homeTools  = `"tools":[{"type":"function","function":{"name":"set_lamp","description":"Set the brightness of a room's lamp.","parameters":` + lampSchema +
		`}},{"type":"function","function":{"name":"save_note","description":"Save a note.","parameters":` + noteSchema + `}}]`
	// The answer starts as a call in plain JSON does.
	nameSchema = `{"type":"object","required":["name"],"additionalProperties":false,"properties":{"name":{"enum":["set_lamp","Ada"]}}}`
	nameAnswer = `"constraint":{"json_schema":` + nameSchema + `}`
)

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) expectValid(schema, text string) {
	r.t.Helper()
	rules, err := jsonschema.UnmarshalJSON(strings.NewReader(schema))
	r.must(err)
	compiler := jsonschema.NewCompiler()
	r.must(compiler.AddResource("schema", rules))
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err == nil {
		err = compiler.MustCompile("schema").Validate(value)
	}
	if err != nil {
		r.t.Errorf("%q: %v", text, err)
	}
}

func (r *rig) expectValidCalls(calls []job.ToolCall) {
	r.t.Helper()
	ids := map[string]bool{"": true}
	for _, c := range calls {
		r.expectValid(map[string]string{"set_lamp": lampSchema, "save_note": noteSchema}[c.Function.Name], c.Function.Arguments)
		if ids[c.ID] || c.Type != "function" {
			r.t.Errorf("%s", job.Encode(calls))
		}
		ids[c.ID] = true
	}
}

// streamed runs a job that gets as far as an answer, and checks that its events add up to that.
func (r *rig) streamed(format string, args ...any) job.Result {
	r.t.Helper()
	request, err := job.Parse(fmt.Appendf(nil, "{"+format+"}", args...))
	r.must(err)
	events := map[job.Kind]string{}
	result, err := r.Run(r.t.Context(), request, func(e job.Event) { events[e.Kind] += e.Text })
	result = result.Ended("", err)
	if result.Answer == nil || events[job.Text] != result.Text || events[job.Thought] != result.Thinking {
		r.t.Fatalf("streamed %#v for %s", events, job.Encode(result))
	}
	return result
}

// addChat stores a tiny model with a template, and with the markers that this spells.
func (r *rig) addChat(template string) {
	chat := modeltest.Chat{Template: template, Control: modeltest.Markers(template)}
	c := modeltest.New(r.t, modeltest.Options{Format: quant.Q8_0, Layers: 1, Width: 64, FFN: 64, Heads: 1, Context: 4096})
	chat.Apply(c)
	var file bytes.Buffer
	r.must(c.WriteGGUF(&file))
	path := filepath.Join(r.t.TempDir(), "chat.gguf")
	r.must(os.WriteFile(path, file.Bytes(), 0o600))
	r.addFile(path)
}

func (r *rig) addFile(path string) {
	_, err := r.store.Add(r.t.Context(), "chat", path, store.AddOptions{})
	r.must(err)
	r.expect("", `"op":"load","model":"chat","context":4096,"max_batch_size":1`)
}

// Random weights at a high temperature take any token that the grammar allows.
func TestToolCallsOnRandomWeights(t *testing.T) {
	paths, _ := filepath.Glob(*chatTemplates)
	for _, path := range append(paths, "none") {
		t.Run(filepath.Base(path), func(t *testing.T) {
			r, template := newRig(t), []byte("{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}")
			if path != "none" {
				var err error
				template, err = os.ReadFile(path)
				r.must(err)
			}
			r.addChat(string(template))
			seen := map[string]int{}
			for _, kind := range []string{`"tool_choice":"auto"`, `"tool_choice":"required"`, `"tool_choice":{"function":{"name":"save_note"}}`, nameAnswer} {
				for seed := range *replySeeds {
					seen[r.randomReply(kind, seed)]++
				}
			}
			if t.Log(seen); seen["stop"] == 0 || seen["tool_calls"] < *replySeeds {
				t.Errorf("too few of some endings: %v", seen)
			}
		})
	}
}

// randomReply checks one job, and returns how it ended.
func (r *rig) randomReply(kind string, seed int) string {
	rest := fmt.Sprintf(`"id":"j","temperature":5,"max_tokens":700,"seed":%d,"think":%v,"parallel_tool_calls":%v,%s,%s`, seed, seed%3 == 2, seed%2 == 0, homeTools, kind)
	got := r.streamed(`"prompt":"x",%s`, rest)
	if again := r.streamed(`"prompt":"x","draft":false,%s`, rest); again.Text != got.Text || !reflect.DeepEqual(again.ToolCalls, got.ToolCalls) {
		r.t.Errorf("%s, then %s", job.Encode(got), job.Encode(again))
	}
	r.expectValidCalls(got.ToolCalls)
	named, called := strings.Contains(kind, "save_note"), len(got.ToolCalls) > 0
	switch {
	case called != (got.FinishReason == "tool_calls"), regexp.MustCompile(`tool_call|function_call|</?think>|channel|python_tag`).MatchString(got.Text):
		r.t.Errorf("%s", job.Encode(got))
	case got.Error != nil && got.Error.Code == job.ConstraintUnmet:
	case got.Error != nil, named && (len(got.ToolCalls) != 1 || got.ToolCalls[0].Function.Name != "save_note"), kind == `"tool_choice":"required"` && !called:
		r.t.Errorf("%s: %s", kind, job.Encode(got))
	case called:
		r.expect("", `"max_tokens":1,"messages":%s`, fedBack("x", got, "ok"))
	case kind == nameAnswer:
		r.expectValid(nameSchema, got.Text)
	}
	return got.FinishReason
}

// fedBack returns the messages of the turn after a result with calls.
func fedBack(question string, result job.Result, answer string) json.RawMessage {
	messages := []job.Message{{Role: "user", Content: question}, {Role: "assistant", Content: result.Text, Thinking: result.Thinking, ToolCalls: result.ToolCalls}}
	for _, c := range result.ToolCalls {
		messages = append(messages, job.Message{Role: "tool", ToolCallID: c.ID, Content: answer})
	}
	return job.Encode(messages)
}

func TestDoneAnswersSatisfyTheirConstraints(t *testing.T) {
	r := newRig(t, "a")
	for constraint, pattern := range map[string]string{
		`"regex":"[a-c]{2,5}é"`:                       `^[a-c]{2,5}é$`,
		`"choice":["yes"," no","yes!"]`:               `^(yes!?| no)$`,
		`"gbnf":"root ::= \"<\" [0-9] [0-9]? \">\""`:  `^<\d\d?>$`,
		`"prefix":"A:","min_length":4,"max_length":6`: `(?s)^A:.{2,4}$`,
	} {
		for seed := range *replySeeds {
			got := r.streamed(`"prompt":"x","temperature":5,"seed":%d,"constraint":{%s}`, seed, constraint)
			if got.FinishReason != "stop" || !regexp.MustCompile(pattern).MatchString(got.Text) {
				t.Errorf("%s: %s", constraint, job.Encode(got))
			}
		}
	}
}

func TestTokensRunOut(t *testing.T) {
	r := newRig(t, "a")
	for members, text := range map[string]string{`"constraint":{"regex":"1{9}"}`: "111", `"tools":[{"function":{"name":"f"}}],"tool_choice":"required"`: ""} {
		got := r.streamed(`"prompt":"x","max_tokens":3,%s`, members)
		if got.Error == nil || got.Error.Code != job.ConstraintUnmet || got.Text != text || got.ToolCalls != nil || got.Usage.ForcedTokens == 0 {
			t.Errorf("%s", job.Encode(got))
		}
	}
}

func TestBadConstraintsAndParts(t *testing.T) {
	r := newRig(t, "a")
	tool := func(schema string) string {
		return `"prompt":"x","tools":[{"function":{"name":"f","parameters":` + schema + `}}]`
	}
	for _, c := range []struct {
		members string
		code    job.Code
		mention string
	}{
		{`"prompt":"x","constraint":{"json_schema":{"type":"array","uniqueItems":true}}`, job.UnsupportedConstraint, "uniqueItems"},
		{`"prompt":"x","constraint":{"json_schema":false}`, job.InvalidJob, ""},
		{`"prompt":"x","constraint":{"regex":"("}`, job.InvalidJob, "("},
		{`"prompt":"x","constraint":{"gbnf":"root ::= ` + strings.Repeat("(", 100_000) + `"}`, job.TooLarge, ""},
		{tool(`{"properties":{"a":{"type":"array","uniqueItems":true}}}`), job.UnsupportedConstraint, `tool "f"`},
		{tool(`{"type":"string"}`), job.InvalidJob, `"object"`},
		{`"messages":[{"role":"user","content":[{"modality":"image","data":"AA"}]}]`, job.InvalidPart, "messages[0].content[0]"},
		{`"op":"embed","input":"x"`, job.InvalidJob, "generates text from text"},
	} {
		if got := r.expect(c.code, "%s", c.members); !strings.Contains(got.Error.Message, c.mention) {
			t.Errorf("%.80s: %v", c.members, got.Error)
		}
	}
}

func TestJobsCostWhatTheyHold(t *testing.T) {
	const size = 1 << 19
	bulk := strings.Repeat("1", size)
	for name, r := range map[string]job.Request{
		"media":  {Messages: []job.Message{{Parts: []job.Part{{Frames: [][]byte{[]byte(bulk)}}}}}},
		"inputs": {Inputs: map[string]json.RawMessage{"a": []byte(bulk)}},
		"texts":  {Input: job.Texts{bulk}},
		"tools":  {Tools: []job.Tool{{Function: job.Function{Parameters: []byte(bulk)}}}},
		"regex":  {Constraint: &job.Constraint{Regex: &bulk}},
	} {
		if c := costOf(r, 512); c.waiting < size+2*int64(len(job.Encode(r))) {
			t.Errorf("%s: %+v", name, c)
		}
	}
}

func TestToolsAndDraftsOnRealWeights(t *testing.T) {
	r := newRig(t)
	r.addFile(testenv.Model(t))
	const question = "Set the kitchen lamp to 40."
	// The note's odd members are there for the grammars, and distract so small a model.
	tools := strings.Replace(homeTools, oddMembers, "", 1)
	called := r.streamed(`"prompt":%q,"tool_choice":"required",%s`, question, tools)
	if r.expectValidCalls(called.ToolCalls); len(called.ToolCalls) != 1 || called.ToolCalls[0].Function.Arguments != `{"room": "kitchen", "level": 40}` {
		t.Fatalf("%s", job.Encode(called))
	}
	for _, colour := range []string{"red", "green"} {
		const which = `"constraint":{"choice":["The lamp is red.","The lamp is green."]}`
		if told := r.streamed(`"tool_choice":"none","messages":%s,%s,%s`, fedBack(question, called, "The lamp is "+colour+"."), tools, which); !strings.Contains(told.Text, colour) {
			t.Errorf("%s: %s", colour, job.Encode(told))
		}
	}
	const repeat = `"raw":true,"prompt":"one two three four five, one two three four five, one two","max_tokens":24,"draft":%v`
	with, without := r.streamed(repeat, true), r.streamed(repeat, false)
	if with.Text != without.Text || with.Usage.AcceptedTokens == 0 || with.Usage.DraftedTokens < with.Usage.AcceptedTokens || without.Usage.DraftedTokens != 0 {
		t.Errorf("%s, and without drafts %s", job.Encode(with), job.Encode(without))
	}
}
