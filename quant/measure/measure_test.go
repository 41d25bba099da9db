package measure

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pipit/pipit/quant/decode/decodetest"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/sample"
)

const vocab = 30

// timedModel takes, on the bubble's clock, 1 ms for each token, 1 µs more for each token
// before it in its sequence, and 2 ms for each row of logits. It goes back only to a snapshot.
func timedModel(o model.Options) *decodetest.Model {
	m := decodetest.New(model.Limits{Vocab: vocab, Context: o.Context, Sequences: o.Sequences, Batch: 8, Outputs: 3, Snapshots: 1})
	m.OnForward = func(spans []model.Span) {
		for _, s := range spans {
			for i := range s.Tokens {
				time.Sleep(time.Millisecond + time.Duration(s.Position+i)*time.Microsecond)
			}
		}
	}
	m.OnLogits = func(out [][]float32) {
		time.Sleep(time.Duration(2*len(out)) * time.Millisecond)
	}
	return m
}

func near(a, b float64) bool { return math.Abs(a-b) <= 1e-5*math.Abs(b) }

func TestBenchTimesWhatItSays(t *testing.T) {
	for o, want := range map[BenchOptions][2]float64{
		{Prompt: 21}:          {21 / (21*1.010 + 2), 0},
		{Gen: 11, Repeats: 3}: {0, 1 / 3.005},
		{Prompt: 21, Gen: 11, Depth: 100, Streams: 4, Repeats: 2}: {21 / (21*1.110 + 2), 1 / 3.105},
	} {
		synctest.Test(t, func(t *testing.T) {
			got, err := Bench(timedModel(o.ModelOptions()), o)
			if err != nil || !near(got.PromptTPS, 1000*want[0]) || !near(got.GenTPS, 1000*want[1]) {
				t.Errorf("%+v: got %+v, %v; want %v tokens a millisecond", o, got, err, want)
			}
		})
	}
}

func TestBenchRefuses(t *testing.T) {
	for cause, o := range map[string]BenchOptions{
		"both 0": {}, "from 0": {Gen: 1, Depth: -1}, "context of 11": {Gen: 2, Depth: 9}, "not 3": {Gen: 1, Streams: 3},
	} {
		_, err := Bench(timedModel(model.Options{Context: 10, Sequences: 2}), o)
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%+v: %v does not say %q", o, err, cause)
		}
	}
}

func TestMedian(t *testing.T) {
	if odd, even := Median([]float64{9, 1, 2}), Median([]float64{100, 2, 1, 4}); odd != 2 || even != 3 {
		t.Errorf("got %g and %g, want 2 and 3", odd, even)
	}
}

// losses is each scored token's negative log likelihood, from its whole prefix.
func losses(text []int32, bos int32, size int) (all []float64) {
	if bos >= 0 {
		text = append([]int32{bos}, text...)
	}
	for ; len(text) >= size; text = text[size:] {
		for target := size/2 + 1; target < size; target++ {
			prefix := slices.Clone(text[:target])
			if bos >= 0 {
				prefix[0] = bos
			}
			logits, sum := decodetest.Logits(vocab, prefix), 0.0
			for _, v := range logits {
				sum += math.Exp(float64(v))
			}
			all = append(all, math.Log(sum)-float64(logits[text[target]]))
		}
	}
	return all
}

func meanAndError(x []float64) (mean, stdErr float64) {
	n := float64(len(x))
	for _, v := range x {
		mean += v / n
	}
	for _, v := range x {
		stdErr += (v - mean) * (v - mean) / (n - 1)
	}
	return mean, math.Sqrt(stdErr / n)
}

func TestPerplexityMatchesItsDefinition(t *testing.T) {
	r := rand.New(rand.NewPCG(7, 8))
	for range 100 {
		l := model.Limits{Vocab: vocab, Context: minContext + r.IntN(30), Sequences: 1, Batch: 1 + r.IntN(40), Outputs: 1 + r.IntN(5)}
		text, bos, done := make([]int32, l.Context+r.IntN(100)), r.Int32N(3)-1, 0
		for i := range text {
			text[i] = r.Int32N(vocab)
		}
		original, all := slices.Clone(text), losses(text, bos, l.Context)
		got, err := Perplexity(t.Context(), decodetest.New(l), text, bos, func(n, _ int) { done = n })
		mean, stdErr := meanAndError(all)
		if err != nil || got.Scored != len(all) || !near(got.Perplexity, math.Exp(mean)) || !near(got.StdErr, stdErr*math.Exp(mean)) {
			t.Fatalf("%+v, BOS %d: got %+v, %v; want %g ± %g", l, bos, got, err, math.Exp(mean), stdErr*math.Exp(mean))
		}
		if done != got.Chunks || !slices.Equal(text, original) {
			t.Fatalf("progress reached %d of %d, or the text changed", done, got.Chunks)
		}
	}
}

func TestPerplexityErrors(t *testing.T) {
	m := decodetest.New(model.Limits{Vocab: vocab, Context: 8, Sequences: 1, Batch: 4, Outputs: 2})
	for cause, text := range map[string][]int32{"7 tokens": make([]int32, 7), "outside": slices.Repeat([]int32{vocab}, 8)} {
		if _, err := Perplexity(t.Context(), m, text, -1, nil); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%v does not say %q", err, cause)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	if _, err := Perplexity(ctx, m, make([]int32, 16), -1, func(_, _ int) { cancel() }); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled after a chunk: %v", err)
	}
	m.OnLogits = func(out [][]float32) { out[0][1] = float32(math.NaN()) }
	if _, err := Perplexity(t.Context(), m, make([]int32, 8), -1, nil); !errors.Is(err, sample.ErrNotFinite) {
		t.Errorf("NaN logits: %v", err)
	}
}
