package speech

import (
	"context"
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/decode"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/media/audiotest"
	"github.com/pipit/pipit/quant/model/modeltest"
)

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func newPool(t testing.TB, threads int) *kernel.Pool {
	pool := kernel.NewPool(threads)
	t.Cleanup(pool.Close)
	return pool
}

func load(t testing.TB, c *checkpoint.Checkpoint, threads, sequences int) *Model {
	t.Helper()
	m := must(Load(c, kernel.Tiers()[0], newPool(t, threads), sequences))(t)
	t.Cleanup(m.Close)
	return m
}

func random(t testing.TB, threads, sequences int) *Model {
	return load(t, modeltest.Whisper(t, quant.Q8_0, true), threads, sequences)
}

func wav(pieces ...[]float32) WAV { return audiotest.WAV(audiotest.Rate, pieces...) }

// same leaves out the duration, which for a tensor includes its padding.
func same(a, b Result) bool {
	a.Seconds = b.Seconds
	return reflect.DeepEqual(a, b)
}

// transcribe also checks that what is streamed is the result.
func transcribe(t testing.TB, m *Model, in Input, language string) Result {
	t.Helper()
	var streamed []Segment
	r, err := m.Transcribe(t.Context(), in, Options{Language: language}, func(s Segment) error {
		streamed = append(streamed, s)
		return nil
	})
	if err != nil || !slices.Equal(streamed, r.Segments) {
		t.Errorf("streamed %v, and returned %v, %v", streamed, r.Segments, err)
	}
	return r
}

func checkTimes(t *testing.T, r Result, seconds float64) {
	t.Helper()
	at, joined := 0.0, ""
	for _, s := range r.Segments {
		if s.Start < at || s.End < s.Start || s.End > seconds {
			t.Errorf("%+v does not fit after %v s in a recording of %v s", s, at, seconds)
		}
		at, joined = s.End, joined+s.Gap+s.Text
	}
	if at == 0 || joined != r.Text || math.Abs(r.Seconds-seconds) > 0.001 {
		t.Errorf("the segments join to %q in %+v", joined, r)
	}
}

func TestEveryKindOfInputGivesTheSame(t *testing.T) {
	m := random(t, 2, 1)
	for _, seconds := range []float64{0.7, 3, 3.1, 11} {
		file := wav(audiotest.Bursts(seconds))
		want := transcribe(t, m, file, "")
		checkTimes(t, want, seconds)
		if got := transcribe(t, m, must(m.Features(t.Context(), file))(t), ""); !same(got, want) {
			t.Errorf("%v s: the tensor gives %+v, and the file %+v", seconds, got, want)
		}
		e, err := m.Embeddings(t.Context(), file)
		if seconds > 3 != errors.Is(err, ErrInput) {
			t.Errorf("%v s: embeddings: %v", seconds, err)
		} else if err == nil { // a random model also babbles in the pauses, which only the file can show
			if got := transcribe(t, m, e, ""); got.Language != want.Language || !strings.Contains(got.Text, want.Segments[0].Text) {
				t.Errorf("%v s: the embeddings give %+v, and the file %+v", seconds, got, want)
			}
		}
	}
}

func TestConcurrentJobsGiveWhatEachGivesAlone(t *testing.T) {
	alone, shared := random(t, 1, 1), random(t, 3, 3)
	var jobs sync.WaitGroup
	for i := range 12 {
		file := wav(audiotest.Noise(float64(i%4)/7, 0), audiotest.Bursts(7))
		want := transcribe(t, alone, file, "")
		for range 2 {
			jobs.Go(func() {
				if got := transcribe(t, shared, file, ""); !same(got, want) {
					t.Errorf("got %+v, want %+v", got, want)
				}
				shared.Forget()
			})
		}
	}
	jobs.Wait()
}

func TestEmitMayUseTheModel(t *testing.T) {
	m, inner := random(t, 2, 1), 0
	_, err := m.Transcribe(t.Context(), wav(audiotest.Bursts(7)), Options{}, func(Segment) error {
		inner += len(transcribe(t, m, wav(audiotest.Bursts(1)), "").Segments)
		return nil
	})
	if err != nil || inner == 0 {
		t.Errorf("%d segments within emit: %v", inner, err)
	}
}

func TestStopping(t *testing.T) {
	cause, file := errors.New("enough"), wav(audiotest.Bursts(30))
	for name, c := range map[string]struct {
		stop func(*Model, context.CancelCauseFunc) error
		want error
	}{
		"emit fails": {func(*Model, context.CancelCauseFunc) error { return cause }, cause},
		"cancelled":  {func(_ *Model, cancel context.CancelCauseFunc) error { cancel(cause); return nil }, cause},
		"closed":     {func(m *Model, _ context.CancelCauseFunc) error { m.Close(); return nil }, decode.ErrClosed},
	} {
		m := random(t, 2, 1)
		ctx, cancel := context.WithCancelCause(t.Context())
		r, err := m.Transcribe(ctx, file, Options{}, func(Segment) error { return c.stop(m, cancel) })
		if cancel(nil); !errors.Is(err, c.want) || r.Windows != 1 {
			t.Errorf("%s: got %v after %d windows", name, err, r.Windows)
		}
	}
}

func TestCloseEndsJobsUnderWay(t *testing.T) {
	m, file := random(t, 2, 2), wav(audiotest.Bursts(9))
	var jobs, started sync.WaitGroup
	for range 5 {
		started.Add(1)
		begin := sync.OnceFunc(started.Done)
		jobs.Go(func() {
			var err error
			for err == nil {
				_, err = m.Transcribe(t.Context(), file, Options{}, func(Segment) error { begin(); return nil })
			}
			if begin(); !errors.Is(err, decode.ErrClosed) {
				t.Error(err)
			}
		})
	}
	started.Wait()
	m.Close()
	jobs.Wait()
}

func TestSilenceAndNoiseNeverReachTheModel(t *testing.T) {
	shaped := func(samples []float32, f func(t, v float64) float64) []float32 {
		for i, v := range samples {
			samples[i] = float32(f(float64(i)/audiotest.Rate, float64(v)))
		}
		return samples
	}
	m, noise, rumble := random(t, 2, 1), audiotest.Noise, 0.0
	for name, file := range map[string]WAV{
		"nothing":  wav(),
		"a sample": wav([]float32{0.5}),
		"silence":  wav(noise(20, 0)),
		"dither":   wav(noise(20, 3e-5)),
		"hiss":     wav(noise(60, 0.2)),
		"steps":    wav(noise(4, 0), noise(4, 0.2), noise(4, 0.001), noise(4, 0)),
		"rumble":   wav(shaped(noise(20, 0.02), func(_, v float64) float64 { rumble = 0.99*rumble + v; return rumble })),
		"hum":      wav(shaped(noise(20, 0.001), func(t, v float64) float64 { return v + 0.3*math.Sin(2*math.Pi*50*t) })),
		"a tone":   wav(shaped(noise(20, 0), func(t, _ float64) float64 { return 0.3 * math.Sin(2*math.Pi*440*t) })),
		"surf":     wav(shaped(noise(20, 0.1), func(t, v float64) float64 { return v * (1.1 + math.Sin(3*t)) })),
	} {
		if r := transcribe(t, m, file, ""); !same(r, Result{}) {
			t.Errorf("%s: got %+v", name, r)
		}
	}
}

func TestLanguages(t *testing.T) {
	many, english, file := random(t, 1, 1), load(t, modeltest.Whisper(t, quant.F16, false), 1, 1), wav(audiotest.Bursts(5))
	detected := transcribe(t, many, file, "")
	if given := transcribe(t, many, file, detected.Language); detected.Language == "" || !same(given, detected) {
		t.Errorf("detected %+v, and given %+v", detected, given)
	}
	if de, en := transcribe(t, many, file, "DE"), transcribe(t, many, file, "en_GB"); de.Language != "de" || en.Language != "en" || de.Text == en.Text {
		t.Errorf("got %+v and %+v", de, en)
	}
	if r := transcribe(t, english, file, ""); r.Language != "en" || r.Text == "" {
		t.Errorf("the English model gave %+v", r)
	}
	for m, want := range map[*Model]string{many: "one of de, en", english: "one of en"} {
		if _, err := m.Transcribe(t.Context(), file, Options{Language: "fr"}, nil); !errors.Is(err, ErrLanguage) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestBadInput(t *testing.T) {
	m := random(t, 1, 1)
	for want, in := range map[string]Input{
		"is Ogg":                    WAV("OggS"),
		"shape [3000 80]":           Features{[]int{3000, 80}, make([]float32, 240000)},
		"shape [2 80 1]":            Features{[]int{2, 80, 1}, make([]float32, 160)},
		"shape [80 -1]":             Features{[]int{80, -1}, nil},
		"1 to 1440002 frames":       Features{[]int{80, math.MaxInt32}, nil},
		"160 values, and there":     Features{[]int{80, 2}, make([]float32, 80)},
		"value 79 is NaN":           Features{[]int{80, 1}, append(make([]float32, 79), float32(math.NaN()))},
		"takes [150, 64]":           Embeddings{[]int{150, 32}, make([]float32, 150*32)},
		"value 0 is -Inf":           Embeddings{[]int{150, 64}, slices.Repeat([]float32{kernel.MinusInfinity}, 150*64)},
		"the embeddings have shape": Embeddings{},
	} {
		if _, err := m.Transcribe(t.Context(), in, Options{}, nil); !errors.Is(err, ErrInput) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
