package decode

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/pipit/pipit/quant/decode/decodetest"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/sample"
)

// stepper is an Engine whose model runs only when told to.
type stepper struct {
	*Engine
	model *decodetest.Model
	gate  chan struct{}
	spans []model.Span // of the Forward that is waiting, or else of the last one
}

// stepped runs test in a synctest bubble, where Wait would hang if an idle Engine kept running.
func stepped(t *testing.T, l model.Limits, test func(t *testing.T, s *stepper)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &stepper{gate: make(chan struct{})}
		s.Engine, s.model = newEngine(t, l)
		s.model.OnForward = func(spans []model.Span) {
			s.spans = slices.Clone(spans)
			<-s.gate
		}
		defer close(s.gate)
		test(t, s)
	})
}

func (s *stepper) step(n int) {
	for range n {
		s.gate <- struct{}{}
		synctest.Wait()
	}
}

type call struct {
	Result
	err    error
	chunks []string
	done   bool
}

func (s *stepper) submit(ctx context.Context, r Request) *call {
	c := new(call)
	go func() {
		c.Result, c.chunks, c.err = stream(ctx, s.Engine, r)
		c.done = true
	}()
	synctest.Wait()
	return c
}

func request(token int32, prompt, generate int) Request {
	return Request{Prompt: slices.Repeat([]int32{token}, prompt), MaxTokens: generate, IgnoreEOS: true}
}

func TestLongPromptSharesSteps(t *testing.T) {
	stepped(t, limits, func(t *testing.T, s *stepper) {
		long := s.submit(t.Context(), request(1, 399, 1))
		if n := len(s.spans[0].Tokens); n != limits.Batch {
			t.Errorf("a prompt alone ran %d tokens in a step, want %d", n, limits.Batch)
		}
		short := s.submit(t.Context(), request(2, 5, 4))
		s.step(2)
		if len(s.spans) != 2 || len(s.spans[0].Tokens)+len(s.spans[1].Tokens) != sharedChunk {
			t.Errorf("a step beside a stream is %v", s.spans)
		}
		if s.step(3); !short.done || long.done {
			t.Errorf("done: short %v, long %v", short.done, long.done)
		}
	})
}

func TestWaitingCallsRunInOrder(t *testing.T) {
	one := limits
	one.Sequences = 1
	stepped(t, one, func(t *testing.T, s *stepper) {
		ctx, cancel := context.WithCancel(t.Context())
		calls := []*call{s.submit(t.Context(), request(0, 1, 2))}
		withdrawn := s.submit(ctx, request(9, 1, 2))
		for i := range int32(5) {
			calls = append(calls, s.submit(t.Context(), request(1+i, 1, 2)))
		}
		cancel()
		if synctest.Wait(); !errors.Is(withdrawn.err, context.Canceled) {
			t.Errorf("a waiting call was not withdrawn at once: %v", withdrawn.err)
		}
		for i, c := range calls {
			if s.step(2); !c.done {
				t.Fatalf("call %d did not run in its turn", i)
			}
		}
	})
}

func TestCancelTakesOneStep(t *testing.T) {
	cause := errors.New("too slow")
	stepped(t, limits, func(t *testing.T, s *stepper) {
		r := request(1, 3, 30)
		r.Stop, r.Sampling = []string{"abx", "bax", "éx"}, sample.Params{Temperature: 5}
		whole := s.submit(t.Context(), r)
		s.step(30)
		for steps := range 29 {
			ctx, cancel := context.WithCancelCause(t.Context())
			c := s.submit(ctx, r)
			s.step(steps)
			cancel(cause)
			s.step(1)
			if !errors.Is(c.err, cause) || c.Finish != "" || !slices.Equal(c.Tokens, whole.Tokens[:steps+1]) {
				t.Fatalf("cancelled after %d steps: %+v", steps, c)
			}
			if strings.Join(c.chunks, "") != c.Text || !slices.Equal(c.chunks, whole.chunks[:len(c.chunks)]) {
				t.Fatalf("chunks %q of %q do not start %q", c.chunks, c.Text, whole.chunks)
			}
		}
	})
}

func TestSlowEmitDelaysNobody(t *testing.T) {
	stepped(t, limits, func(t *testing.T, s *stepper) {
		var text strings.Builder
		r, resume := request(1, 1, 50), make(chan struct{})
		go func() { _, _ = s.Generate(t.Context(), r, func(chunk string) { <-resume; text.WriteString(chunk) }) }()
		synctest.Wait()
		other := s.submit(t.Context(), request(2, 1, 60))
		if s.step(61); !other.done {
			t.Error("the other job did not finish")
		}
		close(resume)
		if synctest.Wait(); text.String() != expect(r, limits.Context).Text {
			t.Errorf("the slow caller got %q", text.String())
		}
	})
}

func TestCloseFailsEveryCall(t *testing.T) {
	stepped(t, limits, func(t *testing.T, s *stepper) {
		var calls []*call
		for range limits.Sequences + 1 {
			calls = append(calls, s.submit(t.Context(), request(1, 1, 9)))
		}
		s.step(1)
		closed := false
		go func() { s.Close(); closed = true }()
		if synctest.Wait(); closed {
			t.Error("Close returned while the model was running")
		}
		s.step(1)
		for i, c := range append(calls, s.submit(t.Context(), request(1, 1, 9))) {
			if !closed || !errors.Is(c.err, ErrClosed) {
				t.Errorf("call %d: %v", i, c.err)
			}
		}
	})
}

func TestPanicFailsOnlyTheRunningJobs(t *testing.T) {
	stepped(t, limits, func(t *testing.T, s *stepper) {
		r := request(1, 5, 3)
		first, second, waiting := s.submit(t.Context(), r), s.submit(t.Context(), r), s.submit(t.Context(), r)
		s.step(1)
		s.model.OnLogits = func([][]float32) { panic("bad kernel") }
		s.step(1)
		s.model.OnLogits = nil
		s.step(3)
		for _, c := range []*call{first, second} {
			if c.err == nil || !strings.Contains(c.err.Error(), "bad kernel") {
				t.Errorf("a running job ended with %v", c.err)
			}
		}
		if waiting.err != nil || waiting.CachedTokens != 0 || !slices.Equal(waiting.Tokens, expect(r, limits.Context).Tokens) {
			t.Errorf("the waiting job: %+v", waiting)
		}
	})
}

func TestNaNFailsOnlyItsJob(t *testing.T) {
	stepped(t, limits, func(t *testing.T, s *stepper) {
		bad, good := s.submit(t.Context(), request(1, 5, 3)), s.submit(t.Context(), request(2, 5, 3))
		s.step(1)
		s.model.OnLogits = func(out [][]float32) { out[0][3] = float32(math.NaN()) }
		s.step(1)
		s.model.OnLogits = nil
		s.step(2)
		again := s.submit(t.Context(), request(1, 5, 1))
		s.step(1)
		if !errors.Is(bad.err, sample.ErrNotFinite) || good.Finish != FinishLength || again.CachedTokens != 0 {
			t.Errorf("bad %+v, good %+v, again %+v", bad, good, again)
		}
	})
}

func TestPrefixReuse(t *testing.T) {
	e, m := newEngine(t, limits)
	ran := 0
	m.OnForward = func(spans []model.Span) { ran += len(spans[0].Tokens) }
	a, b := request(1, 50, 4), request(2, 30, 4)
	for i, c := range []struct {
		prompt []int32
		cached int
	}{
		{a.Prompt, 0},
		{b.Prompt, 0},
		{a.Prompt, 49},
		{slices.Concat(b.Prompt, expect(b, limits.Context).Tokens, []int32{5}), 33},
		{slices.Concat(a.Prompt[:20], b.Prompt), 20},
		{[]int32{3}, 0}, // evicts b, the longer unused
		{a.Prompt, 20},
		{b.Prompt, 0},
	} {
		ran = 0
		res, err := e.Generate(t.Context(), Request{Prompt: c.prompt, MaxTokens: 4, IgnoreEOS: true}, nil)
		if err != nil || res.CachedTokens != c.cached || ran != len(c.prompt)-c.cached+3 {
			t.Errorf("job %d reused %d tokens and ran %d, want %d reused: %v", i, res.CachedTokens, ran, c.cached, err)
		}
	}
}

func TestChatsThatStartAlikeKeepTheirOwnSequences(t *testing.T) {
	e, _ := newEngine(t, limits)
	chats := [][]int32{{1, 1, 1}, {1, 1, 1}}
	for turn := range 3 {
		for i, earlier := range chats {
			chats[i] = slices.Concat(earlier, request(int32(2+i), 100, 0).Prompt)
			res, err := e.Generate(t.Context(), Request{Prompt: chats[i], MaxTokens: 1}, nil)
			if err != nil || turn > 0 && res.CachedTokens != len(earlier) {
				t.Errorf("turn %d of chat %d reused %d tokens, want %d: %v", turn, i, res.CachedTokens, len(earlier), err)
			}
		}
	}
}
