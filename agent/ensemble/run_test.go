package ensemble

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pipit/pipit/agent/job"
)

// In a synctest bubble time is simulated, and a deadlock or a goroutine left behind fails the test.

// A gauge is a slow text model that notes how many jobs it has at once.
type gauge struct {
	sync.Mutex
	now, most int
}

func (g *gauge) answer(_ context.Context, prompt string, _ job.Request) (string, error) {
	g.Lock()
	g.now++
	g.most = max(g.most, g.now)
	g.Unlock()
	time.Sleep(time.Hour)
	g.Lock()
	defer g.Unlock()
	g.now--
	return prompt[:1], nil
}

func TestTheLimitHoldsAtEachStep(t *testing.T) {
	flat := fileOf("q", "a", words("q", "w"), chat("w", "a"))
	inner := stepOf("inner", "q=q", "a=w", "")
	for _, c := range []struct {
		file, inner string
		want        int
	}{
		{flat, flat, 4},
		{limited(1, flat), flat, 1},
		{limited(0, flat), flat, 30},
		{limited(3, fileOf("q", "a", lines("q", "l"), words("l", "w"), chat("w", "a"))), flat, 3},
		{limited(2, fileOf("q", "a", inner, chat("w", "a"))), limited(0, fileOf("q", "a", words("q", "a"))), 2},
		{limited(9, fileOf("q", "w", inner)), limited(5, flat), 5},
		{limited(9, fileOf("q", "a", words("q", "w"), stepOf("inner", "q=w", "a=a", ""))), limited(1, plainFile), 9},
	} {
		synctest.Test(t, func(t *testing.T) {
			var g gauge
			o := call(t.Context(), graphOf(t, c.file, "inner", c.inner), answering(g.answer), prompt(strings.Repeat("a b c d e f g h i j\n", 3)))
			if want := strings.Repeat("abcdefghij", 3); o.err != nil || strings.ReplaceAll(o.Text, "\n", "") != want || g.most != c.want {
				t.Errorf("%s: %q, %v, with %d at once; want %d", c.file, o.Text, o.err, g.most, c.want)
			}
		})
	}
}

func TestIndependentStepsRunTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g gauge
		call(t.Context(), graphOf(t, fileOf("q", "a b", chat("q", "a"), chat("q", "b"))), answering(g.answer), prompt("x")).expect(t, `{"a":"x","b":"x"}`)
		if g.most != 2 {
			t.Error(g.most)
		}
	})
}

func liveHeap() int64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc + m.StackInuse)
}

func TestAFastProducerWaits(t *testing.T) {
	const items, itemBytes = 10_000, 8 << 10
	file := fileOf("wav:audio", "a", stepOf("ear", "audio=wav", "segment=s", ""), filled("{{s}}{{s}}", "p"), chat("p", "a"))
	for inflight, allowed := range map[int]int64{4: 1 << 20, 0: valueBytes} {
		synctest.Test(t, func(t *testing.T) {
			var consumer gauge
			var growth int64
			before := liveHeap()
			runner := runnerFunc(func(ctx context.Context, r job.Request, emit func(job.Event)) (job.Result, error) {
				if r.Op != job.Transcribe {
					return answering(consumer.answer)(ctx, r, emit)
				}
				for i := range items {
					emit(job.Event{Kind: job.Text, Segment: &job.Segment{Text: strings.Repeat(fmt.Sprint(i%10), itemBytes)}})
					if i%1000 == 999 {
						growth = max(growth, liveHeap()-before)
					}
				}
				return job.Result{Answer: &job.Answer{}}, nil
			})
			o := call(t.Context(), graphOf(t, limited(inflight, file)), runner, `"inputs":{"wav":`+cat+`}`)
			if o.err != nil || strings.ReplaceAll(o.Text, "\n", "") != strings.Repeat("0123456789", items/10) || growth > allowed {
				t.Errorf("limit %d: %v, %d bytes of text, and memory grew by %d", inflight, o.err, len(o.Text), growth)
			}
		})
	}
}

func TestValuesAreFreedAfterTheirLastUse(t *testing.T) {
	const steps, size = 30, 500_000
	var chain []string
	for i := range steps {
		chain = append(chain, chat(fmt.Sprint("v", i), fmt.Sprint("v", i+1)))
	}
	before, growth := liveHeap(), int64(0)
	o := call(t.Context(), graphOf(t, fileOf("v0", "v30", chain...)), answering(func(context.Context, string, job.Request) (string, error) {
		growth = max(growth, liveHeap()-before)
		return strings.Repeat("x", size), nil
	}), prompt("x"))
	if o.err != nil || growth > 4*size || o.Usage.CompletionTokens != steps {
		t.Errorf("%v; memory grew by %d", o.err, growth)
	}
}

func TestTheBudgetAndTheResultAreBounded(t *testing.T) {
	large := prompt(strings.Repeat("x ", 400_000))
	o := call(t.Context(), graphOf(t, fileOf("q", "a", filled(strings.Repeat("{{q}}", 10_000), "a"))), shout, large)
	if expectError(t, o.err, job.InsufficientMemory, "step 1"); job.AsError(o.err).RequiredBytes < 8e9 {
		t.Error(o.err)
	}
	o = call(t.Context(), graphOf(t, fileOf("q", "a", words("q", "w"), filled("{{w}}{{q}}", "a"))), shout, large)
	expectError(t, o.err, job.TooLarge, `output "a"`)
}

func TestCancelAndFailureReachEveryStep(t *testing.T) {
	file := fileOf("q", "a b", stepOf("chat", "prompt=q", "chunk=c", ""), stepOf("plain", "q=c", "a=a", ""), filled("beside {{q}}", "p"), chat("p", "b"))
	broken := &job.Error{Code: job.ContextExceeded, Message: "too long", Context: 7}
	for _, cancelled := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancelCause(t.Context())
			defer cancel(nil)
			var reached atomic.Int32
			o := call(ctx, graphOf(t, file, "plain", plainFile), answering(func(ctx context.Context, prompt string, _ job.Request) (string, error) {
				switch prompt {
				case "go":
					return "a b c bad e f g h", nil
				case "bad ":
					if time.Sleep(time.Second); !cancelled {
						return "", broken
					}
					cancel(job.ErrCancelled)
				default:
					<-ctx.Done()
					reached.Add(1)
				}
				return "", context.Cause(ctx)
			}), prompt("go"))
			if reached.Load() != 4 || o.Outputs != nil || errors.Is(o.err, job.ErrCancelled) != cancelled {
				t.Errorf("%v, after reaching %d", o.err, reached.Load())
			}
			if e := job.AsError(o.err); !cancelled && (e.Context != 7 || e.Message != `step 2 ("plain"): step 1 ("chat"): too long`) {
				t.Error(e)
			}
		})
	}
}

func TestANestedEnsembleFiresOnceForEachItem(t *testing.T) {
	inner := fileOf("q r", "a b", chat("q", "a"), chat("r", "b"))
	g := graphOf(t, fileOf("q", "x y", words("q", "w"), stepOf("inner", "q=w r=q", "a=x b=y", "")), "inner", inner)
	call(t.Context(), g, shout, prompt("a b")).expect(t, `{"x":["A","B"],"y":["A B","A B"]}`)
}

func TestTheLastModelsTextStreams(t *testing.T) {
	o := call(t.Context(), graphOf(t, fileOf("q", "a", chat("q", "x"), chat("x", "a"))), shout, prompt("a b c")).expect(t, `{"a":"A B C"}`)
	if !slices.Equal(o.chunks, []string{"A ", "B ", "C"}) {
		t.Error(o.chunks)
	}
}

func TestSeedsDifferByJobStepAndItem(t *testing.T) {
	g := graphOf(t, fileOf("q", "a b", words("q", "w"), chat("w", "a"), chat("w", "b")))
	var seeds sync.Map
	for _, seed := range []string{"1", "2"} {
		call(t.Context(), g, answering(func(_ context.Context, _ string, r job.Request) (string, error) {
			if _, repeated := seeds.LoadOrStore(*r.Seed, true); repeated || *r.Seed >= 1<<53 {
				t.Error(*r.Seed)
			}
			return "", nil
		}), `"prompt":"x x","seed":`+seed).expect(t, `{"a":["",""],"b":["",""]}`)
	}
}

// BenchmarkStep fails if a step on a model that takes no time takes a millisecond.
func BenchmarkStep(b *testing.B) {
	const steps = 100
	var chain []string
	for i := range steps {
		chain = append(chain, chat(fmt.Sprint("v", i), fmt.Sprint("v", i+1)))
	}
	for name, file := range map[string]string{"chain": fileOf("v0", "v100", chain...), "stream": fileOf("q", "a", words("q", "w"), chat("w", "a"))} {
		b.Run(name, func(b *testing.B) {
			g := graphOf(b, file)
			for b.Loop() {
				if o := call(b.Context(), g, shout, prompt(strings.Repeat("x ", steps))); o.err != nil {
					b.Fatal(o.err)
				}
			}
			each := b.Elapsed() / time.Duration(b.N*steps)
			if b.ReportMetric(float64(each), "ns/step"); each >= time.Millisecond {
				b.Error("too slow")
			}
		})
	}
}
