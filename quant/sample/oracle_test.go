package sample_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/pipit/pipit/quant/decode/decodetest"
	"github.com/pipit/pipit/quant/sample"
)

var negInf = float32(math.Inf(-1))

// ranked returns every id, best first.
func ranked[T float32 | float64](logits []T) []int {
	ids := make([]int, len(logits))
	for i := range ids {
		ids[i] = i
	}
	slices.SortStableFunc(ids, func(a, b int) int { return cmp.Compare(logits[b], logits[a]) })
	return ids
}

func penalized(logits []float32, p sample.Params, history []int32) []float64 {
	counts := map[int]float64{}
	for _, token := range history {
		counts[int(token)]++
	}
	out := make([]float64, len(logits))
	for i, v := range logits {
		out[i] = float64(v)
		if counts[i] > 0 {
			out[i] *= math.Pow(cmp.Or(p.RepeatPenalty, 1), -math.Copysign(1, out[i]))
			out[i] -= p.PresencePenalty + counts[i]*p.FrequencyPenalty
		}
	}
	return out
}

// oracle is each token's probability, by sorting the whole row in float64.
func oracle(row []float32, p sample.Params, history []int32) []float64 {
	logits := penalized(row, p, history)
	ids, probs := ranked(logits), make([]float64, len(row))
	if p.Temperature == 0 {
		probs[ids[0]] = 1
		return probs
	}
	ids = ids[:min(cmp.Or(p.TopK, len(ids)), len(ids))]
	weight := func(id int) float64 { return math.Exp((logits[id] - logits[ids[0]]) / p.Temperature) }
	var total, kept float64
	for _, id := range ids {
		total += weight(id)
	}
	for _, id := range ids {
		if weight(id) < p.MinP || p.TopP > 0 && p.TopP < 1 && kept >= p.TopP*total {
			break
		}
		probs[id] = weight(id)
		kept += probs[id]
	}
	for i := range probs {
		probs[i] /= kept
	}
	return probs
}

func normal(n int, deviation float64) []float32 {
	r, row := rand.New(rand.NewPCG(1, 2)), make([]float32, n)
	for i := range row {
		row[i] = float32(r.NormFloat64() * deviation)
	}
	return row
}

func newSampler(vocab int) *sample.Sampler { return sample.New(decodetest.Vector{}, vocab) }

func newState(p sample.Params, history []int32) *sample.State {
	st := sample.NewState(p, len(history))
	for _, token := range history {
		st.Accept(token)
	}
	return st
}
