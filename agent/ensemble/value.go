package ensemble

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/pipit/pipit/agent/job"
)

// A dataType is what a value holds.
type dataType struct {
	element string
	length  int // of a list of numbers: anyLength, or 0 for a single value
}

const anyLength = -1

var (
	textType   = dataType{element: job.TextModality}
	jsonType   = dataType{element: "json"}
	numberType = dataType{element: "number"}
	imageType  = dataType{element: job.ImageModality}
	videoType  = dataType{element: job.VideoModality}
	audioType  = dataType{element: job.AudioModality}
	// printable is for an input that takes all but media.
	printable = dataType{element: "text, json or number"}
)

func vectorType(length int) dataType { return dataType{numberType.element, length} }

func readType(element string, dims json.RawMessage) (dataType, error) {
	t := dataType{element: element}
	if !t.isMedia() && t != textType && t != jsonType && t != numberType {
		return t, invalid(`"data_type" must be text, json, number, image, video or audio, not %.40q`, element)
	}
	if dims == nil {
		return t, nil
	}
	var lengths []int32
	if json.Unmarshal(dims, &lengths) != nil || t != numberType || len(lengths) != 1 || lengths[0] == 0 || lengths[0] < anyLength {
		return t, invalid(`"dims" is only for a list of numbers: [384] for 384 of them, or [-1] for any number; it cannot be %.40s for %s`, dims, t)
	}
	return vectorType(int(lengths[0])), nil
}

func (t dataType) String() string {
	if t.length == 0 {
		return t.element
	}
	return fmt.Sprintf("%s with dims [%d]", t.element, t.length)
}

func (t dataType) isMedia() bool { return t == imageType || t == videoType || t == audioType }

// accepts reports whether every value of the type given is one of t.
func (t dataType) accepts(given dataType) bool {
	return t == given || t == printable && !given.isMedia() || t == vectorType(anyLength) && given.length != 0
}

// A value passes from step to step, and never changes.
type value struct {
	text string    // a text itself, or the JSON of the other printable types
	part *job.Part // media
}

// values are a step's inputs or outputs, by its model's names for them.
type values map[string]value

// jsonValue fails for a number that is not finite.
func jsonValue(v any) (value, error) {
	text, err := json.Marshal(v)
	if err != nil {
		return value{}, job.Errorf(job.InvalidModel, `%v; check the model with "pipit model verify"`, err)
	}
	return value{text: string(text)}, nil
}

// size leaves out media, which only a job's inputs are.
func (v value) size() int64 { return int64(len(v.text)) }

// encode returns the JSON of a printable value.
func (t dataType) encode(v value) []byte {
	if t == textType {
		return job.Encode(v.text)
	}
	return []byte(v.text)
}

// decode reads a value that a sender gave as valid JSON.
func (t dataType) decode(text json.RawMessage) (value, error) {
	var v value
	var fits bool
	switch {
	case t.isMedia():
		return t.decodeMedia(text)
	case t == textType:
		fits = text[0] == '"' && json.Unmarshal(text, &v.text) == nil
	default:
		v.text, fits = string(job.Encode(text)), t == jsonType || t.holdsNumbers(text)
	}
	if !fits {
		return v, job.Errorf(job.InvalidJob, "it must be of the type %s, not %.40s", t, text)
	}
	return v, nil
}

func (t dataType) holdsNumbers(text json.RawMessage) bool {
	numbers := []*float64{nil}
	var into any = &numbers
	if t.length == 0 {
		into = &numbers[0]
	}
	return json.Unmarshal(text, into) == nil && len(numbers) > 0 && !slices.Contains(numbers, nil) &&
		(t.length <= 0 || len(numbers) == t.length)
}

// decodeMedia takes a file in base64, or a part.
func (t dataType) decodeMedia(text json.RawMessage) (value, error) {
	if text[0] == '{' {
		r, err := job.Parse(fmt.Appendf(nil, `{"parts":[%s]}`, text))
		if err != nil {
			return value{}, err
		}
		return t.fromPart(r.Parts[0])
	}
	part := job.Part{Modality: t.element}
	if t == videoType || text[0] != '"' || json.Unmarshal(text, &part.Data) != nil || len(part.Data) == 0 {
		return value{}, job.Errorf(job.InvalidPart, "it must be a part of the modality %s, or an image or audio file in base64, not %.40s", t, text)
	}
	return value{part: &part}, nil
}

func (t dataType) fromPart(p job.Part) (value, error) {
	switch {
	case p.Modality != t.element || t == textType && p.Kind != "":
		return value{}, job.Errorf(job.InvalidPart, "it must be of the type %s, which this %s part is not", t, p.Modality)
	case t == textType:
		return value{text: p.Text}, nil
	}
	return value{part: &p}, nil
}
