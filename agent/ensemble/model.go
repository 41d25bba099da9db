package ensemble

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/pipit/pipit/agent/job"
)

// modelRoom is set aside for a model's outputs until their size is known.
const modelRoom = 32 << 10

// A modelStep runs a job on a stored model.
type modelStep struct {
	kind
	request  job.Request                // without its input
	settings map[string]json.RawMessage // as the file has them
	used     map[string]string          // its output_map
}

func prepareModel(s *fileStep, m member) (signature, action, error) {
	step := &modelStep{kind: kindOf(m), used: s.outputs}
	step.settings, _ = job.Members(s.settings, "") // Parse has read them
	if err := cmp.Or(step.checkSettings(), step.readSettings(), step.checkJSON()); err != nil {
		return signature{}, nil, err
	}
	step.request.Model = m.Ref()
	return step.signature, step, nil
}

func (s *modelStep) checkSettings() error {
	for _, name := range sortedKeys(s.settings) {
		switch name {
		case "id", "op", "model", "stream", "priority", "timeout_s":
			return invalid(`"settings" cannot have %q, which belongs to the ensemble's job`, name)
		case "prompt", "parts", "input", "inputs":
			return invalid(`"settings" cannot have %q; inputs come through "input_map", and fixed text from %s`, name, templateName)
		case "raw":
			return invalid(`"settings" cannot have "raw": text from a job or another step must stay text`)
		case "messages":
			if _, converses := s.inputs["prompt"]; !converses {
				return invalid(`"messages" is only for a model that takes a prompt`)
			}
		}
	}
	return nil
}

// readSettings parses them as the job that they will be part of, with a stand-in for its input.
func (s *modelStep) readSettings() (err error) {
	members := map[string]any{"op": s.op}
	for name, setting := range s.settings {
		members[name] = setting
	}
	switch {
	case s.op == job.Embed:
		members["input"] = "text"
	case s.op == job.Transcribe:
		members["parts"] = []job.Part{{Modality: job.AudioModality, Data: []byte("audio")}}
	case s.settings["messages"] == nil:
		members["prompt"] = "text"
	}
	if s.request, err = job.Parse(job.Encode(members)); err != nil {
		return within(`"settings"`, err)
	}
	s.request.Prompt = ""
	return nil
}

func (s *modelStep) checkJSON() error {
	_, gives := s.outputs[jsonKey]
	if c := job.Or(s.request.Constraint, job.Constraint{}); gives && s.used[jsonKey] != "" && !c.JSON && c.JSONSchema == nil {
		return invalid(`its output "json" needs a "constraint" with "json" or "json_schema" in "settings"`)
	}
	return nil
}

func (*modelStep) room(values) int64 { return modelRoom }

func (s *modelStep) run(ctx context.Context, f *firing) (values, error) {
	r := s.job(f)
	if err := r.Validate(); err != nil {
		return nil, err
	}
	var runErr, respondErr error
	f.result, runErr = f.runner.Run(ctx, r, func(e job.Event) {
		if e.Kind == job.Text && respondErr == nil {
			respondErr = s.pass(e, f)
		}
	})
	if err := cmp.Or(respondErr, runErr); err != nil {
		return nil, err
	}
	return s.values(s.read(f.result))
}

func (s *modelStep) job(f *firing) job.Request {
	r := s.request
	r.ID, r.Stream = f.job.ID, s.response != nil && (f.respond != nil || f.show != nil)
	if _, samples := s.inputs["prompt"]; samples {
		r.Seed = cmp.Or(r.Seed, &f.seed)
		for name, inherit := range inherited {
			if s.settings[name] == nil {
				inherit(&r, f.job)
			}
		}
	}
	s.fill(&r, f.inputs)
	return r
}

// inherited are the fields of an ensemble's job that hold for each step that does not set them.
var inherited = map[string]func(to, from *job.Request){
	"max_tokens":        func(to, from *job.Request) { to.MaxTokens = from.MaxTokens },
	"temperature":       func(to, from *job.Request) { to.Temperature = from.Temperature },
	"top_k":             func(to, from *job.Request) { to.TopK = from.TopK },
	"top_p":             func(to, from *job.Request) { to.TopP = from.TopP },
	"min_p":             func(to, from *job.Request) { to.MinP = from.MinP },
	"repeat_penalty":    func(to, from *job.Request) { to.RepeatPenalty = from.RepeatPenalty },
	"presence_penalty":  func(to, from *job.Request) { to.PresencePenalty = from.PresencePenalty },
	"frequency_penalty": func(to, from *job.Request) { to.FrequencyPenalty = from.FrequencyPenalty },
	"draft":             func(to, from *job.Request) { to.Draft = from.Draft },
}

func (s *modelStep) pass(e job.Event, f *firing) error {
	if f.show != nil {
		f.show(e.Text)
	}
	if f.respond == nil {
		return nil
	}
	response, err := s.values(s.response(e))
	if err != nil {
		return err
	}
	return f.respond(response)
}

// jsonText is an answer that a constraint has made JSON.
type jsonText string

// values converts the outputs that are used.
func (s *modelStep) values(outputs map[string]any) (all values, err error) {
	all = values{}
	for key := range s.used {
		switch out := outputs[key].(type) {
		case nil:
		case string:
			all[key] = value{text: out}
		case jsonText:
			if all[key] = (value{text: string(out)}); !json.Valid([]byte(out)) {
				return nil, job.Errorf(job.ConstraintUnmet, `the answer %.60q is not JSON; remove "stop" or "tools" from its settings`, out)
			}
		default:
			if all[key], err = jsonValue(out); err != nil {
				return nil, err
			}
		}
	}
	return all, nil
}
