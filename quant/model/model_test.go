package model_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/quant/reference"
)

// eachTier runs the test on every tier, or with -short, as under emulation, on the best.
func eachTier(t *testing.T, test func(*testing.T, *kernel.Tier)) {
	for i, tier := range kernel.Tiers() {
		if i == 0 || !testing.Short() {
			t.Run(tier.Name(), func(t *testing.T) { test(t, tier) })
		}
	}
}

func load(t testing.TB, c *checkpoint.Checkpoint, tier *kernel.Tier, threads int, o model.Options) *model.Model {
	t.Helper()
	pool := kernel.NewPool(threads)
	t.Cleanup(pool.Close)
	m, err := model.Load(c, tier, pool, o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.Close)
	return m
}

func randomTokens(seed uint64, n int) []int32 {
	rng, tokens := rand.New(rand.NewPCG(seed, 0)), make([]int32, n)
	for i := range tokens {
		tokens[i] = rng.Int32N(256)
	}
	return tokens
}

// forward runs the spans, and returns a copy of every token's logits.
func forward(m *model.Model, spans ...model.Span) (all [][]float32) {
	m.Forward(spans)
	var rows []model.Query
	for _, s := range spans {
		for range s.Tokens {
			rows = append(rows, model.Query{Row: len(rows)})
		}
	}
	for some := range slices.Chunk(rows, m.Limits().Outputs) {
		for _, row := range m.Logits(some) {
			all = append(all, slices.Clone(row))
		}
	}
	return all
}

func inBatches(m *model.Model, tokens []int32, batch int) (all [][]float32) {
	for some := range slices.Chunk(tokens, batch) {
		all = append(all, forward(m, model.Span{Position: len(all), Tokens: some})...)
	}
	return all
}

// worstError is the greatest distance between two rows, relative to the length of the wanted one.
func worstError(got, want [][]float32) (worst float64) {
	for i := range want {
		var distance, length float64
		for j, w := range want[i] {
			distance, length = distance+math.Pow(float64(got[i][j]-w), 2), length+float64(w*w)
		}
		worst = max(worst, math.Sqrt(distance/length))
	}
	return worst
}

func expectReference(t *testing.T, shape modeltest.Options, floatCache bool, length int, tolerance float64) {
	t.Helper()
	c, tokens := modeltest.New(t, shape), randomTokens(1, length)
	want, err := reference.Logits(c, tokens)
	if err != nil {
		t.Fatal(err)
	}
	eachTier(t, func(t *testing.T, tier *kernel.Tier) {
		m := load(t, c, tier, 2, model.Options{Context: length, Sequences: 1, FloatCache: floatCache})
		if e := worstError(inBatches(m, tokens, 100), want); !(e <= tolerance) {
			t.Errorf("logits are %.2g of their length from the reference, more than %g", e, tolerance)
		}
	})
}

// The tolerances are for rounding to float16 and to int8. A wrong row, angle or mask is off by about 1.
const floatTolerance, int8Tolerance = 0.003, 0.05

func TestArchitecturesMatchTheReference(t *testing.T) {
	for _, shape := range []modeltest.Options{
		{Architecture: "llama", Width: 96, FFN: 160, Heads: 3, KVHeads: 1, HeadDim: 32, Vocab: 301},
		{Architecture: "llama", Width: 64, FFN: 96, Heads: 2, KVHeads: 2, HeadDim: 48, Untied: true},
		{Architecture: "qwen2", Width: 64, FFN: 96, Heads: 4, HeadDim: 16},
		{Architecture: "qwen3", Width: 64, FFN: 96, Heads: 4, HeadDim: 64, Layers: 3},
	} {
		t.Run(fmt.Sprint(shape.Architecture, "-", shape.HeadDim), func(t *testing.T) {
			expectReference(t, shape, true, 290, floatTolerance)
			expectReference(t, shape, false, 290, int8Tolerance)
		})
	}
}

func TestFormatsMatchTheReference(t *testing.T) {
	for _, f := range quant.Formats() {
		t.Run(f.String(), func(t *testing.T) {
			expectReference(t, modeltest.Options{Format: f, Layers: 1, FFN: 256}, false, 14, int8Tolerance)
		})
	}
}

var batchShapes = []modeltest.Options{
	{Architecture: "qwen3", Format: quant.Q4_0, Width: 64, FFN: 96, Heads: 6, KVHeads: 2, HeadDim: 32},
	{Architecture: "qwen2", Format: quant.F16, Width: 32, FFN: 64, Heads: 2, HeadDim: 16},
}

func expectSameBits(t *testing.T, what string, got, want [][]float32) {
	t.Helper()
	for i := range want {
		if !slices.Equal(got[i], want[i]) {
			t.Fatalf("%s: the logits of token %d differ", what, i)
		}
	}
}

func TestLogitsIgnoreBatchSizeAndThreads(t *testing.T) {
	eachTier(t, func(t *testing.T, tier *kernel.Tier) {
		tokens, o := randomTokens(2, 530), model.Options{Context: 530, Sequences: 1}
		for _, shape := range batchShapes {
			c := modeltest.New(t, shape)
			want := inBatches(load(t, c, tier, 1, o), tokens, 128)
			for _, run := range [][2]int{{1, 2}, {3, 3}, {7, 1}, {37, 5}} {
				got := inBatches(load(t, c, tier, run[1], o), tokens, run[0])
				expectSameBits(t, fmt.Sprintf("%s in batches of %d on %d threads", shape.Architecture, run[0], run[1]), got, want)
			}
		}
	})
}

// Sequences take random steps side by side, and now and then go back over tokens that were not theirs.
func TestLogitsIgnoreOtherSequencesAndOldState(t *testing.T) {
	const sequences, length = 3, 280
	eachTier(t, func(t *testing.T, tier *kernel.Tier) {
		for _, shape := range batchShapes {
			m := load(t, modeltest.New(t, shape), tier, 2, model.Options{Context: length, Sequences: sequences})
			var tokens [sequences][]int32
			var want, got [sequences][][]float32
			for s := range sequences {
				tokens[s] = randomTokens(uint64(s), length)
				want[s] = inBatches(m, tokens[s], 128)
			}
			rng := rand.New(rand.NewPCG(3, 0))
			for len(got[0])+len(got[1])+len(got[2]) < sequences*length {
				var spans []model.Span
				most := []int{1, 2, 30}[rng.IntN(3)]
				for _, s := range rng.Perm(sequences) {
					at := len(got[s])
					if rng.IntN(8) == 0 {
						m.Forward([]model.Span{{Sequence: s, Position: at, Tokens: randomTokens(9, min(20, length-at))}})
					}
					spans = append(spans, model.Span{Sequence: s, Position: at, Tokens: tokens[s][at:min(length, at+rng.IntN(most+1))]})
				}
				rows := forward(m, spans...)
				for _, s := range spans {
					got[s.Sequence], rows = append(got[s.Sequence], rows[:len(s.Tokens)]...), rows[len(s.Tokens):]
				}
			}
			for s := range sequences {
				expectSameBits(t, fmt.Sprint(shape.Architecture, " sequence ", s), got[s], want[s])
			}
		}
	})
}

func TestAStepAllocatesNothing(t *testing.T) {
	eachTier(t, func(t *testing.T, tier *kernel.Tier) {
		m := load(t, modeltest.New(t, batchShapes[0]), tier, 2, model.Options{Context: 300, Sequences: 1})
		spans, rows := []model.Span{{Position: 270, Tokens: []int32{5}}}, []model.Query{{}}
		if n := testing.AllocsPerRun(20, func() { m.Forward(spans); m.Logits(rows) }); n != 0 {
			t.Errorf("%v allocations for each token", n)
		}
	})
}
