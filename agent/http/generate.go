package http

import (
	"cmp"
	"time"

	"github.com/pipit/pipit/agent/job"
)

// A style words the choices of a chat or of a completion. In a stream, each choice is a chunk.
type style interface {
	objects() (whole, chunk string)
	whole(*job.Answer) any
	step(job.Event) []any
	closing(*job.Answer) []any
}

// An envelope is a response, or a chunk of one.
type envelope struct {
	ID          string `json:"id"`
	Object      string `json:"object"`
	Created     int64  `json:"created"`
	Model       string `json:"model"`
	Fingerprint string `json:"system_fingerprint,omitempty"`
	Choices     []any  `json:"choices"`
	Usage       *usage `json:"usage,omitempty"`

	// These are not OpenAI's.
	Seed    *uint64      `json:"seed,omitempty"`
	Timings *job.Timings `json:"timings,omitempty"`
}

type usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	TotalTokens      int `json:"total_tokens"`
	Details          struct {
		CachedTokens int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
}

func newUsage(u job.Usage) *usage {
	out := &usage{PromptTokens: u.PromptTokens, CompletionTokens: u.CompletionTokens, TotalTokens: u.PromptTokens + u.CompletionTokens}
	out.Details.CachedTokens = u.CachedTokens
	return out
}

func (x *exchange) generate(g generation, s style) error {
	whole, chunk := s.objects()
	e := envelope{ID: g.ID, Object: chunk, Created: time.Now().Unix(), Model: g.Model}
	stream, withUsage, seed := g.Stream, g.withUsage, g.Seed // so that the request is garbage while the response is written
	result, err := x.answer(g.Request, func(event job.Event) { x.chunks(e, s.step(event)) })
	if err != nil {
		return err
	}
	model := job.Or(result.Model, job.Model{})
	e.Model, e.Fingerprint = cmp.Or(e.Model, model.Name), model.Digest
	last := e
	last.Usage, last.Seed, last.Timings = newUsage(result.Usage), seed, result.Timings
	if !stream {
		last.Object, last.Choices = whole, []any{s.whole(result.Answer)}
		return x.replyJSON(last)
	}
	x.chunks(e, s.closing(result.Answer))
	if withUsage {
		last.Choices = []any{}
		x.event(last)
	}
	x.frame("data: ", []byte("[DONE]"))
	return nil
}

func (x *exchange) chunks(e envelope, choices []any) {
	for i := range choices {
		e.Choices = choices[i : i+1]
		x.event(e)
	}
}
