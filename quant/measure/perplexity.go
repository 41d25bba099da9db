package measure

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/pipit/pipit/quant/decode"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/sample"
)

// PerplexityResult is a model's perplexity on a text.
type PerplexityResult struct {
	Perplexity float64 `json:"perplexity"`
	StdErr     float64 `json:"std_err"`
	Chunks     int     `json:"chunks"`
	Scored     int     `json:"scored_tokens"`
}

// minContext is the shortest context that scores two tokens, as a standard error needs.
const minContext = 5

// Perplexity cuts tokens into chunks of m's context, drops the remainder and runs each chunk
// from an empty state. It scores the predictions made from the second half of each.
//
// tokens is the text alone. If bos is not -1, it is put in front of them, and then replaces the
// first token of every chunk. progress, if not nil, is told of each finished chunk.
func Perplexity(ctx context.Context, m decode.Model, tokens []int32, bos int32, progress func(done, total int)) (PerplexityResult, error) {
	if bos != -1 {
		tokens = slices.Concat([]int32{bos}, tokens)
	}
	l := m.Limits()
	if err := checkText(tokens, l); err != nil {
		return PerplexityResult{}, err
	}
	s := scorer{model: m, limits: l, sampler: sample.New(m.Vector(), l.Vocab)}
	chunks := len(tokens) / l.Context
	for i := range chunks {
		chunk := tokens[i*l.Context:][:l.Context]
		if bos != -1 {
			chunk[0] = bos
		}
		if err := s.run(ctx, chunk); err != nil {
			return PerplexityResult{}, err
		}
		if progress != nil {
			progress(i+1, chunks)
		}
	}
	return s.result(chunks), nil
}

func checkText(tokens []int32, l model.Limits) error {
	if l.Context < minContext {
		return fmt.Errorf("a context of %d is too short for perplexity: use at least %d", l.Context, minContext)
	}
	if len(tokens) < l.Context {
		return fmt.Errorf("the text has %d tokens and one chunk takes %d: give more text or a smaller context", len(tokens), l.Context)
	}
	if slices.Min(tokens) < 0 || int(slices.Max(tokens)) >= l.Vocab {
		return fmt.Errorf("the text has token ids outside the model's 0 to %d", l.Vocab-1)
	}
	return nil
}

// scorer sums negative log likelihoods.
type scorer struct {
	model        decode.Model
	limits       model.Limits
	sampler      *sample.Sampler
	count        int
	sum, squares float64
}

func (s *scorer) run(ctx context.Context, chunk []int32) error {
	inputs := len(chunk) - 1 // the last token predicts nothing
	for from := 0; from < inputs; from += s.limits.Batch {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		to := min(from+s.limits.Batch, inputs)
		s.model.Forward([]model.Span{{Position: from, Tokens: chunk[from:to]}})
		var rows []model.Query
		for position := max(from, len(chunk)/2); position < to; position++ {
			rows = append(rows, model.Query{Row: position - from})
		}
		if err := s.score(rows, chunk[from+1:]); err != nil {
			return err
		}
	}
	return nil
}

// score adds rows of the last Forward, where row i should predict next[i].
func (s *scorer) score(rows []model.Query, next []int32) error {
	for group := range slices.Chunk(rows, s.limits.Outputs) {
		for i, logits := range s.model.Logits(group) {
			logprob, _, err := s.sampler.Logprobs(nil, logits, next[group[i].Row], 0)
			if err != nil {
				return err
			}
			s.count++
			s.sum -= logprob
			s.squares += logprob * logprob
		}
	}
	return nil
}

func (s *scorer) result(chunks int) PerplexityResult {
	n := float64(s.count)
	mean := s.sum / n
	variance := max(s.squares/n-mean*mean, 0)
	perplexity := math.Exp(mean)
	return PerplexityResult{perplexity, perplexity * math.Sqrt(variance/(n-1)), chunks, s.count}
}
