package decode

import (
	"context"
	"slices"
	"testing"

	"github.com/pipit/pipit/quant/model"
)

func question(system []int32, token int32) Request {
	return Request{Prompt: append(slices.Clone(system), token, token), MaxTokens: 9, IgnoreEOS: true}
}

func TestJobsThatArriveTogetherRunTheirPrefixOnce(t *testing.T) {
	four := limits
	four.Sequences = 4
	stepped(t, four, func(t *testing.T, s *stepper) {
		system := request(1, 300, 0).Prompt
		var calls []*call
		for i := range int32(4) {
			calls = append(calls, s.submit(t.Context(), question(system, 2+i)))
		}
		s.step(3 + 9)
		for i, c := range calls {
			if want := expect(question(system, 2+int32(i)), four.Context); !slices.Equal(c.Tokens, want.Tokens) || c.CachedTokens != 300*min(i, 1) {
				t.Errorf("job %d: %+v, want %v", i, c, want.Tokens)
			}
		}
	})
}

func TestAJobTakesOverThePrefixOfOneThatIsCancelled(t *testing.T) {
	stepped(t, limits, func(t *testing.T, s *stepper) {
		system := request(1, 300, 0).Prompt
		ctx, cancel := context.WithCancel(t.Context())
		s.submit(ctx, question(system, 2))
		second := s.submit(t.Context(), question(system, 3))
		cancel()
		s.step(1 + 2 + 8)
		if want := expect(question(system, 3), limits.Context); !slices.Equal(second.Tokens, want.Tokens) || second.CachedTokens != limits.Batch {
			t.Errorf("%+v, want %v", second, want.Tokens)
		}
	})
}

// The stand-in model reads the first float of a row as the token that it stands for.
func TestEmbeddingsAreRunAndReusedByTheirContent(t *testing.T) {
	l := model.Limits{Vocab: len(awkward), Width: 2, Context: 40, Sequences: 1, Batch: 3, Outputs: 1}
	e, _ := newEngine(t, l)
	for _, c := range []struct {
		second float32
		cached int
	}{{5, 0}, {5, 6}, {6, 4}} {
		want := expect(Request{Prompt: []int32{1, 4, 2, 3, int32(c.second), 7, 1}, MaxTokens: 9, IgnoreEOS: true}, l.Context)
		r := Request{Prompt: []int32{1, Embedded, 2, 3, Embedded, Embedded, 1}, Embeddings: []float32{4, 0, c.second, 0, 7, 0}, MaxTokens: 9, IgnoreEOS: true}
		if got, err := e.Generate(t.Context(), r, nil); err != nil || !slices.Equal(got.Tokens, want.Tokens) || got.CachedTokens != c.cached {
			t.Errorf("%+v: got %+v (%v), want %v", c, got, err, want.Tokens)
		}
	}
}
