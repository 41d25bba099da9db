package ensemble

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/decode"
)

// An answer collects what a job gives back. The run's lock guards it.
type answer struct {
	ports   []port
	encoded [][]byte // for each, its values' JSON with commas between
	bytes   int
	limit   int

	spoken int // the port that is the job's text, or -1
	text   strings.Builder
	emit   func(job.Event)

	usage   job.Usage
	timings job.Timings
	cut     bool // a step ran out of tokens
}

func (g *Graph) newAnswer(limit int, emit func(job.Event)) *answer {
	a := &answer{ports: g.outputs, encoded: make([][]byte, len(g.outputs)), limit: limit, emit: emit}
	if a.spoken = a.only(textType); !slices.ContainsFunc(a.ports, func(p port) bool { return p.dataType == textType }) {
		a.spoken = a.only(jsonType)
	}
	return a
}

// only returns the index of the one output of a type, or -1.
func (a *answer) only(t dataType) int {
	is := func(p port) bool { return p.dataType == t }
	at := slices.IndexFunc(a.ports, is)
	if slices.ContainsFunc(a.ports[at+1:], is) {
		return -1
	}
	return at
}

func (p port) streamed() bool { return p.wire.stream.outer != nil }

// shows reports whether the job's text is the whole answer of s, which can then be shown as it comes.
func (a *answer) shows(s *step) bool {
	if a.spoken < 0 {
		return false
	}
	p := a.ports[a.spoken]
	return p.wire.producer == s && !p.streamed() && (p.wire.key == textKey || p.wire.key == jsonKey)
}

func (a *answer) show(text string) {
	if text != "" {
		a.text.WriteString(text)
		a.emit(job.Event{Kind: job.Text, Text: text})
	}
}

// add takes the next value of an output.
func (a *answer) add(index int, v value) error {
	p, first := a.ports[index], a.encoded[index] == nil
	encoded := p.encode(v)
	if a.bytes += len(encoded) + 1; a.bytes > a.limit {
		err := job.Errorf(job.TooLarge, "with the output %q the result is over the limit of %d bytes; send less input, or raise --max-result", p.name, a.limit)
		err.LimitBytes = a.limit
		return err
	}
	if !first {
		a.encoded[index] = append(a.encoded[index], ',')
	}
	a.encoded[index] = append(a.encoded[index], encoded...)
	switch {
	case index != a.spoken:
	case !p.streamed():
		a.show(strings.TrimPrefix(v.text, a.text.String()))
	case first || p.wire.key == chunkKey:
		a.show(v.text)
	default:
		a.show("\n" + v.text)
	}
	return nil
}

// count adds up what the steps' jobs took.
func (a *answer) count(r job.Result) {
	if r.Timings != nil {
		a.timings.PromptMS += r.Timings.PromptMS
		a.timings.GenMS += r.Timings.GenMS
	}
	if r.Answer == nil {
		return
	}
	a.cut = a.cut || r.FinishReason == decode.FinishLength
	a.usage.PromptTokens += r.Usage.PromptTokens
	a.usage.CachedTokens += r.Usage.CachedTokens
	a.usage.CompletionTokens += r.Usage.CompletionTokens
	a.usage.DraftedTokens += r.Usage.DraftedTokens
	a.usage.AcceptedTokens += r.Usage.AcceptedTokens
	a.usage.ForcedTokens += r.Usage.ForcedTokens
}

// partial returns the result of a job that did not finish.
func (a *answer) partial(r job.Request) job.Result {
	return job.Result{Answer: &job.Answer{Text: a.text.String(), Seed: job.Or(r.Seed, 0), Usage: a.usage}, Timings: new(a.timings)}
}

func (a *answer) complete(r job.Request) job.Result {
	result := a.partial(r)
	if result.FinishReason = decode.FinishStop; a.cut {
		result.FinishReason = decode.FinishLength
	}
	result.Outputs = map[string]json.RawMessage{}
	for i, p := range a.ports {
		if result.Outputs[p.name] = a.encoded[i]; p.streamed() {
			result.Outputs[p.name] = slices.Concat([]byte("["), a.encoded[i], []byte("]"))
		}
	}
	return result
}
