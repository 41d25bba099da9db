package route

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/pipit/pipit/agent/fill"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/reply"
	"github.com/pipit/pipit/quant/constrain"
	"github.com/pipit/pipit/quant/decode"
)

func (r *Route) prepareJob() error {
	if r.settings.Op == "" && r.Payload == job.AudioModality && r.Prompt == "" && r.Inputs == nil {
		r.settings.Op = job.Transcribe
	}
	r.settings.Op, r.settings.Transient = cmp.Or(r.settings.Op, job.Generate), true
	if r.Prompt == "" && !r.isMedia() && r.Inputs == nil {
		r.Prompt = "{{" + payloadField + "}}"
	}
	switch op := r.settings.Op; {
	case op != job.Generate && op != job.Embed && op != job.Transcribe:
		return faultAt("op", `"op" must be generate, embed or transcribe, not %.40q`, op)
	case r.Inputs != nil && r.Prompt+r.System != "":
		return faultAt("inputs", `an ensemble's "inputs" take the place of "prompt" and "system"; keep one`)
	case len(fill.Parse(r.System).Fields()) > 0:
		return faultAt("system", `"system" has no fields, so that a payload cannot give orders; put them in "prompt"`)
	}
	r.prompt = fill.Parse(r.Prompt)
	r.fields = r.prompt.Fields()
	return cmp.Or(r.checkFields("prompt", r.prompt), r.prepareInputs(), r.checkJob())
}

func (r *Route) prepareInputs() error {
	r.inputs = map[string]fill.Template{}
	for _, name := range slices.Sorted(maps.Keys(r.Inputs)) {
		text := gjson.ParseBytes(r.Inputs[name])
		if text.Type != gjson.String {
			continue
		}
		t := fill.Parse(text.Str)
		if r.inputs[name] = t; r.isFile(t) {
			continue
		}
		if err := r.checkFields("inputs."+name, t); err != nil {
			return err
		}
		r.fields = append(r.fields, t.Fields()...)
	}
	return nil
}

func (r *Route) isFile(t fill.Template) bool {
	name, _ := t.Only()
	return name == payloadField && r.isMedia()
}

// checkJob tries the job on a stand-in for an input.
func (r *Route) checkJob() error {
	v := values{}
	for _, name := range r.fields {
		v[name] = gjson.Parse("1")
	}
	if _, err := r.request(v, []byte("1")); err != nil {
		return errors.New(job.AsError(err).Message)
	}
	// Every command reads the file, so a very large grammar is left for its job to judge.
	if err := reply.Check(r.settings, constrain.ModestBudget()); err != nil && !errors.Is(err, job.TooLarge) {
		return faultAt("constraint", "its constraint or tools: %w", err)
	}
	return nil
}

func (r *Route) request(v values, payload []byte) (job.Request, error) {
	j := r.settings
	j.ID = "route:" + r.Name + ":" + rand.Text()[:8]
	prompt, err := v.fill(r.prompt)
	switch {
	case r.Inputs != nil:
		j.Inputs, err = r.fillInputs(v, payload)
	case r.isMedia():
		if j.Parts = []job.Part{{Modality: r.Payload, Data: payload}}; prompt != "" {
			j.Parts = append(j.Parts, job.Part{Modality: job.TextModality, Text: prompt})
		}
	case j.Op == job.Embed:
		j.Input = job.Texts{prompt}
	default:
		j.Prompt = prompt
	}
	if r.System != "" {
		j.Messages = []job.Message{{Role: "system", Content: r.System}, {Role: "user", Content: j.Prompt, Parts: j.Parts}}
		j.Prompt, j.Parts = "", nil
	}
	return j, cmp.Or(err, j.Validate())
}

// fillInputs keeps the type of a JSON value that stands alone.
func (r *Route) fillInputs(v values, payload []byte) (map[string]json.RawMessage, error) {
	inputs := maps.Clone(r.Inputs)
	for name, t := range r.inputs {
		text, err := v.fill(t)
		switch field, _ := t.Only(); {
		case err != nil:
			return nil, err
		case r.isFile(t):
			inputs[name] = job.Encode(payload)
		case v[field].Raw != "":
			inputs[name] = json.RawMessage(v[field].Raw)
		default:
			inputs[name] = job.Encode(text)
		}
	}
	return inputs, nil
}

// answer returns what goes to the output, which is never part of an answer.
func (r *Route) answer(result job.Result) ([]byte, error) {
	a := job.Or(result.Answer, job.Answer{})
	switch {
	case result.Error != nil:
		return nil, result.Error
	case result.Status != job.Done:
		return nil, job.ErrCancelled
	case a.FinishReason == decode.FinishLength:
		return nil, errors.New(`the answer ran out of tokens; raise "max_tokens", or set a constraint`)
	case len(a.ToolCalls) > 0:
		return job.Encode(a.ToolCalls), nil
	case len(result.Embeddings) > 0:
		return job.Encode(result.Embeddings[0]), nil
	case len(result.Outputs) > 1 || len(result.Outputs) == 1 && a.Text == "":
		return job.Encode(result.Outputs), nil
	}
	return r.plain(a.Text)
}

// plain drops white space that means nothing.
func (r *Route) plain(text string) ([]byte, error) {
	var compact bytes.Buffer
	switch c := r.settings.Constraint; {
	case strings.TrimSpace(text) == "":
		return nil, errors.New("the answer is empty")
	case c == nil:
		return []byte(strings.TrimSpace(text)), nil
	case c.JSON || c.JSONSchema != nil:
		err := json.Compact(&compact, []byte(text))
		return compact.Bytes(), err
	}
	return []byte(text), nil
}
