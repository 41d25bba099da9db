package serial

import (
	"bytes"
	"encoding/json"
	"math"
	"sort"
	"unicode/utf8"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/firmware/link"
	"github.com/pipit/pipit/quant/decode"
)

// Limits on a reply's line, in bytes, with its CRC and its end.
const (
	leastLimit = 96 // beside the id; holds a failure with the longest code
	noLimit    = math.MaxInt32
)

// A form is how one job is answered.
type form struct {
	id     string
	sealed bool
	limit  int
	whole  bool // part of the text would break its constraint
	chunks int  // sent so far
}

// take reads the field that only a serial link has, and returns the job without it.
func (f *form) take(text []byte) ([]byte, error) {
	if !bytes.Contains(text, []byte(`"max_reply"`)) || !json.Valid(text) {
		return text, nil
	}
	members, err := job.Members(text, "")
	if err != nil {
		return text, err
	}
	var own struct {
		Max *int32 `json:"max_reply"`
	}
	if err = job.DecodeObject(job.Encode(map[string]json.RawMessage{"max_reply": members["max_reply"]}), "", &own); err == nil {
		f.limit = int(job.Or(own.Max, noLimit))
	}
	delete(members, "max_reply")
	return job.Encode(members), err
}

func (f form) check() error {
	if least := leastLimit + len(f.id); f.limit < least {
		return job.Errorf(job.InvalidJob, `"max_reply" must be at least %d with this id`, least)
	}
	return nil
}

// A reply is a result without what a small board has no use for.
type reply struct {
	ID           string                     `json:"id"`
	Status       job.Status                 `json:"status"`
	Error        *failure                   `json:"error,omitempty"`
	Text         *string                    `json:"text,omitempty"`
	FinishReason string                     `json:"finish_reason,omitempty"`
	ToolCalls    []job.ToolCall             `json:"tool_calls,omitempty"`
	Embeddings   [][]float32                `json:"embeddings,omitempty"`
	Outputs      map[string]json.RawMessage `json:"outputs,omitempty"`
	Chunks       int                        `json:"chunks,omitempty"`
	Cut          bool                       `json:"cut,omitempty"`
}

type failure struct {
	Code    job.Code `json:"code"`
	Message string   `json:"message,omitempty"`
}

func (f form) frame(value any) link.Frame {
	return link.Frame{Text: job.Encode(value), Sealed: f.sealed}
}

func (f form) fits(value any) bool { return f.frame(value).Size() <= f.limit }

// result returns the whole result, or under a limit the fullest reply that fits.
func (f form) result(r job.Result) link.Frame {
	if f.limit == noLimit {
		return f.frame(r)
	}
	p := reply{ID: f.id, Status: r.Status}
	switch {
	case r.Error != nil:
		p = f.failed(r.Error)
	case r.Status == job.Done:
		p = f.done(p, r)
	}
	return f.frame(p)
}

func (f form) failed(err *job.Error) reply {
	p := reply{ID: f.id, Status: job.Failed, Error: &failure{err.Code, err.Message}}
	if f.check() != nil { // no failure would fit, so this one may as well be readable
		f.limit = noLimit
	}
	if !f.fits(p) {
		p.Cut = true
		f.shorten(&p, &p.Error.Message)
	}
	return p
}

func (f form) done(p reply, r job.Result) reply {
	p.Embeddings, p.Outputs, p.Chunks = r.Embeddings, r.Outputs, f.chunks
	if r.Answer != nil {
		p.FinishReason, p.ToolCalls = r.FinishReason, r.ToolCalls
		if r.Text != "" && len(r.Outputs) == 1 { // which is that text
			p.Outputs = nil
		}
		if r.Text != "" || !p.structured() {
			p.Text = new(r.Text)
		}
	}
	if !f.fits(p) && p.FinishReason == decode.FinishStop {
		p.FinishReason = ""
	}
	if f.fits(p) {
		return p
	}
	return f.cut(p, f.whole || r.Outputs != nil)
}

func (p reply) structured() bool { return len(p.ToolCalls)+len(p.Embeddings)+len(p.Outputs) > 0 }

// cut takes a reply that does not fit.
func (f form) cut(p reply, whole bool) reply {
	switch {
	case p.structured() || whole && f.chunks == 0:
		return f.failed(job.Errorf(job.TooLarge, `raise "max_reply" to %d; this answer cannot be cut`, f.frame(p).Size()))
	case f.chunks > 0:
		p.Cut, p.Text = true, nil
	default:
		p.Cut = true
		f.shorten(&p, p.Text)
	}
	return p
}

// chunk returns a line with as much of text as fits, and the rest.
func (f form) chunk(text string) (frame link.Frame, rest string) {
	c := struct {
		ID   string `json:"id"`
		Seq  int    `json:"seq"`
		Text string `json:"text"`
	}{f.id, f.chunks, text}
	if len(text) > f.limit || !f.fits(c) {
		f.shorten(&c, &c.Text)
	}
	return f.frame(c), text[len(c.Text):]
}

// shorten leaves the most whole characters in text, a field of value, with which that fits.
func (f form) shorten(value any, text *string) {
	all := *text
	start := func(bytes int) string {
		for bytes > 0 && bytes < len(all) && !utf8.RuneStart(all[bytes]) {
			bytes--
		}
		return all[:bytes]
	}
	*text = start(sort.Search(min(len(all), f.limit), func(bytes int) bool { *text = start(bytes + 1); return !f.fits(value) }))
}
