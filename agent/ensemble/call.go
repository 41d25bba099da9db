package ensemble

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/models"
)

// arguments returns a job's values for the graph's inputs, or refuses the job.
func (g *Graph) arguments(r job.Request) (values, error) {
	if err := checkFields(r); err != nil {
		return nil, err
	}
	if r.Inputs == nil {
		return g.onlyArgument(r)
	}
	for _, name := range sortedKeys(r.Inputs) {
		if names := g.inputNames(); !slices.Contains(names, name) {
			return nil, job.Errorf(job.InvalidJob, "%s has no input %.64q; %s", r.Model, name, choices(name, names))
		}
	}
	all := values{}
	for _, in := range g.inputs {
		text := bytes.TrimSpace(r.Inputs[in.name])
		if len(text) == 0 {
			return nil, job.Errorf(job.InvalidJob, `"inputs" lacks %q, of the type %s`, in.name, in.dataType)
		}
		var err error
		if all[in.name], err = in.decode(text); err != nil {
			return nil, in.blame(err)
		}
	}
	return all, nil
}

// checkArguments also reads the headers of images, so that a bad one is refused before any model is loaded.
func (g *Graph) checkArguments(r job.Request) error {
	arguments, err := g.arguments(r)
	for _, in := range g.inputs {
		if part := arguments[in.name].part; part != nil {
			if err := models.CheckImages(*part); err != nil {
				return in.blame(err)
			}
		}
	}
	return err
}

func (p port) blame(err error) error { return within(fmt.Sprintf("the input %q", p.name), err) }

func (g *Graph) inputNames() (names []string) {
	for _, in := range g.inputs {
		names = append(names, in.name)
	}
	return names
}

// onlyArgument lets a job that is made for a model call an ensemble with one input.
func (g *Graph) onlyArgument(r job.Request) (values, error) {
	parts := partsOf(r)
	if len(parts) != 1 || len(g.inputs) != 1 {
		return nil, job.Errorf(job.InvalidJob, `%s is an ensemble: give it "inputs" with %.300q; a prompt, one part or one user's message `+
			`can stand only for a sole input`, r.Model, g.inputNames())
	}
	in := g.inputs[0]
	v, err := in.fromPart(parts[0])
	if err != nil {
		return nil, in.blame(err)
	}
	return values{in.name: v}, nil
}

// partsOf returns those of a job that is one turn of the user.
func partsOf(r job.Request) []job.Part {
	switch {
	case r.Prompt != "":
		return []job.Part{{Modality: job.TextModality, Text: r.Prompt}}
	case len(r.Messages) != 1 || r.Messages[0].Role != "user":
		return r.Parts
	case r.Messages[0].Parts != nil:
		return r.Messages[0].Parts
	}
	return []job.Part{{Modality: job.TextModality, Text: r.Messages[0].Content}}
}

// checkFields refuses a field that an ensemble would ignore.
func checkFields(r job.Request) error {
	if r.Op != job.Generate && r.Op != job.Transcribe {
		return job.Errorf(job.InvalidJob, `%s is an ensemble, which does not take the op %s; leave out "op", and give it "inputs"`, r.Model, r.Op)
	}
	r.Prompt, r.Messages, r.Parts, r.Inputs, r.Versions = "", nil, nil, nil, nil
	var given map[string]json.RawMessage
	if err := json.Unmarshal(job.Encode(r), &given); err != nil {
		return err
	}
	own := []string{"id", "op", "model", "priority", "timeout_s", "seed", "stream"}
	for _, name := range sortedKeys(given) {
		if inherited[name] == nil && !slices.Contains(own, name) {
			return job.Errorf(job.InvalidJob, `%q does not apply to the ensemble %s; put it in the "settings" of a step`, name, r.Model)
		}
	}
	return nil
}
