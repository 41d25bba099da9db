package model_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/quant/reference"
)

var (
	tinyGemma3 = modeltest.Options{Architecture: "gemma3", Width: 32, FFN: 32, Heads: 2, HeadDim: 32, Layers: 3, Window: 41}
	tinyGemma4 = modeltest.Options{Architecture: "gemma4", Width: 32, FFN: 32, Heads: 2, HeadDim: 32, Layers: 6, Window: 100}
	tinyPhi3   = modeltest.Options{Architecture: "phi3", Width: 32, FFN: 32, Heads: 2, HeadDim: 96, Window: 263, Untied: true}
)

// ringContext is long enough for the caches of all three to be rings.
const ringContext = 4096

func TestWindowedArchitecturesMatchTheReference(t *testing.T) {
	wide := modeltest.Options{Architecture: "gemma4", Width: 32, FFN: 32, Heads: 2, HeadDim: 256}
	smol := modeltest.Options{Architecture: "smollm3", Width: 32, FFN: 32, Heads: 2, HeadDim: 32, Layers: 5}
	for shape, length := range map[modeltest.Options]int{tinyGemma3: 330, tinyGemma4: 370, tinyPhi3: 530, wide: 50, smol: 40} {
		t.Run(fmt.Sprint(shape.Architecture, "-", shape.HeadDim), func(t *testing.T) {
			expectReference(t, shape, true, length, floatTolerance)
			expectReference(t, shape, false, length, int8Tolerance)
		})
	}
	t.Run("short factors", func(t *testing.T) { expectReference(t, tinyPhi3, true, 60, floatTolerance) })
}

func TestTablesOnDiskMatchTheReference(t *testing.T) {
	for _, f := range []quant.Format{quant.BF16, quant.Q8_0, quant.Q4_K, quant.Q5_K, quant.Q6_K} {
		t.Run(f.String(), func(t *testing.T) {
			expectReference(t, modeltest.Options{Architecture: "gemma4", Format: f, FFN: 256}, false, 6, int8Tolerance)
		})
	}
}

func eachWindowed(t *testing.T, test func(t *testing.T, c *checkpoint.Checkpoint, tier *kernel.Tier)) {
	for _, shape := range []modeltest.Options{tinyGemma3, tinyGemma4, tinyPhi3} {
		shape.Format = quant.Q4_0
		c := modeltest.New(t, shape)
		t.Run(shape.Architecture, func(t *testing.T) { eachTier(t, func(t *testing.T, tier *kernel.Tier) { test(t, c, tier) }) })
	}
}

func TestRingsGiveTheLogitsOfWholeCachesInAnyBatch(t *testing.T) {
	eachWindowed(t, func(t *testing.T, c *checkpoint.Checkpoint, tier *kernel.Tier) {
		tokens := randomTokens(2, 570)
		want := inBatches(load(t, c, tier, 1, model.Options{Context: len(tokens), Sequences: 1}), tokens, 128)
		for _, run := range [][2]int{{3, 2}, {37, 3}, {127, 1}} {
			m := load(t, c, tier, run[1], model.Options{Context: ringContext, Sequences: 1})
			if m.Limits().Snapshots == 0 {
				t.Fatal("the cache is no ring")
			}
			expectSameBits(t, fmt.Sprintf("batches of %d on %d threads", run[0], run[1]), inBatches(m, tokens, run[0]), want)
		}
	})
}

// Two sequences go side by side past their rings, with wrong guesses. Then a third resumes from a snapshot that the ring has long lost.
func TestRingsTakeBackGuessesAndResumeFromSnapshots(t *testing.T) {
	const length, kept = 900, 301
	eachWindowed(t, func(t *testing.T, c *checkpoint.Checkpoint, tier *kernel.Tier) {
		m, rng := load(t, c, tier, 2, model.Options{Context: ringContext, Sequences: 3}), rand.New(rand.NewPCG(5, 0))
		tokens := randomTokens(3, length)
		want := inBatches(m, tokens, 128)
		var at [2]int
		for at[0] < length || at[1] < length {
			var spans []model.Span
			var right [2]int
			for s := range at {
				right[s] = min(length-at[s], 1+rng.IntN([]int{1, 55}[rng.IntN(2)]))
				wrong := randomTokens(rng.Uint64(), rng.IntN(4))
				spans = append(spans, model.Span{Sequence: s, Position: at[s], Guesses: len(wrong), Keep: []int{kept},
					Tokens: slices.Concat(tokens[at[s]:][:right[s]], wrong)})
			}
			rows := forward(m, spans...)
			for s, span := range spans {
				expectSameBits(t, fmt.Sprint("from ", at[s]), rows, want[at[s]:][:right[s]])
				rows, at[s] = rows[len(span.Tokens):], at[s]+right[s]
			}
		}
		if got := m.Resumable(1, kept+50); got != kept {
			t.Fatalf("the sequence resumes from %d, want %d", got, kept)
		}
		m.Copy(2, 1, 0, kept)
		for s := range 3 {
			expectSameBits(t, "resumed", forward(m, model.Span{Sequence: s, Position: kept, Tokens: tokens[kept:][:9]}), want[kept:][:9])
		}
	})
}

func TestWindowedStepsAllocateNothing(t *testing.T) {
	for _, shape := range []modeltest.Options{tinyGemma3, tinyGemma4, tinyPhi3} {
		shape.Format = quant.Q4_0
		m := load(t, sure(checkpoint.Open(modeltest.Write(t, shape))), kernel.Tiers()[0], 2, model.Options{Context: ringContext, Sequences: 1})
		spans, rows := []model.Span{{Position: 270, Tokens: []int32{5}, Guesses: 1}}, []model.Query{{}}
		if n := testing.AllocsPerRun(20, func() { m.Forward(spans); m.Logits(rows) }); n != 0 {
			t.Errorf("%s: %v allocations for each token", shape.Architecture, n)
		}
	}
}

func TestWindowsSharingAndTablesTakeLessMemory(t *testing.T) {
	pool := kernel.NewPool(1)
	defer pool.Close()
	measure := func(shape modeltest.Options, context int) model.Footprint {
		return sure(model.Measure(modeltest.New(t, shape), kernel.Tiers()[0], pool, model.Options{Context: context, Sequences: 1}))
	}
	if short, long := measure(tinyPhi3, ringContext), measure(tinyPhi3, 8*ringContext); short != long || long.Fixed != long.KV {
		t.Errorf("a cache of windows grew from %+v to %+v", short, long)
	}
	owners, larger := tinyGemma4, tinyGemma4
	owners.Layers, larger.Vocab = 4, 320+1024
	usual := measure(tinyGemma4, ringContext)
	if f := measure(owners, ringContext); f.KV != usual.KV || f.Fixed == 0 || f.Fixed == f.KV {
		t.Errorf("%+v without the layers that share, and %+v with them", f, usual)
	}
	if grown := measure(larger, ringContext).Weights - usual.Weights; grown != 1024*32*4 {
		t.Errorf("1024 more tokens take %d bytes, which is not just their embeddings", grown)
	}
}

func TestATableOnDiskOutlivesItsCheckpoint(t *testing.T) {
	path, tokens := modeltest.Write(t, tinyGemma4), randomTokens(1, 5)
	c, file := sure(checkpoint.Open(path)), sure(os.OpenFile(path, os.O_WRONLY, 0))
	defer func() { _ = file.Close() }()
	m := load(t, c, kernel.Tiers()[0], 1, model.Options{Context: 5, Sequences: 1})
	want := inBatches(m, tokens, 5)
	_, _ = c.Close(), os.Remove(path)
	expectSameBits(t, "removed", inBatches(m, tokens, 2), want)
	if err := file.Truncate(0); err != nil || !math.IsNaN(float64(inBatches(m, tokens, 5)[4][0])) {
		t.Errorf("a table that cannot be read gives logits: %v", err)
	}
	m.Close()
	if _, err := c.Tensors[0].Floats(); err == nil || !strings.Contains(err.Error(), "closed") {
		t.Errorf("the file is still open: %v", err)
	}
}

// Gemma's residual stream goes far past 65504, the largest float16.
func TestAHugeStreamDoesNotOverflow(t *testing.T) {
	for _, format := range []quant.Format{quant.F16, quant.Q8_0} {
		shape := tinyGemma4
		shape.Format = format
		c, tokens := modeltest.New(t, shape), randomTokens(1, 20)
		for i, tensor := range c.Tensors {
			if strings.Contains(tensor.Name, "post_") {
				data := make([]byte, tensor.Size())
				quant.Quantize(quant.F32, data, slices.Repeat([]float32{1e6}, tensor.Cols()))
				c.Tensors[i] = checkpoint.NewTensor(tensor.Name, quant.F32, tensor.Shape, data)
			}
		}
		c = sure(c.With(c.Tensors))
		want := sure(reference.Logits(c, tokens))
		eachTier(t, func(t *testing.T, tier *kernel.Tier) {
			m := load(t, c, tier, 1, model.Options{Context: 20, Sequences: 1, FloatCache: true})
			if e := worstError(inBatches(m, tokens, 20), want); !(e < 4*int8Tolerance) {
				t.Errorf("%v: logits are %.2g of their length from the reference", format, e)
			}
		})
	}
}
