package draft_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/constrain"
	"github.com/pipit/pipit/quant/draft"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/quant/reference"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A pair is a target and its block drafter, or nil for its own head.
type pair struct{ target, drafter *checkpoint.Checkpoint }

func eachPair(t *testing.T, f quant.Format, test func(*testing.T, pair)) {
	for _, kind := range []struct{ drafter, target string }{{"dflash", "llama"}, {"dspark", "qwen3"}, {"dflash", "qwen35"}, {"dspark", "gemma4"}, {"head", "qwen35"}} {
		t.Run(kind.drafter+" for "+kind.target, func(t *testing.T) {
			o := modeltest.Options{Architecture: kind.target, Format: f, Layers: 4, Width: 64, FFN: 96, HeadDim: 32, Untied: true}
			if kind.drafter == "head" {
				test(t, pair{target: modeltest.WithPredictionHead(t, o)})
			} else {
				test(t, pair{modeltest.New(t, o), modeltest.BlockDrafter(t, o, kind.drafter == "dspark")})
			}
		})
	}
}

func (p pair) load(t *testing.T, tier *kernel.Tier, o model.Options) (*model.Model, *model.Follower) {
	pool := kernel.NewPool(1)
	t.Cleanup(pool.Close)
	m := must(model.Load(p.target, tier, pool, o))
	t.Cleanup(m.Close)
	spec, err := model.ReadPredictionHead(p.target)
	if p.drafter != nil {
		spec, err = model.ReadBlockDrafter(p.drafter, p.target)
	}
	f := must(model.LoadFollower(must(spec, err), m))
	t.Cleanup(f.Close)
	return m, f
}

func (p pair) reference(tokens []int32) reference.Block {
	if p.drafter == nil {
		return must(reference.DraftAhead(p.target, tokens, 3))
	}
	return must(reference.DraftBlock(p.drafter, p.target, tokens))
}

func randomTokens(r *rand.Rand, n int) []int32 {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = r.Int32N(300)
	}
	return tokens
}

// run gives the first sequence these tokens alone.
func run(m *model.Model, tokens []int32) {
	m.Forget(0)
	for at := 0; at < len(tokens); at += m.Limits().Batch {
		m.Forward([]model.Span{{Position: at, Tokens: tokens[at:min(len(tokens), at+m.Limits().Batch)]}})
	}
}

// distance is relative to the length of want.
func distance(got, want []float32) float64 {
	var miss, size float64
	for i, w := range want {
		miss, size = miss+math.Pow(float64(got[i]-w), 2), size+math.Pow(float64(w), 2)
	}
	return math.Sqrt(miss / size)
}

// The longer block lies across two groups of attention and two pages.
func TestFollowersMatchTheReference(t *testing.T) {
	eachPair(t, quant.F32, func(t *testing.T, p pair) {
		for _, length := range []int{2, 254} {
			tokens := randomTokens(rand.New(rand.NewPCG(1, 2)), length)
			want := p.reference(tokens)
			for _, tier := range kernel.Tiers() {
				for float, tolerance := range map[bool]float64{true: 0.01, false: 0.05} {
					m, f := p.load(t, tier, model.Options{Context: 300, Sequences: 1, FloatCache: float})
					run(m, tokens[:length-1])
					expectRows(t, f, tokens, want, tolerance)
				}
			}
		}
	})
}

func expectRows(t *testing.T, f *model.Follower, tokens []int32, want reference.Block, tolerance float64) {
	t.Helper()
	for i := range want.Logits {
		got, ok := f.Predict(0, slices.Concat(tokens, want.IDs[1:1+i]), nil, draft.MaxDepth)
		if !ok {
			t.Fatalf("no row %d", i)
		}
		worst := max(distance(got.Logits, want.Logits[i]), distance(got.Hidden, want.Hidden[i]))
		if want.Confidence != nil {
			worst = max(worst, math.Abs(float64(got.Confidence-want.Confidence[i]))/2)
		}
		if !(worst < tolerance) {
			t.Errorf("row %d after %d tokens is off by %.2g, and the tolerance is %g", i, len(tokens), worst, tolerance)
		}
	}
}

func TestAFollowerGoesOnFromACopiedPrefix(t *testing.T) {
	eachPair(t, quant.Q8_0, func(t *testing.T, p pair) {
		m, f := p.load(t, kernel.Tiers()[0], model.Options{Context: 64, Sequences: 2})
		r := rand.New(rand.NewPCG(9, 10))
		tokens, other := randomTokens(r, 31), randomTokens(r, 41)
		m.Forward([]model.Span{{Sequence: 0, Tokens: tokens[:30]}, {Sequence: 1, Tokens: other[:40]}})
		f.Predict(1, other, nil, 1)
		first, _ := f.Predict(0, tokens, nil, 1)
		want := slices.Clone(first.Logits)
		m.Copy(1, 0, 0, 30)
		if got, ok := f.Predict(1, tokens, nil, 1); !ok || !slices.Equal(got.Logits, want) {
			t.Error("the copy gives other logits, or none")
		}
		m.Forget(1)
		if _, ok := f.Predict(1, tokens, nil, 1); ok {
			t.Error("it predicted from what was forgotten")
		}
	})
}

// proposeAll asks again from the end of each block, as the loop does.
func proposeAll(d *draft.Reader, at draft.Place, most int) (ids []int32) {
	for len(ids) < most {
		b := d.Propose(at, most-len(ids), 0)
		if len(b.IDs) == 0 {
			break
		}
		ids, at.Tokens = append(ids, b.IDs...), slices.Concat(at.Tokens, b.IDs)
	}
	return ids
}

// agrees allows drafts to part from the reference's only where two logits are as close as rounding.
func agrees(got []int32, want reference.Block) bool {
	kept := want.Kept()
	if i := draft.SharedPrefix(got, kept); i < min(len(got), len(kept)) {
		return want.Logits[i][kept[i]]-want.Logits[i][got[i]] < 0.02
	}
	return len(got) == len(kept)
}

func TestAReaderProposesWhatTheReferenceKeeps(t *testing.T) {
	eachPair(t, quant.F32, func(t *testing.T, p pair) {
		m, f := p.load(t, kernel.Tiers()[0], model.Options{Context: 64, Sequences: 1, FloatCache: true})
		d, r, cut := draft.NewReader(m, f, draft.MaxDepth), rand.New(rand.NewPCG(3, 4)), 0
		for range 6 {
			tokens := randomTokens(r, 2+r.IntN(10))
			run(m, tokens[:len(tokens)-1])
			want := p.reference(tokens)
			most := draft.MaxDepth
			if p.drafter == nil {
				most = want.Size
			}
			if got := proposeAll(d, draft.Place{Tokens: tokens}, most); !agrees(got, want) {
				t.Errorf("got %v, want %v of %v at %v", got, want.Kept(), want.IDs, want.Confidence)
			}
			if cut += len(want.Logits) - len(want.Kept()); want.Confidence == nil {
				cut++
			}
		}
		if cut == 0 {
			t.Error("the confidence never ended a block")
		}
	})
}

func TestAReaderKeepsToTheMaskAndAllocatesNothing(t *testing.T) {
	eachPair(t, quant.F16, func(t *testing.T, p pair) {
		m, f := p.load(t, kernel.Tiers()[0], model.Options{Context: 64, Sequences: 1})
		d, tokens := draft.NewReader(m, f, 4), randomTokens(rand.New(rand.NewPCG(5, 6)), 20)
		var got []int32
		for n := 10; n < 20; n++ {
			run(m, tokens[:n])
			got = append(got, proposeAll(d, draft.Place{Tokens: tokens[:n+1], Allowed: constrain.Mask{0, 1 << 3, 0, 0, 0}}, 2)...)
		}
		if !slices.Equal(slices.Compact(got), []int32{67}) {
			t.Errorf("got %v", got)
		}
		spans := []model.Span{{Position: 19, Tokens: tokens[19:], Guesses: 1}}
		next := draft.Place{Tokens: append(tokens, 7)}
		if n := testing.AllocsPerRun(3, func() { m.Forward(spans); d.Propose(next, 4, 0) }); n > 0 {
			t.Errorf("%v allocations", n)
		}
	})
}
