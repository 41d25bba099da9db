package update

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/firmware/ota"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/store"
)

// testTimeout is for a test that states none. Other jobs may be waiting behind it.
const testTimeout = 10 * time.Minute

// A test is a job that must be done, and what its result must hold.
type test struct {
	label   string
	request job.Request
	expect  map[string]any
	matches *regexp.Regexp // or nil
}

// testsOf returns a release's load, the default tests of each of its models, and then those that it states.
func testsOf(m *ota.Manifest, stated []byte) ([]test, error) {
	tests := []test{{label: "the load", request: job.Request{Op: job.Load, Model: m.Ref()}}}
	for _, f := range m.Files {
		requests, err := defaultJobs(f)
		if err != nil {
			return nil, err
		}
		for _, r := range requests {
			r.Model = store.Manifest{Name: f.Name, Version: m.Version}.Ref()
			tests = append(tests, test{label: "the default self-test of " + f.Name, request: r})
		}
	}
	more, err := parseTests(stated, m.Ref())
	return append(tests, more...), err
}

// defaultJobs take each network of a model through once. A job fails on numbers that are not finite.
func defaultJobs(f ota.File) ([]job.Request, error) {
	if f.Architecture == store.Ensemble {
		return nil, nil
	}
	parts := []job.Part{{Modality: job.TextModality, Text: "Hello"}}
	switch model.KindOf(f.Architecture) {
	case model.Embedding:
		return []job.Request{{Op: job.Embed, Parts: parts}}, nil
	case model.Speech:
		return []job.Request{{Op: job.Transcribe, Parts: []job.Part{sampleAudio()}}}, nil
	case model.Classifier:
		return []job.Request{{Op: job.Generate, Parts: []job.Part{sampleImage()}}}, nil
	case model.VisionText:
		parts = []job.Part{sampleImage(), parts[0]}
	}
	header, err := load.ReadSketch(f.Sketch)
	if err != nil {
		return nil, err
	}
	_, chats := header.Meta.String("tokenizer.chat_template")
	return []job.Request{{Op: job.Generate, Parts: parts, Raw: !chats, MaxTokens: new(int32(4)), IgnoreEOS: true}}, nil
}

// parseTests reads tests of the model ref, laid out as a file of jobs may be.
func parseTests(data []byte, ref string) (tests []test, err error) {
	if len(data) == 0 {
		return nil, nil
	}
	texts, err := job.Split(data)
	if err != nil {
		return nil, fmt.Errorf("the self-tests: %w", err)
	}
	for i, text := range texts {
		t := test{label: fmt.Sprintf("self-test %d", i+1)}
		if err := t.parse(text); err != nil {
			return nil, fmt.Errorf("%s: %w", t.label, err)
		}
		t.request.Model = ref
		tests = append(tests, t)
	}
	return tests, nil
}

func (t *test) parse(text []byte) (err error) {
	var fields struct {
		Job     json.RawMessage `json:"job"`
		Expect  map[string]any  `json:"expect"`
		Matches *string         `json:"matches"`
	}
	d := json.NewDecoder(bytes.NewReader(text))
	d.DisallowUnknownFields()
	if err := d.Decode(&fields); err != nil || fields.Job == nil {
		return errors.New(`a test is {"job": {…}}, and may also have "expect": {…} and "matches": "REGEX"`)
	}
	if t.request, err = job.Parse(fields.Job); err != nil {
		return err
	}
	if t.request.Model != "" || !slices.Contains([]job.Op{job.Generate, job.Embed, job.Transcribe}, t.request.Op) {
		return errors.New(`its job must generate, embed or transcribe, and name no "model": it runs on the release`)
	}
	if t.expect = fields.Expect; fields.Matches != nil {
		t.matches, err = regexp.Compile(*fields.Matches)
	}
	return err
}

func runTests(ctx context.Context, runner job.Runner, tests []test) error {
	for _, t := range tests {
		if err := t.run(ctx, runner); err != nil {
			return cmp.Or(context.Cause(ctx), fmt.Errorf("%s: %w", t.label, err))
		}
	}
	return nil
}

func (t test) run(ctx context.Context, runner job.Runner) error {
	limit := cmp.Or(t.request.Timeout(), testTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it did not finish in %v", limit))
	defer cancel()
	result, err := runner.Run(ctx, t.request.Seeded(), func(job.Event) {})
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return t.judge(result.Ended(t.request.ID, nil))
}

func (t test) judge(result job.Result) error {
	if text := job.Or(result.Answer, job.Answer{}).Text; t.matches != nil && !t.matches.MatchString(text) {
		return fmt.Errorf("the text %.120q does not match %.120q", text, t.matches)
	}
	var got any
	encoded, err := json.Marshal(result) // it fails on numbers that are not finite
	if err == nil {
		err = json.Unmarshal(encoded, &got)
	}
	return cmp.Or(err, contains("result", got, t.expect))
}

// contains reports where got lacks something of want. Objects may have more members.
func contains(path string, got, want any) error {
	switch want := want.(type) {
	case map[string]any:
		object, _ := got.(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(want)) {
			if err := contains(path+"."+key, object[key], want[key]); err != nil {
				return err
			}
		}
		return nil
	case []any:
		if list, _ := got.([]any); len(list) == len(want) {
			var err error
			for i := range want {
				err = cmp.Or(err, contains(fmt.Sprintf("%s[%d]", path, i), list[i], want[i]))
			}
			return err
		}
	default:
		if got == want {
			return nil
		}
	}
	return fmt.Errorf("%s is %.120s, not %.120s", path, job.Encode(got), job.Encode(want))
}
