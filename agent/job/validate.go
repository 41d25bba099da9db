package job

import (
	"cmp"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// Limits on a job's fields.
const (
	maxModelName    = 256
	maxStops        = 16
	maxStopBytes    = 256
	maxAlternatives = 20
	maxEmbedTexts   = 2048
	maxTilesAlong   = 6 // as far as the tokens that name tiles go
	maxBatchSize    = 64
	maxTimeoutS     = 7 * 24 * 3600
)

// Validate checks all that can be checked without the model. Parse calls it;
// whoever builds a Request must.
func (r Request) Validate() error {
	r.Op = cmp.Or(r.Op, Generate)
	if err := cmp.Or(checkOp(r.Op), r.checkApply(), r.checkSize()); err != nil {
		return err
	}
	return cmp.Or(
		checkModelName(r.Model), r.checkNames(), r.checkInput(), checkParts(r.Parts, "parts"), checkMessages(r.Messages),
		r.checkRanges(), r.checkStops(), r.checkConstraint(), r.checkTools(), r.check(),
	)
}

func checkOp(op Op) error {
	if !slices.Contains([]Op{Generate, Embed, Transcribe, Load, Unload, Cancel}, op) {
		return invalid(`"op" must be generate, embed, transcribe, load, unload or cancel, not %.40q`, op)
	}
	return nil
}

// checkApply refuses a field that the operation would ignore.
func (r Request) checkApply() error {
	value, first := reflect.ValueOf(r), ""
	known := fieldsOf(value.Type())
	for name, f := range known {
		ops := f.Tag.Get("ops")
		given := ops != "" && !value.FieldByIndex(f.Index).IsZero()
		if given && !slices.Contains(strings.Fields(ops), string(r.Op)) && (first == "" || name < first) {
			first = name
		}
	}
	if first == "" {
		return nil
	}
	return invalid("%q does not apply to the op %s; it belongs to %s", first, r.Op, strings.ReplaceAll(known[first].Tag.Get("ops"), " ", ", "))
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
	switch r.Op {
	case Generate:
		return cmp.Or(r.checkPrompt(), r.checkEnsembleInputs())
	case Embed:
		return r.checkTexts()
	case Transcribe:
		return r.checkSpeech()
	}
	return nil
}

func (r Request) checkEnsembleInputs() error {
	for name, value := range r.Inputs {
		if err := checkJSON("inputs."+name, value); err != nil {
			return err
		}
	}
	return nil
}

func (r Request) checkTexts() error {
	switch texts, empty := len(r.Input)+len(r.Parts), slices.Index(r.Input, ""); {
	case texts == 0:
		return invalid(`the op embed needs "input", a text or a list of texts`)
	case len(r.Input) > 0 && len(r.Parts) > 0:
		return invalid(`the job has both "input" and "parts"; keep one`)
	case texts > maxEmbedTexts:
		return Errorf(TooLarge, `the job has %d texts, over the limit of %d; send them in several jobs`, texts, maxEmbedTexts)
	case empty >= 0:
		return invalid(`"input[%d]" is empty; leave it out`, empty)
	}
	return nil
}

var languagePattern = regexp.MustCompile(`^[A-Za-z][A-Za-z -]*$`)

func (r Request) checkSpeech() error {
	switch {
	case len(r.Parts) != 1:
		return invalid(`the op transcribe needs "parts" with one audio part, not %d parts`, len(r.Parts))
	case r.Parts[0].Modality != AudioModality:
		return Errorf(InvalidPart, `"parts[0]": the op transcribe takes the modality audio, not %.40q`, r.Parts[0].Modality)
	case r.Language != "" && (len(r.Language) > 32 || !languagePattern.MatchString(r.Language)):
		return invalid(`"language" must be a code such as "en", not %.40q`, r.Language)
	}
	return nil
}

func (r Request) checkPrompt() error {
	const names = `"prompt", "messages", "parts" and an ensemble's "inputs"`
	switch inputs := min(len(r.Prompt), 1) + min(len(r.Messages), 1) + min(len(r.Parts), 1) + min(len(r.Inputs), 1); {
	case inputs == 0:
		return invalid("the job needs one of %s, and not an empty one", names)
	case inputs > 1:
		return invalid("the job has more than one of %s; keep one", names)
	case r.Raw && r.Prompt == "" && len(r.Parts) == 0:
		return invalid(`"raw" applies only to "prompt" and "parts"`)
	case r.Raw && r.Think:
		return invalid(`"think" is a switch of the chat template, which "raw" skips; keep one`)
	case r.Raw && len(r.Tools) > 0:
		return invalid(`"tools" go to the chat template, which "raw" skips; keep one`)
	}
	return nil
}

func (r Request) checkRanges() error {
	return cmp.Or(
		within("timeout_s", r.TimeoutS, 0.001, maxTimeoutS),
		within("max_tokens", r.MaxTokens, 1, math.MaxInt32),
		within("image_tiles", r.ImageTiles, 1, maxTilesAlong),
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
