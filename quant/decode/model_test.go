package decode

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/draft"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/quant/sample"
)

const realVocab, realContext = 301, 320

// numbers is a vocabulary that spells out ids, and never ends a generation.
type numbers struct{}

func (numbers) Piece(id int32) []byte { return []byte(strconv.Itoa(int(id)) + " ") }
func (numbers) Ends(int32) bool       { return false }

// realEngine runs a tiny transformer on this CPU's best kernels. It drafts if it has several sequences.
func realEngine(t *testing.T, threads int, o model.Options) *Engine {
	t.Helper()
	shape := modeltest.Options{Format: quant.Q4_0, Width: 64, FFN: 96, HeadDim: 32, Vocab: realVocab}
	m := realModel(t, shape, threads, o)
	e := New(m, numbers{}, draft.NewLookup(m.Limits(), numbers{}, o.Sequences-1))
	t.Cleanup(e.Close)
	return e
}

func realModel(t *testing.T, shape modeltest.Options, threads int, o model.Options) *model.Model {
	t.Helper()
	pool := kernel.NewPool(threads)
	t.Cleanup(pool.Close)
	m, err := model.Load(modeltest.New(t, shape), kernel.Tiers()[0], pool, o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.Close)
	return m
}

// relatedRequests part from one prompt at different places, on both sides of the cache's first
// page boundary. They ask for log probabilities, which show a change too small to alter a token.
func relatedRequests() (requests []Request) {
	rng, trunk := rand.New(rand.NewPCG(1, 1)), make([]int32, realContext)
	for i := range trunk {
		trunk[i] = rng.Int32N(realVocab)
	}
	for i, shared := range []int{1, 17, 130, 245, 256, 290} {
		requests = append(requests, Request{
			Prompt: append(slices.Clone(trunk[:shared]), int32(i), 7), MaxTokens: 20, Logprobs: new(2),
			Sampling: sample.Params{Temperature: float64(i % 3), TopP: 0.9, TopK: i % 2 * 40, RepeatPenalty: 1.1, Seed: uint64(i)},
		})
	}
	return requests
}

func expectSameAnswer(t *testing.T, e *Engine, r Request, want Result) (cached int) {
	t.Helper()
	got, err := e.Generate(t.Context(), r, nil)
	if err != nil || got.Text != want.Text || !reflect.DeepEqual(got.Logprobs, want.Logprobs) {
		t.Errorf("a prompt of %d tokens, %d of them cached: got %v (%v), and alone %v",
			len(r.Prompt), got.CachedTokens, got.Logprobs, err, want.Logprobs)
	}
	return got.CachedTokens
}

func TestRealModelIgnoresOtherJobsAndReuse(t *testing.T) {
	for _, float := range []bool{false, true} {
		o := model.Options{Context: realContext, Sequences: 1, FloatCache: float}
		alone := func(r Request) Result {
			result, err := realEngine(t, 1, o).Generate(t.Context(), r, nil)
			if err != nil || len(result.Logprobs) != r.MaxTokens {
				t.Fatalf("alone: %+v, %v", result, err)
			}
			return result
		}
		shared := o
		shared.Sequences = 3
		e, requests := realEngine(t, 3, shared), relatedRequests()
		var wants []Result
		for _, r := range requests {
			wants = append(wants, alone(r))
		}

		var jobs sync.WaitGroup
		for i, r := range requests {
			jobs.Go(func() { expectSameAnswer(t, e, r, wants[i]) })
		}
		jobs.Wait()

		// A follow-up reuses what was generated token by token, which alone is part of a prompt.
		for i, r := range requests {
			expectSameAnswer(t, e, r, wants[i])
			r.Prompt, r.MaxTokens = slices.Concat(r.Prompt, wants[i].Tokens), 5
			if cached := expectSameAnswer(t, e, r, alone(r)); cached != len(r.Prompt)-1 {
				t.Errorf("a follow-up of %d tokens reused %d", len(r.Prompt), cached)
			}
		}
	}
}

// The draft model is the target's twin, so it is right for greedy jobs and often wrong for the
// others. Time stands still in the bubble, so drafting never stops.
func TestRecurrentModelsIgnoreDraftsOtherJobsAndReuse(t *testing.T) {
	for _, architecture := range []string{"qwen35", "lfm2"} {
		synctest.Test(t, func(t *testing.T) {
			shape := modeltest.Options{Architecture: architecture, Format: quant.Q4_0, Layers: 3, Width: 64, FFN: 96, HeadDim: 32, Vocab: realVocab}
			load := func() *model.Model { return realModel(t, shape, 1, model.Options{Context: realContext, Sequences: 3}) }
			alone, e := New(load(), numbers{}, nil), New(load(), numbers{}, draft.NewExternal(load(), draft.MaxDepth))
			defer alone.Close()
			defer e.Close()
			var jobs sync.WaitGroup
			requests := relatedRequests()
			wants := make([]Result, len(requests))
			for i, r := range requests {
				alone.Forget()
				wants[i], _ = alone.Generate(t.Context(), r, nil)
			}
			for i, r := range requests {
				jobs.Go(func() { expectSameAnswer(t, e, r, wants[i]) })
			}
			jobs.Wait()
			var total Result
			for i, r := range requests {
				got, _ := e.Generate(t.Context(), r, nil)
				total.Drafted, total.Accepted = total.Drafted+got.Drafted, total.Accepted+got.Accepted
				if cached := expectSameAnswer(t, e, r, wants[i]); cached < len(r.Prompt)-answerOpening-worthKeeping {
					t.Errorf("%s: a prompt of %d tokens that had just run reused %d", architecture, len(r.Prompt), cached)
				}
			}
			if total.Accepted == 0 || total.Accepted == total.Drafted {
				t.Errorf("%s: %d of %d drafts stood", architecture, total.Accepted, total.Drafted)
			}
		})
	}
}

func TestForgettingChangesNoAnswer(t *testing.T) {
	for _, float := range []bool{false, true} {
		e, requests := realEngine(t, 2, model.Options{Context: realContext, Sequences: 3, FloatCache: float}), relatedRequests()
		var jobs sync.WaitGroup
		wants := make([]Result, len(requests))
		for i, r := range requests {
			wants[i], _ = e.Generate(t.Context(), r, nil)
			e.Forget()
			if cached := expectSameAnswer(t, e, r, wants[i]); cached != 0 {
				t.Errorf("%d tokens were still cached", cached)
			}
		}
		// Sequences that run keep their state while those beside them lose theirs.
		for i, r := range requests {
			jobs.Go(func() { expectSameAnswer(t, e, r, wants[i]); e.Forget() })
		}
		jobs.Wait()
	}
}

func TestChunksHoldSeveralTokensAfterTheFirstFew(t *testing.T) {
	e := realEngine(t, 1, model.Options{Context: realContext, Sequences: 1})
	_, chunks, err := stream(t.Context(), e, Request{Prompt: []int32{1}, MaxTokens: 11, ChunkTokens: 3})
	var sizes []int
	for _, chunk := range chunks {
		sizes = append(sizes, len(strings.Fields(chunk)))
	}
	if err != nil || !slices.Equal(sizes, []int{1, 1, 1, 3, 3, 2}) {
		t.Errorf("%q: %v", chunks, err)
	}
}
