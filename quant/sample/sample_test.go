package sample_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/quant/sample"
)

// tied is a row of few distinct values, some of them -Inf.
func tied(n int) []float32 {
	row := normal(n, 1.5)
	for i, v := range row {
		if row[i] = float32(math.Round(float64(v))); i%7 == 3 {
			row[i] = negInf
		}
	}
	return row
}

var modes = map[string]sample.Params{
	"greedy":      {},
	"temperature": {Temperature: 0.7},
	"top_k":       {Temperature: 0.7, TopK: 40},
	"top_p":       {Temperature: 0.7, TopP: 0.9},
	"min_p":       {Temperature: 0.7, MinP: 0.05},
}

func TestDistributionMatchesOracle(t *testing.T) {
	const vocab, draws = 530, 4000
	for name, row := range map[string][]float32{"peaked": normal(vocab, 3), "flat": normal(vocab, 0.5), "tied": tied(vocab)} {
		best := ranked(row)
		history := []int32{int32(best[0]), int32(best[2]), int32(best[0]), int32(best[400])}
		for i, p := range []sample.Params{
			{Temperature: 0.7},
			{Temperature: 1.5, TopK: 7},
			{Temperature: 1, TopP: 0.9},
			{Temperature: 1, TopP: 0.2},
			{Temperature: 1, MinP: 0.3},
			{Temperature: 2, TopK: 300, TopP: 0.6, MinP: 0.2},
			{Temperature: 1, TopK: 9, RepeatPenalty: 1.2, PresencePenalty: 0.3, FrequencyPenalty: 0.2},
			{Temperature: 1, TopP: 0.5, FrequencyPenalty: -0.5},
		} {
			t.Run(fmt.Sprint(name, i), func(t *testing.T) {
				s, counts := newSampler(vocab), make([]float64, vocab)
				for n := range draws {
					p.Seed = uint64(n % 64) // neighbouring seeds and positions must be independent
					counts[mustSample(t, s, newState(p, history), row, n/64)]++
				}
				checkCounts(t, counts, oracle(row, p, history), ranked(row), draws)
			})
		}
	}
}

// checkCounts is a chi-squared test on bins of neighbouring rank that each expect 40 or more.
func checkCounts(t *testing.T, counts, probs []float64, order []int, draws float64) {
	t.Helper()
	var chi, bins, got, want float64
	for _, id := range order {
		if probs[id] == 0 && counts[id] > 0 || probs[id]*draws > 15 && counts[id] == 0 {
			t.Fatalf("token %d of probability %g was drawn %g times", id, probs[id], counts[id])
		}
		if got, want = got+counts[id], want+probs[id]*draws; want >= 40 {
			chi, bins, got, want = chi+(got-want)*(got-want)/want, bins+1, 0, 0
		}
	}
	if limit := bins + 5*math.Sqrt(2*bins); chi > limit {
		t.Errorf("chi-squared is %.1f over %g bins; at most %.1f is plausible", chi, bins, limit)
	}
}

func mustSample(t testing.TB, s *sample.Sampler, st *sample.State, row []float32, position int) int32 {
	token, err := s.Sample(st, row, position)
	if err != nil {
		t.Fatal(err)
	}
	return token
}

func oneOf[T any](r *rand.Rand, values ...T) T { return values[r.IntN(len(values))] }

func randomParams(r *rand.Rand) sample.Params {
	return sample.Params{
		Temperature: oneOf(r, 0, 1e-5, 0.6, 3, 1e6), TopK: oneOf(r, 0, 1, 2, 5, 40, 700, 5000),
		TopP: oneOf(r, 0, 1e-30, 0.317, 0.913, 1), MinP: oneOf(r, 0, 0, 0.1),
		RepeatPenalty: oneOf(r, 0, 1, 2, 2, 0.5), PresencePenalty: oneOf(r, 0, 0, 1, 1, -1.0),
		FrequencyPenalty: oneOf(r, 0, 0, 0.5, 2, -2), Seed: r.Uint64(),
	}
}

// A choice is one that the oracle allows, leaves the row alone, and is the same from a used
// Sampler as from a new one.
func TestChoiceIsAllowedAndRepeatable(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for _, vocab := range []int{1, 2, 255, 256, 257, 2000} {
		used := newSampler(vocab)
		for position := range 300 {
			p, row := randomParams(r), oneOf(r, tied(vocab), normal(vocab, 2))
			r.Shuffle(vocab, func(i, j int) { row[i], row[j] = row[j], row[i] })
			order, original := ranked(row), slices.Clone(row)
			history := []int32{r.Int32N(int32(vocab))}
			for range r.IntN(12) {
				history = append(history, int32(order[r.IntN(min(vocab, 8))]))
			}
			st := newState(p, history)
			want := mustSample(t, newSampler(vocab), st, row, position)
			if !slices.Equal(row, original) || oracle(row, p, history)[want] == 0 {
				t.Fatalf("%+v, vocab %d: the row changed, or %d is impossible", p, vocab, want)
			}
			if got := mustSample(t, used, st, row, position); got != want {
				t.Fatalf("%+v, vocab %d: %d from a used sampler, but %d from a new one", p, vocab, got, want)
			}
		}
	}
}

func TestTiesGoToTheLowerID(t *testing.T) {
	for _, peak := range []float32{0, math.MaxFloat32} {
		row := slices.Repeat([]float32{-1}, 1000)
		row[300], row[301], row[900] = peak, peak, peak
		for _, p := range []sample.Params{{}, {Temperature: 1, TopK: 1}, {Temperature: 1, TopP: 1e-9}} {
			if got := mustSample(t, newSampler(len(row)), newState(p, nil), row, 0); got != 300 {
				t.Errorf("%+v chose %d, want 300", p, got)
			}
		}
	}
}

func TestBadRowsAreErrors(t *testing.T) {
	const vocab = 600
	nan := float32(math.NaN())
	rows := [][]float32{slices.Repeat([]float32{negInf}, vocab), slices.Repeat([]float32{nan}, vocab)}
	for at := range vocab {
		row := tied(vocab)
		row[at] = nan
		rows = append(rows, row, slices.Concat(row[:at], []float32{-negInf}, row[at+1:]))
	}
	s := newSampler(vocab)
	for i, row := range rows {
		for name, p := range modes {
			if _, err := s.Sample(newState(p, nil), row, 0); !errors.Is(err, sample.ErrNotFinite) {
				t.Fatalf("%s on row %d: %v", name, i, err)
			}
		}
		if _, _, err := s.Logprobs(nil, row, 0, 1); !errors.Is(err, sample.ErrNotFinite) {
			t.Fatalf("logprobs on row %d: %v", i, err)
		}
	}
}

func TestLogprobs(t *testing.T) {
	row := tied(1500)
	probs := oracle(row, sample.Params{Temperature: 1}, nil)
	got, best, err := newSampler(len(row)).Logprobs(nil, row, 11, 20)
	if err != nil || len(best) != 20 || math.Abs(got-math.Log(probs[11])) > 1e-5 {
		t.Fatalf("got %g, %v, %v; want %g", got, best, err, math.Log(probs[11]))
	}
	for i, id := range ranked(row)[:20] {
		if int(best[i].Token) != id || math.Abs(best[i].Logprob-math.Log(probs[id])) > 1e-5 {
			t.Errorf("alternative %d is %v, want %d at %g", i, best[i], id, math.Log(probs[id]))
		}
	}
}

func TestValidate(t *testing.T) {
	for name, p := range map[string]sample.Params{
		"temperature": {Temperature: math.NaN()}, "top_k": {TopK: -1}, "top_p": {TopP: 1.1}, "min_p": {MinP: -1},
		"repeat_penalty": {RepeatPenalty: -1}, "presence_penalty": {PresencePenalty: math.Inf(1)},
		"frequency_penalty": {FrequencyPenalty: -101},
	} {
		if err := p.Validate(); err == nil || !strings.HasPrefix(err.Error(), name) {
			t.Errorf("%+v: %v does not name %s", p, err, name)
		}
	}
}

func TestNoAllocation(t *testing.T) {
	row := normal(3000, 2)
	for name, p := range modes {
		p.PresencePenalty = 1
		s, st := newSampler(len(row)), sample.NewState(p, 21)
		if n := testing.AllocsPerRun(20, func() { st.Accept(mustSample(t, s, st, row, 0)) }); n != 0 {
			t.Errorf("%s allocates %g times a token", name, n)
		}
	}
}
