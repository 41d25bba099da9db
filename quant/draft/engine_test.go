package draft_test

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/constrain"
	"github.com/pipit/pipit/quant/decode"
	"github.com/pipit/pipit/quant/draft"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/quant/sample"
	"github.com/pipit/pipit/quant/tokenizer"
)

// spy keeps a sample of the hidden states that a Reader drafts from.
type spy struct {
	*draft.Reader
	calls int
	seen  []sighting
}

type sighting struct {
	tokens []int32
	hidden []float32
}

func (s *spy) Propose(at draft.Place, most int, floor float32) draft.Block {
	b := s.Reader.Propose(at, most, floor)
	if s.calls++; len(b.IDs) > 0 && s.calls%7 == 0 {
		s.seen = append(s.seen, sighting{slices.Clone(at.Tokens), slices.Clone(b.Hidden[0])})
	}
	return b
}

// fromScratch reports whether a model with no past gives the same bits, with one of the last tokens as the anchor.
func (s sighting) fromScratch(m *model.Model, f *model.Follower) bool {
	for anchor := len(s.tokens) - 1; anchor >= max(0, len(s.tokens)-9); anchor-- {
		run(m, s.tokens[:anchor])
		if p, ok := f.Predict(0, s.tokens, nil, 1); ok && slices.Equal(p.Hidden, s.hidden) {
			return true
		}
	}
	return false
}

// stutter is a constraint that forces two tokens after each 'a'.
type stutter struct {
	constrain.Passthrough
	path []int32
}

func (s *stutter) Advance(token int32) bool {
	forced := s.Forced(nil)
	if len(forced) > 0 && token != forced[0] {
		return false
	}
	s.path = append(s.path, token)
	return true
}

func (s *stutter) Undo(n int) { s.path = s.path[:len(s.path)-n] }

func (s *stutter) Allowed() constrain.Mask {
	if len(s.Forced(nil)) > 0 {
		return constrain.Mask{1 << '!', 0, 0, 0, 0}
	}
	return constrain.Mask{0, 0xff << ('a' - 64), 0, 0, 0}
}

func (s *stutter) Forced(tokens []int32) []int32 {
	for back := 1; back <= min(2, len(s.path)); back++ {
		if s.path[len(s.path)-back] == 'a' {
			return append(tokens, slices.Repeat([]int32{'!'}, 3-back)...)
		}
	}
	return tokens
}

// randomJob starts with part of a shared text, and may run to the end of the context.
func randomJob(r *rand.Rand, shared []int32) func() decode.Request {
	request := decode.Request{
		Prompt: slices.Concat(shared[:r.IntN(len(shared))], randomTokens(r, 1+r.IntN(6))), MaxTokens: 24, IgnoreEOS: true, Logprobs: new(1),
		Sampling: sample.Params{Temperature: float64(r.IntN(2)), Seed: r.Uint64()}, NoDraft: r.IntN(5) == 0,
	}
	forces := r.IntN(3) == 0
	return func() decode.Request {
		if forces {
			request.Constraint, request.IgnoreEOS = &stutter{}, false
		}
		return request
	}
}

// Time stands still in the bubble, so drafting never stops for want of credit.
func TestReadersChangeNoTokenAndKeepTheirContext(t *testing.T) {
	eachPair(t, quant.Q8_0, func(t *testing.T, p pair) {
		p.target = modeltest.Favouring(t, p.target, 'a', 'b', 'c')
		o, tier, words := model.Options{Context: 170, Sequences: 3}, kernel.Tiers()[0], must(tokenizer.New(p.target.Meta))
		m, f := p.load(t, tier, o)
		fresh, freshFollower := p.load(t, tier, o)
		pool := kernel.NewPool(1)
		defer pool.Close()
		alone := must(model.Load(p.target, tier, pool, o))
		defer alone.Close()
		d := &spy{Reader: draft.NewReader(m, f, 6)}
		synctest.Test(t, func(t *testing.T) {
			drafting, plain := decode.New(m, words, d), decode.New(alone, words, nil)
			defer drafting.Close()
			defer plain.Close()
			compareJobs(t, drafting, plain)
		})
		for _, s := range d.seen {
			if !s.fromScratch(fresh, freshFollower) {
				t.Fatalf("the drafter had a wrong context after %v", s.tokens)
			}
		}
		if len(d.seen) < 10 {
			t.Errorf("only %d contexts were checked", len(d.seen))
		}
	})
}

func compareJobs(t *testing.T, drafting, plain *decode.Engine) {
	r := rand.New(rand.NewPCG(7, 8))
	shared, total := randomTokens(r, 160), decode.Result{}
	var counting sync.Mutex
	tried := func() bool {
		return min(total.Accepted, total.Drafted-total.Accepted, total.Forced, total.CachedTokens) >= 10
	}
	for round := 0; round < 6 || round < 60 && !tried(); round++ {
		var jobs sync.WaitGroup
		for range 1 + round%6 {
			job := randomJob(r, shared)
			jobs.Go(func() {
				got, want := must(drafting.Generate(t.Context(), job(), nil)), must(plain.Generate(t.Context(), job(), nil))
				if !slices.Equal(got.Tokens, want.Tokens) || !reflect.DeepEqual(got.Logprobs, want.Logprobs) || job().NoDraft && got.Drafted > 0 {
					t.Errorf("got %+v, want %+v", got, want)
				}
				counting.Lock()
				defer counting.Unlock()
				total.Drafted, total.Accepted = total.Drafted+got.Drafted, total.Accepted+got.Accepted
				total.Forced, total.CachedTokens = total.Forced+got.Forced, total.CachedTokens+got.CachedTokens
			})
		}
		if jobs.Wait(); round == 3 {
			drafting.Forget()
		}
	}
	t.Logf("%d drafted, %d accepted, %d forced, %d cached", total.Drafted, total.Accepted, total.Forced, total.CachedTokens)
	if !tried() {
		t.Error("drafting was hardly tried")
	}
}
