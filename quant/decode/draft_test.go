package decode

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pipit/pipit/quant/constrain"
	"github.com/pipit/pipit/quant/decode/decodetest"
	"github.com/pipit/pipit/quant/draft"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/sample"
)

// maze is a constraint whose allowed and forced tokens are a hash of those committed.
type maze struct {
	constrain.Passthrough
	seed uint64
	path []int32
}

func (m *maze) hash() uint64 {
	h := m.seed
	for _, token := range m.path {
		h = rand.NewPCG(h, uint64(token)).Uint64()
	}
	return h
}

func (m *maze) Complete() bool { return slices.Contains(m.path, 0) || m.hash()>>60 == 0 }

// Allowed has one token half of the time.
func (m *maze) Allowed() constrain.Mask {
	h := m.hash()
	allowed := uint64(2) << (h >> 32 % uint64(len(awkward)-1))
	if h&1 == 0 {
		allowed |= h >> 8 & (1<<len(awkward) - 2)
	}
	if m.Complete() {
		allowed = allowed*(h>>1&1) | 1
	}
	return constrain.Mask{allowed}
}

func (m *maze) Advance(token int32) bool {
	ok := m.Allowed().Has(token)
	if ok {
		m.path = append(m.path, token)
	}
	return ok
}

func (m *maze) Undo(n int) { m.path = m.path[:len(m.path)-n] }

func (m *maze) Forced(tokens []int32) []int32 {
	ahead := maze{seed: m.seed, path: slices.Clone(m.path)}
	for token := int32(0); token < int32(len(awkward)) && !slices.Contains(ahead.path, 0); token++ {
		if ahead.Allowed()[0] == 1<<token {
			ahead.path, token = append(ahead.path, token), -1
		}
	}
	return append(tokens, ahead.path[len(m.path):]...)
}

// expectInMaze generates the slow way: a token at a time, forcing nothing.
func expectInMaze(r Request, contextSize int) (tokens []int32, complete bool) {
	s, st := sample.New(decodetest.Vector{}, len(awkward)), sample.NewState(r.Sampling, 0)
	m := &maze{seed: r.Constraint.(*maze).seed}
	for all := r.Prompt; ; {
		logits := decodetest.Logits(len(awkward), all)
		model.Query{Allowed: m.Allowed()}.Exclude(logits, 0, len(logits))
		token, _ := s.Sample(st, logits, len(all))
		st.Accept(token)
		m.Advance(token)
		if all = slices.Concat(r.Prompt, m.path); token == 0 || len(m.path) == r.MaxTokens || len(all) == contextSize {
			return m.path, m.Complete()
		}
	}
}

// drafters make each kind. The external one's model is the target's twin, so it is right whenever a job is greedy.
var drafters = map[string]func(l model.Limits, depth int) draft.Drafter{
	"lookup":   func(l model.Limits, depth int) draft.Drafter { return draft.NewLookup(l, awkward, depth) },
	"external": func(l model.Limits, depth int) draft.Drafter { return draft.NewExternal(decodetest.New(l), depth) },
}

func checkDrafted(t *testing.T, e *Engine, r Request, inMaze bool) (got Result, err error) {
	if !inMaze {
		got, err = e.Generate(t.Context(), r, nil)
		plain := got
		plain.CachedTokens, plain.PromptTime, plain.GenTime, plain.Drafted, plain.Accepted = 0, 0, 0, 0, 0
		if want := expect(r, e.limits.Context); err != nil || !reflect.DeepEqual(plain, want) {
			return got, fmt.Errorf("got %#v (%w), want %#v", got, err, want)
		}
		return got, nil
	}
	r.Constraint, r.Stop, r.IgnoreEOS = &maze{seed: r.Sampling.Seed}, nil, false
	got, err = e.Generate(t.Context(), r, nil)
	if want, complete := expectInMaze(r, e.limits.Context); !slices.Equal(got.Tokens, want) || (err == nil) != complete || !complete && !errors.Is(err, ErrUnmet) {
		return got, fmt.Errorf("got %v (%w), want %v, complete: %v", got.Tokens, err, want, complete)
	}
	if r.Logprobs != nil && len(got.Logprobs) != len(got.Tokens) {
		return got, fmt.Errorf("%d logprobs for %d tokens", len(got.Logprobs), len(got.Tokens))
	}
	return got, nil
}

// Time stands still in the bubble, so drafting never stops for want of credit.
func TestDraftingChangesNoToken(t *testing.T) {
	for name, newDrafter := range drafters {
		r, total := rand.New(rand.NewPCG(7, 8)), Result{}
		for range 150 {
			synctest.Test(t, func(t *testing.T) {
				l := model.Limits{Vocab: len(awkward), Context: 2 + r.IntN(70), Sequences: 1 + r.IntN(4), Batch: 1 + r.IntN(7)*r.IntN(19), Outputs: 1 + r.IntN(4)}
				e := New(decodetest.New(maybeRecurrent(r, l)), awkward, newDrafter(maybeRecurrent(r, l), 1+r.IntN(draft.MaxDepth)))
				defer e.Close()
				var jobs sync.WaitGroup
				var counting sync.Mutex
				for range 8 {
					req, inMaze := randomRequest(r, l.Context), r.IntN(2) == 0
					jobs.Go(func() {
						for range 2 { // the second is in the history
							got, err := checkDrafted(t, e, req, inMaze)
							if err != nil {
								t.Errorf("%s, %+v, %+v: %v", name, l, req, err)
							}
							counting.Lock()
							total.Drafted, total.Accepted, total.Forced = total.Drafted+got.Drafted, total.Accepted+got.Accepted, total.Forced+got.Forced
							counting.Unlock()
						}
					})
				}
				jobs.Wait()
			})
		}
		if min(total.Accepted, total.Drafted-total.Accepted, total.Forced) < 100 {
			t.Errorf("%s was hardly tried: %d drafted, %d accepted, %d forced", name, total.Drafted, total.Accepted, total.Forced)
		}
	}
}

// fixed is a constraint that forces its tokens after one free choice.
type fixed struct {
	constrain.Passthrough
	run []int32
	at  int
}

func (f *fixed) Advance(int32) bool { f.at++; return true }

func (f *fixed) Forced(tokens []int32) []int32 {
	if f.at == 1 {
		return append(tokens, f.run...)
	}
	return tokens
}

func TestForcedTokensRunAsOneBatchWithoutLogits(t *testing.T) {
	e, m := newEngine(t, limits)
	var ran []int
	rows := 0
	m.OnForward = func(spans []model.Span) { ran = append(ran, len(spans[0].Tokens)) }
	m.OnLogits = func(out [][]float32) { rows += len(out); out[0][0] = -99 }
	r := Request{Prompt: []int32{1, 2}, MaxTokens: 62, Constraint: &fixed{run: slices.Repeat([]int32{2}, 60)}, Logprobs: new(2)}
	got, err := e.Generate(t.Context(), r, nil)
	if err != nil || got.Forced != 60 || !slices.Equal(ran, []int{2, 61}) || rows != 2 {
		t.Errorf("ran %v and %d rows of logits for %+v: %v", ran, rows, got, err)
	}
	if want := (TokenLogprob{2, 0, []sample.Logprob{{Token: 2}}}); !reflect.DeepEqual(got.Logprobs[1], want) {
		t.Errorf("a forced token has %+v", got.Logprobs[1])
	}
}

// bluffer is a drafter that is always sure, and right only while honest.
type bluffer struct {
	*draft.External
	honest bool
}

func (b *bluffer) Propose(at draft.Place, most int, floor float32) draft.Block {
	block := b.External.Propose(at, most, floor)
	if block.Confidence[0] = 1; !b.honest {
		block.IDs[0] = 1 + block.IDs[0]%int32(len(awkward)-1)
	}
	return block
}

// The model takes 8 ms a step and 2 ms a token, on the bubble's clock.
func TestDraftingBacksOffWhenItDoesNotPayAndComesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, d := decodetest.New(limits), &bluffer{External: draft.NewExternal(decodetest.New(limits), 4)}
		m.OnForward = func(spans []model.Span) { time.Sleep(time.Duration(8+2*len(spans[0].Tokens)) * time.Millisecond) }
		e := New(m, awkward, d)
		defer e.Close()
		took := func(noDraft bool) float64 {
			r := request(1, 40, 350)
			r.NoDraft = noDraft
			got, err := e.Generate(t.Context(), r, nil)
			if err != nil || noDraft && got.Drafted > 0 {
				t.Fatalf("%d drafted: %v", got.Drafted, err)
			}
			return got.GenTime.Seconds()
		}
		plain := took(true)
		if ratio := took(false) / plain; ratio <= 1 || ratio > 1.04 {
			t.Errorf("the first job with wrong drafts took %.3f of the time", ratio)
		}
		if ratio := took(false) / plain; ratio > 1.02 {
			t.Errorf("the next took %.3f of the time", ratio)
		}
		if d.honest = true; took(false)/plain > 0.6 {
			t.Error("right drafts gained too little")
		}
	})
}

func TestTheThresholdFollowsTheDeviceAndTheLoad(t *testing.T) {
	// steps has the milliseconds of steps of 1, 4 and 32 tokens.
	measured := func(steps ...int) (c costs) {
		for range 100 {
			for i, tokens := range []int{1, 4, 32} {
				c.record(tokens, time.Duration(steps[i])*time.Millisecond)
			}
		}
		return c
	}
	fast, slow := measured(10, 12, 64), measured(10, 28, 192)
	rising := []float32{0.05, fast.threshold(1, 1, 1, 0), fast.threshold(4, 1, 1, 3), fast.threshold(4, 1, 4, 0), 0.75}
	if !slices.IsSorted(rising) || slow.threshold(1, 1, 1, 0) < 0.6 {
		t.Errorf("for a first draft, a deep one and one beside other jobs: %v; where arithmetic is slow: %v", rising[1:4], slow.threshold(1, 1, 1, 0))
	}
}
