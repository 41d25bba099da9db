package http

import (
	"cmp"
	"encoding/json"
	"unicode/utf8"

	"github.com/pipit/pipit/agent/job"
)

func complete(x *exchange) error {
	f, err := x.form()
	if err != nil {
		return err
	}
	g, err := readCompletion(f)
	if err != nil {
		return err
	}
	return x.generate(g, textStyle{})
}

func readCompletion(f *form) (generation, error) {
	var prompts job.Texts
	switch {
	case json.Unmarshal(f.texts("prompt", ""), &prompts) != nil || len(prompts) == 0:
		f.reject(invalid("prompt", `"prompt" must be a text`))
	case len(prompts) > 1:
		f.reject(unsupported("prompt", "send one prompt in each request"))
	}
	s := settings{"raw": job.Encode(true), "prompt": job.Encode(cmp.Or(prompts...))}
	s.copy(f, "logprobs")
	f.only("best_of", "1")
	f.only("echo", "false")
	f.only("suffix", `""`)
	return s.generate(f, "cmpl")
}

type textChoice struct {
	Index        int           `json:"index"`
	Text         string        `json:"text"`
	Logprobs     *textLogprobs `json:"logprobs"`
	FinishReason *string       `json:"finish_reason"`
}

type textStyle struct{}

func (textStyle) objects() (whole, chunk string) { return "text_completion", "text_completion" }

func (textStyle) whole(a *job.Answer) any {
	return textChoice{Text: a.Text, Logprobs: newTextLogprobs(a.Logprobs), FinishReason: finishReason(a)}
}

func (textStyle) step(e job.Event) []any { return []any{textChoice{Text: e.Text}} }

func (textStyle) closing(a *job.Answer) []any {
	return []any{textChoice{Logprobs: newTextLogprobs(a.Logprobs), FinishReason: finishReason(a)}}
}

type textLogprobs struct {
	Tokens   []string             `json:"tokens"`
	Logprobs []float64            `json:"token_logprobs"`
	Top      []map[string]float64 `json:"top_logprobs"` // with the chosen token
	Offsets  []int                `json:"text_offset"`  // characters of the tokens before
}

func newTextLogprobs(tokens []job.TokenLogprob) *textLogprobs {
	if len(tokens) == 0 {
		return nil
	}
	l, offset := &textLogprobs{}, 0
	for _, t := range tokens {
		top := map[string]float64{t.Token: t.Logprob}
		for _, other := range t.Top {
			if _, taken := top[other.Token]; !taken { // parts of characters look alike
				top[other.Token] = other.Logprob
			}
		}
		l.Tokens, l.Logprobs = append(l.Tokens, t.Token), append(l.Logprobs, t.Logprob)
		l.Top, l.Offsets = append(l.Top, top), append(l.Offsets, offset)
		offset += utf8.RuneCountInString(t.Token)
	}
	return l
}
