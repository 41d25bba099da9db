package ensemble

import (
	"context"

	"github.com/pipit/pipit/agent/job"
)

// An action is what a step does. It is safe for concurrent use.
type action interface {
	// room returns the bytes to set aside for the outputs before it runs.
	room(inputs values) int64
	// run returns the outputs that are not streamed.
	run(ctx context.Context, f *firing) (values, error)
}

// A firing is one run of a step.
type firing struct {
	inputs values
	seed   uint64
	job    *job.Request // the ensemble's
	runner job.Runner
	// respond is nil unless a streamed output is used. It waits until the
	// stream has room for the response, and fails once the job has.
	respond func(values) error
	// show is nil unless the step's text is the job's. It takes that piece by piece.
	show func(text string)
	// result is set by a step that runs a model.
	result job.Result
}

// A signature is what a model takes and gives, by its own names.
type signature struct {
	inputs  map[string]input
	outputs map[string]output
}

type input struct {
	dataType
	optional bool
}

type output struct {
	dataType
	streamed bool // one for each response; all that are belong to one stream
}

// check sets a step's maps against the signature.
func (sig signature) check(s *fileStep, wires map[string]*wire) error {
	for _, key := range sortedKeys(s.inputs) {
		in, known := sig.inputs[key]
		if !known {
			return invalid(`"input_map" has the key %.64q, which is not an input of %s; %s`, key, s.model, choices(key, sortedKeys(sig.inputs)))
		}
		if given := wires[s.inputs[key]].dataType; !in.accepts(given) {
			return invalid("its input %q takes %s, but %q is %s", key, in.dataType, s.inputs[key], given)
		}
	}
	for _, key := range sortedKeys(sig.inputs) {
		if s.inputs[key] == "" && !sig.inputs[key].optional {
			return invalid(`its required input %q is missing from "input_map"`, key)
		}
	}
	for _, key := range sortedKeys(s.outputs) {
		if _, known := sig.outputs[key]; !known {
			return invalid(`"output_map" has the key %.64q, which is not an output of %s; %s`, key, s.model, choices(key, sortedKeys(sig.outputs)))
		}
	}
	return nil
}
