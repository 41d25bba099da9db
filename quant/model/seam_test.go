package model_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/model/modeltest"
)

// randomMask allows each token with the given chance, or is nil for a chance of 1.
func randomMask(rng *rand.Rand, vocab int, chance float64) []uint64 {
	if chance == 1 {
		return nil
	}
	mask := make([]uint64, (vocab+63)/64)
	for id := range vocab {
		if rng.Float64() < chance {
			mask[id/64] |= 1 << (id % 64)
		}
	}
	return mask
}

func TestMaskedLogitsEqualUnmaskedOnes(t *testing.T) {
	shape := batchShapes[0]
	shape.Vocab = 1001
	eachTier(t, func(t *testing.T, tier *kernel.Tier) {
		m, rng := load(t, modeltest.New(t, shape), tier, 2, model.Options{Context: 20, Sequences: 1}), rand.New(rand.NewPCG(4, 0))
		all := inBatches(m, randomTokens(4, 20), 20)
		for range 40 {
			var queries []model.Query
			var want [][]float32
			for _, row := range rng.Perm(len(all))[:1+rng.IntN(m.Limits().Outputs)] {
				q := model.Query{Row: row, Allowed: randomMask(rng, shape.Vocab, []float64{0, 0.002, 0.05, 0.9, 1}[rng.IntN(5)])}
				logits := slices.Clone(all[row])
				for id := range logits {
					if q.Allowed != nil && q.Allowed[id/64]>>(id%64)&1 == 0 {
						logits[id] = kernel.MinusInfinity
					}
				}
				queries, want = append(queries, q), append(want, logits)
			}
			expectSameBits(t, "masked", m.Logits(queries), want)
		}
	})
}

func TestACopyGivesTheSameLogits(t *testing.T) {
	const length = 540
	eachTier(t, func(t *testing.T, tier *kernel.Tier) {
		for _, shape := range batchShapes {
			m, tokens := load(t, modeltest.New(t, shape), tier, 2, model.Options{Context: length, Sequences: 3}), randomTokens(5, length)
			want := inBatches(m, tokens, 128)
			// Each copy extends the one before, over a stretch that holds other tokens.
			for _, stretch := range [][2]int{{0, 7}, {7, 256}, {256, 300}, {290, 530}} {
				first, end := stretch[0], stretch[1]
				m.Forward([]model.Span{{Sequence: 2, Position: first, Tokens: randomTokens(6, 20)}})
				m.Copy(2, 0, first, end)
				expectSameBits(t, "copied", forward(m, model.Span{Sequence: 2, Position: end, Tokens: tokens[end:][:10]}), want[end:][:10])
			}
		}
	})
}

func TestATokensEmbeddingGivesItsLogits(t *testing.T) {
	eachTier(t, func(t *testing.T, tier *kernel.Tier) {
		for _, shape := range batchShapes {
			c, tokens := modeltest.New(t, shape), randomTokens(7, 30)
			m, table := load(t, c, tier, 2, model.Options{Context: 30, Sequences: 1}), sure(c.Tensor(checkpoint.Embedding).Floats())
			span := model.Span{Tokens: slices.Clone(tokens)}
			for i, id := range tokens {
				if i%3 != 1 {
					span.Tokens[i], span.Embeddings = -1, append(span.Embeddings, table[int(id)*shape.Width:][:shape.Width]...)
				}
			}
			expectSameBits(t, "embedded", forward(m, span), inBatches(m, tokens, 30))
		}
	})
}
