package models

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/model"
)

const (
	turnTokens     = 2048 // a job embeds so many before others get their turn
	numberBytes    = 9    // the longest JSON of a rounded number below 10, with its comma
	envelopeBytes  = 1000 // the rest of a result
	copiesOfResult = 4    // as it grows, in the journal and to the broker
)

func (w *work) embed(ctx context.Context) error {
	count := int64(len(w.request.Input) + len(w.request.Parts))
	bytes, err := w.vectorBytes(count)
	if err != nil {
		return err
	}
	return w.encoding(ctx, bytes, func() error {
		texts, tokens, err := w.textsToEmbed()
		vectors := make([][]float32, 0, count)
		for err == nil && len(vectors) < len(texts) {
			err = using(ctx, w.Embedder, func(e *model.Embedder) error {
				more, err := e.Embed(ctx, oneTurn(texts[len(vectors):]))
				vectors = append(vectors, more...)
				return err
			})
		}
		if err == nil {
			w.result.Embeddings, w.result.Answer = shortened(vectors), &job.Answer{Usage: job.Usage{PromptTokens: tokens}}
		}
		return err
	})
}

// vectorBytes returns the memory of so many vectors, unless the broker would not carry them.
func (w *work) vectorBytes(count int64) (int64, error) {
	width, limit := int64(w.Embedding.Width), w.models.MaxResult
	if w.request.Transient || limit == 0 { // its adapter encodes one vector at a time
		return count * width * floatBytes, nil
	}
	each := width*numberBytes + 2
	if most := max(int64(limit)-envelopeBytes, 0) / each; count > most {
		e := job.Errorf(job.TooLarge, "%d vectors of %d numbers take up to %d bytes, over the limit of %d; send at most %d texts in a job, or raise --max-result",
			count, width, count*each+envelopeBytes, limit, most)
		e.LimitBytes = limit
		return 0, e
	}
	return count * (width*floatBytes + copiesOfResult*each), nil
}

// textsToEmbed checks all of a job's texts before any is embedded, and counts their tokens.
func (w *work) textsToEmbed() (texts [][]int32, tokens int, err error) {
	for _, text := range w.request.Input {
		texts = append(texts, w.Tokenizer.EncodeText(text))
	}
	for p := range partsOf(w.request) {
		ids, err := w.partToEmbed(p)
		if err != nil {
			return nil, 0, err
		}
		texts = append(texts, ids)
	}
	for i, ids := range texts {
		if limit := w.Embedding.Context; len(ids) > limit && !w.request.Truncate {
			return nil, 0, w.tooLongToEmbed(i, len(ids))
		} else if len(ids) > limit {
			texts[i] = append(ids[:limit-1], ids[len(ids)-1]) // it keeps its closing token
		}
		tokens += len(texts[i])
	}
	return texts, tokens, nil
}

func (w *work) partToEmbed(p part) ([]int32, error) {
	if p.Kind == job.Embeddings {
		return nil, p.invalid("an embedding model has no decoder to take embeddings; send text or token_ids")
	}
	// The tokens that enclose a text are the first and the last.
	return slices.Insert(w.Tokenizer.EncodeText(p.Text), min(1, len(w.Tokenizer.EncodeText(""))), p.IDs...), p.checkIDs(w.Embedding.Vocab)
}

func (w *work) tooLongToEmbed(index, tokens int) error {
	field := "input"
	if w.request.Parts != nil {
		field = "parts"
	}
	e := job.Errorf(job.ContextExceeded, `%q has %d tokens, and the model takes %d; split it, or add "truncate": true`,
		fmt.Sprintf("%s[%d]", field, index), tokens, w.Embedding.Context)
	e.PromptTokens, e.Context = tokens, w.Embedding.Context
	return e
}

func oneTurn(texts [][]int32) [][]int32 {
	tokens := 0
	for i, text := range texts {
		if tokens += len(text); tokens > turnTokens && i > 0 {
			return texts[:i]
		}
	}
	return texts
}

// shortened rounds vectors in place. Their JSON shrinks by a third.
func shortened(vectors [][]float32) [][]float32 {
	for _, vector := range vectors {
		for i, x := range vector {
			vector[i] = float32(rounded(float64(x)))
		}
	}
	return vectors
}

// rounded keeps five decimals, which is far finer than 8-bit weights are.
func rounded(x float64) float64 { return math.Round(x*1e5) / 1e5 }
