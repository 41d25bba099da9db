package job

import (
	"cmp"
	"math"
)

// Limits on a job's fields.
const (
	maxModelName    = 256
	maxStops        = 16
	maxStopBytes    = 256
	maxAlternatives = 20
	maxBatchSize    = 64
	maxTimeoutS     = 7 * 24 * 3600
)

// Validate checks the values of a job that was built rather than parsed.
func (r Request) Validate() error {
	return cmp.Or(checkModelName(r.Model), r.checkNames(), r.checkInput(), r.checkRanges(), r.checkStops(), r.check())
}

func checkModelName(name string) error {
	if len(name) > maxModelName {
		return invalid(`"model" must be the name of a stored model, not %.40q…`, name)
	}
	return nil
}

func (r Request) checkNames() error {
	const form = "1 to 128 of the characters A-Z a-z 0-9 . _ : -"
	switch {
	case r.ID != "" && !idPattern.MatchString(r.ID):
		return invalid(`"id" must be %s, not %.140q`, form, r.ID)
	case (r.Op == Load || r.Op == Unload) && r.Model == "":
		return invalid(`the op %s needs "model"`, r.Op)
	case r.Op == Cancel && !idPattern.MatchString(r.Target):
		return invalid(`the op cancel needs "target", the id of a job: %s`, form)
	case r.Op == Cancel && r.Target == r.ID:
		return invalid(`a cancel is a job too: give it an "id" other than its "target"`)
	}
	return nil
}

func (r Request) checkInput() error {
	inputs := min(len(r.Prompt), 1) + min(len(r.Messages), 1) + min(len(r.Parts), 1)
	switch {
	case r.Op != Generate:
		return nil
	case inputs == 0:
		return invalid(`the job needs one of "prompt", "messages" and "parts", and not an empty one`)
	case inputs > 1:
		return invalid(`the job has more than one of "prompt", "messages" and "parts"; keep one`)
	case r.Raw && r.Prompt == "":
		return invalid(`"raw" applies only to "prompt"`)
	case r.Raw && r.Think:
		return invalid(`"think" is a switch of the chat template, which "raw" skips; keep one`)
	}
	return nil
}

func (r Request) checkRanges() error {
	return cmp.Or(
		within("timeout_s", r.TimeoutS, 0.001, maxTimeoutS),
		within("max_tokens", r.MaxTokens, 1, math.MaxInt32),
		within("temperature", &r.Temperature, 0, 100),
		within("top_k", &r.TopK, 0, math.MaxInt32),
		within("top_p", r.TopP, 0, 1),
		within("min_p", &r.MinP, 0, 1),
		within("repeat_penalty", r.RepeatPenalty, 0.01, 100),
		within("presence_penalty", &r.PresencePenalty, -2, 2),
		within("frequency_penalty", &r.FrequencyPenalty, -2, 2),
		within("logprobs", r.Logprobs, 0, maxAlternatives),
	)
}

func within[T cmp.Ordered](name string, value *T, low, high T) error {
	if value == nil || (*value >= low && *value <= high) {
		return nil
	}
	return invalid("%q must be from %v to %v, not %v", name, low, high, *value)
}

func (r Request) checkStops() error {
	if len(r.Stop) > maxStops {
		return invalid(`"stop" has %d texts; the limit is %d`, len(r.Stop), maxStops)
	}
	for _, s := range r.Stop {
		if s == "" || len(s) > maxStopBytes {
			return invalid(`each text in "stop" must be 1 to %d bytes long, not %d`, maxStopBytes, len(s))
		}
	}
	return nil
}
