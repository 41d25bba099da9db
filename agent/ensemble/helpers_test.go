package ensemble

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/pipit/pipit/agent/fill"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/store"
)

// stepOf writes a step. Its maps are pairs such as "prompt=question".
func stepOf(model, inputs, outputs, settings string) string {
	pairs := func(text string) []byte {
		all := map[string]string{}
		for pair := range strings.FieldsSeq(text) {
			key, name, _ := strings.Cut(pair, "=")
			all[key] = name
		}
		return job.Encode(all)
	}
	return fmt.Sprintf(`{"model_name":%q,"input_map":%s,"output_map":%s,"settings":{%s}}`, model, pairs(inputs), pairs(outputs), settings)
}

func chat(from, to string) string  { return stepOf("chat", "prompt="+from, "text="+to, "") }
func words(from, to string) string { return stepOf(splitName, "text="+from, "item="+to, `"by":"word"`) }
func lines(from, to string) string { return stepOf(splitName, "text="+from, "item="+to, "") }

// filled writes a template whose fields have the names of their values.
func filled(text, to string) string {
	var inputs string
	for _, name := range fill.Parse(text).Fields() {
		inputs += " " + name + "=" + name
	}
	return stepOf(templateName, inputs, "text="+to, fmt.Sprintf(`"template":%q`, text))
}

// fileOf writes an ensemble. Its inputs and outputs are such as "question", "photo:image" and "vector:number:[3]".
func fileOf(inputs, outputs string, steps ...string) string {
	declare := func(text string) string {
		var all []string
		for port := range strings.FieldsSeq(text) {
			parts := append(strings.Split(port, ":"), "text")
			if len(parts) < 4 {
				parts = []string{parts[0], parts[1], "null"}
			}
			all = append(all, fmt.Sprintf(`{"name":%q,"data_type":%q,"dims":%s}`, parts[0], parts[1], parts[2]))
		}
		return strings.Join(all, ",")
	}
	return fmt.Sprintf(`{"input":[%s],"output":[%s],"ensemble_scheduling":{"step":[%s]}}`, declare(inputs), declare(outputs), strings.Join(steps, ","))
}

func limited(inflight int, file string) string {
	return strings.Replace(file, `"step":`, fmt.Sprintf(`"max_inflight_requests":%d,"step":`, inflight), 1)
}

// linked links a file to one model of each kind, and to nested, which alternates names and files.
func linked(file string, nested ...string) (*Graph, error) {
	members := map[string]member{
		"chat": {}, "embed": {kind: model.Embedding, width: 3}, "ear": {kind: model.Speech}, "eye": {kind: model.Classifier}, "seer": {kind: model.VisionText},
	}
	for nested = append(nested, "top", file); len(nested) > 0; nested = nested[2:] {
		f, err := Parse([]byte(nested[1]))
		if err != nil {
			return nil, err
		}
		members[nested[0]] = member{file: f}
	}
	find := func(name string) (member, error) {
		m, known := members[name]
		if m.Manifest = (store.Manifest{Name: name, Version: 1}); !known {
			return m, job.Errorf(job.UnknownModel, "unknown model %q", name)
		}
		return m, nil
	}
	top, _ := find("top")
	return link(top, find)
}

func graphOf(t testing.TB, file string, nested ...string) *Graph {
	t.Helper()
	g, err := linked(file, nested...)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

type runnerFunc func(context.Context, job.Request, func(job.Event)) (job.Result, error)

func (f runnerFunc) Run(ctx context.Context, r job.Request, emit func(job.Event)) (job.Result, error) {
	return f(ctx, r, emit)
}

// answering is a text model that streams its answers a word at a time.
func answering(answer func(ctx context.Context, prompt string, r job.Request) (string, error)) runnerFunc {
	return func(ctx context.Context, r job.Request, emit func(job.Event)) (job.Result, error) {
		text, err := answer(ctx, r.Messages[len(r.Messages)-1].Content, r)
		for chunk := range strings.SplitAfterSeq(text, " ") {
			if chunk != "" && ctx.Err() == nil {
				emit(job.Event{Kind: job.Text, Text: chunk})
			}
		}
		return job.Result{Answer: &job.Answer{Text: text, Usage: job.Usage{CompletionTokens: 1}}}, err
	}
}

var shout = answering(func(_ context.Context, prompt string, _ job.Request) (string, error) {
	return strings.ToUpper(prompt), nil
})

// An outcome is a job's result, and the text that it streamed.
type outcome struct {
	job.Result
	chunks []string
	err    error
}

func call(ctx context.Context, g *Graph, runner job.Runner, members string) (o outcome) {
	r, err := job.Parse([]byte("{" + members + "}"))
	var arguments values
	if err == nil {
		arguments, err = g.arguments(r)
	}
	if o.err = err; err == nil {
		o.Result, o.err = g.run(ctx, r, arguments, runner, g.newAnswer(1<<20, func(e job.Event) { o.chunks = append(o.chunks, e.Text) }))
	}
	return o
}

func prompt(text string) string { return `"prompt":` + string(job.Encode(text)) }

func (o outcome) expect(t testing.TB, outputs string) outcome {
	t.Helper()
	if got := job.Encode(o.Outputs); o.err != nil || string(got) != string(job.Encode(json.RawMessage(outputs))) {
		t.Fatalf("%.500s, %v; want %.500s", got, o.err, outputs)
	}
	if joined := strings.Join(o.chunks, ""); joined != o.Text {
		t.Fatalf("the stream is %q, and the text %q", joined, o.Text)
	}
	return o
}

func expectError(t *testing.T, err error, code job.Code, mentions ...string) {
	t.Helper()
	for _, mention := range mentions {
		if err == nil || job.AsError(err).Code != code || !strings.Contains(err.Error(), mention) {
			t.Errorf("%v; want %s with %s", err, code, mention)
		}
	}
}
