package decode

import (
	"context"
	"slices"
	"time"

	"github.com/pipit/pipit/quant/constrain"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/sample"
)

// job is one call to Generate. The Engine's goroutine owns it from start until chunks is closed.
type job struct {
	Request
	ctx       context.Context
	streaming bool
	chunks    chan string // has room for every chunk, so sending never waits

	sampling     *sample.State
	text         text
	alternatives []sample.Logprob // backs those of result.Logprobs
	parted       int              // the most tokens that the prompt had in common with an earlier one
	width        int              // of an embedding

	began      time.Time     // when it got its sequence
	begun      bool          // it has taken what it can from the cache
	generating bool          // the model has made a choice
	setup      time.Duration // of the drafter, until then. Having paid that is no reason to stop drafting

	result Result
	err    error
}

// newJob allocates for the whole generation, so that the loop does not have to.
func newJob(ctx context.Context, r Request, l model.Limits, streaming bool) *job {
	if room := l.Context - len(r.Prompt); r.MaxTokens == 0 || r.MaxTokens > room {
		r.MaxTokens = room
	}
	if r.Constraint == nil {
		r.Constraint = constrain.Passthrough{}
	}
	n := r.MaxTokens
	j := &job{Request: r, ctx: ctx, streaming: streaming, sampling: sample.NewState(r.Sampling, n)}
	j.nameEmbeddings(l.Width)
	j.text.init(r.Stop, n)
	j.result.Tokens = make([]int32, 0, n)
	if r.Logprobs != nil {
		j.result.Logprobs = make([]TokenLogprob, 0, n)
		j.alternatives = make([]sample.Logprob, 0, n**r.Logprobs)
	}
	if !streaming {
		n = 0
	}
	j.chunks = make(chan string, n)
	return j
}

func (j *job) begin(cached int) {
	j.begun, j.result.CachedTokens = true, min(cached, len(j.Prompt))
}

// choose samples the next token and records its probability if that was asked for.
func (j *job) choose(s *sample.Sampler, logits []float32, position int) (int32, error) {
	if !j.generating {
		j.generating, j.result.PromptTime = true, time.Since(j.began)
	}
	token, err := s.Sample(j.sampling, logits, position)
	if err != nil || j.Logprobs == nil {
		return token, err
	}
	logprob, all, err := s.Logprobs(j.alternatives, logits, token, *j.Logprobs)
	if err != nil {
		return 0, err
	}
	j.result.Logprobs = append(j.result.Logprobs, TokenLogprob{token, logprob, slices.Clip(all[len(j.alternatives):])})
	j.alternatives = all
	return token, nil
}

// force is choose for a token that has no alternative.
func (j *job) force(token int32) {
	j.result.Forced++
	if j.Logprobs != nil {
		before := len(j.alternatives)
		if *j.Logprobs > 0 {
			j.alternatives = append(j.alternatives, sample.Logprob{Token: token})
		}
		j.result.Logprobs = append(j.result.Logprobs, TokenLogprob{token, 0, slices.Clip(j.alternatives[before:])})
	}
}

// accept adds a token, sends at most one chunk and reports whether the job is done.
func (j *job) accept(token int32, v Vocabulary) (done bool, err error) {
	j.result.Tokens = append(j.result.Tokens, token)
	j.sampling.Accept(token)
	finish := j.write(token, v)
	if n := len(j.result.Tokens); finish != "" || n < j.ChunkTokens || n%max(j.ChunkTokens, 1) == 0 {
		if chunk := j.text.release(); chunk != "" && j.streaming {
			j.chunks <- chunk
		}
	}
	if finish == FinishLength && !j.Constraint.Complete() {
		return true, ErrUnmet
	}
	j.result.Finish = finish
	return finish != "", nil
}

// write adds a token to the text, and returns the reason to finish if there is one.
func (j *job) write(token int32, v Vocabulary) string {
	ends, full := v.Ends(token) && !j.IgnoreEOS, len(j.result.Tokens) == j.MaxTokens
	if !ends {
		j.text.write(v.Piece(token))
		j.text.write([]byte(j.Shown[token]))
	}
	if ends || full {
		j.text.close()
	}
	switch {
	case ends || j.text.stopped:
		return FinishStop
	case full:
		return FinishLength
	}
	return ""
}

// finish hands the job back to its caller.
func (j *job) finish(err error) {
	if elapsed := time.Since(j.began); j.generating {
		j.result.GenTime = elapsed - j.result.PromptTime
	} else {
		j.result.PromptTime = elapsed
	}
	j.result.Text, j.err = j.text.released(), err
	close(j.chunks)
}
