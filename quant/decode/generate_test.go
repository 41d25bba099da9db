package decode

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/pipit/pipit/quant/decode/decodetest"
	"github.com/pipit/pipit/quant/draft"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/sample"
)

// pieces is a vocabulary whose token 0 ends a generation.
type pieces [][]byte

func (p pieces) Piece(id int32) []byte { return p[id] }
func (pieces) Ends(id int32) bool      { return id == 0 }

func newPieces(texts ...string) (p pieces) {
	for _, s := range texts {
		p = append(p, []byte(s))
	}
	return p
}

var (
	// awkward has split characters, bad bytes and pieces that straddle stop strings.
	awkward = newPieces("<end>", "", "a", "b", "ab", "aab", "ba", "é", "\xc3", "\xa9", "\xf0\x9f", "\x98\x80a",
		"\x98", "\x80", "\xff", "a\xe2\x82", "\xacb", " ", "c", "\xed\xa0")
	stopStrings = []string{"aaba", "abab", "ba", "é", "😀", "b\uFFFD", "a€", "c ", "abaab", "aabc"}
	limits      = model.Limits{Vocab: len(awkward), Context: 400, Sequences: 2, Batch: 128, Outputs: 2}
)

func newEngine(t testing.TB, l model.Limits) (*Engine, *decodetest.Model) {
	m := decodetest.New(l)
	e := New(m, awkward, nil)
	t.Cleanup(e.Close)
	return e, m
}

// expect generates the slow way: alone, from whole rows, and decoding all bytes at each token.
func expect(r Request, contextSize int) (want Result) {
	s, st := sample.New(decodetest.Vector{}, len(awkward)), sample.NewState(r.Sampling, 0)
	var raw []byte
	for want.Finish == "" {
		all := slices.Concat(r.Prompt, want.Tokens)
		logits := decodetest.Logits(len(awkward), all)
		token, _ := s.Sample(st, logits, len(all))
		st.Accept(token)
		want.Tokens = append(want.Tokens, token)
		if r.Logprobs != nil {
			logprob, best, _ := s.Logprobs([]sample.Logprob{}, logits, token, *r.Logprobs)
			want.Logprobs = append(want.Logprobs, TokenLogprob{token, logprob, best})
		}
		if token == 0 && !r.IgnoreEOS {
			want.Finish = FinishStop
		} else if raw = append(raw, awkward[token]...); len(want.Tokens) == r.MaxTokens || len(all)+1 == contextSize {
			want.Finish = FinishLength
		}
		var stopped bool
		if want.Text, stopped = cutAtStop(decodeAll(raw, want.Finish != ""), r.Stop); stopped {
			want.Finish = FinishStop
		}
	}
	return want
}

func decodeAll(raw []byte, final bool) string {
	var runes []rune
	for len(raw) > 0 && (final || utf8.FullRune(raw)) {
		r, size := utf8.DecodeRune(raw)
		runes, raw = append(runes, r), raw[size:]
	}
	return string(runes)
}

func cutAtStop(text string, stops []string) (string, bool) {
	for end := range len(text) + 1 {
		for start := max(end-8, 0); start < end; start++ {
			if slices.Contains(stops, text[start:end]) {
				return text[:start], true
			}
		}
	}
	return text, false
}

func randomRequest(r *rand.Rand, contextSize int) Request {
	req := Request{MaxTokens: r.IntN(contextSize), IgnoreEOS: r.IntN(2) == 0}
	family := rand.New(rand.NewPCG(r.Uint64N(3), 0)) // prompts of one family share a prefix
	for range 1 + r.IntN(contextSize-1) {
		req.Prompt = append(req.Prompt, family.Int32N(int32(len(awkward))))
	}
	req.Prompt[r.IntN(len(req.Prompt))] = r.Int32N(3)
	for range r.IntN(4) {
		req.Stop = append(req.Stop, stopStrings[r.IntN(len(stopStrings))])
	}
	req.Sampling = sample.Params{Temperature: float64(r.IntN(3)), TopK: r.IntN(6), PresencePenalty: float64(r.IntN(3)), Seed: r.Uint64()}
	req.ChunkTokens = r.IntN(4)
	if r.IntN(4) == 0 {
		req.Logprobs = new(r.IntN(3))
	}
	return req
}

func stream(ctx context.Context, e *Engine, r Request) (res Result, chunks []string, err error) {
	res, err = e.Generate(ctx, r, func(s string) { chunks = append(chunks, s) })
	return res, chunks, err
}

// Whatever the batch, the cache and the limits, each job gets what it would get alone.
func TestConcurrentJobsMatchTheOracle(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	for range 60 {
		l := model.Limits{Vocab: len(awkward), Context: 2 + r.IntN(70), Sequences: 1 + r.IntN(5), Batch: 1 + r.IntN(7)*r.IntN(9), Outputs: 1 + r.IntN(3)}
		e, _ := newEngine(t, maybeRecurrent(r, l))
		var jobs sync.WaitGroup
		for range 20 {
			req := randomRequest(r, l.Context)
			jobs.Go(func() {
				if err := checkJob(t.Context(), e, req); err != nil {
					t.Errorf("%+v, %+v: %v", l, req, err)
				}
			})
		}
		jobs.Wait()
	}
}

func checkJob(ctx context.Context, e *Engine, r Request) error {
	got, chunks, err := stream(ctx, e, r)
	_, again, errAgain := stream(ctx, e, r)
	got.CachedTokens, got.PromptTime, got.GenTime, got.Drafted, got.Accepted = 0, 0, 0, 0, 0
	switch want := expect(r, e.limits.Context); {
	case err != nil || errAgain != nil:
		return errors.Join(err, errAgain)
	case !reflect.DeepEqual(got, want):
		return fmt.Errorf("got %#v, want %#v", got, want)
	case strings.Join(chunks, "") != got.Text || !slices.Equal(chunks, again):
		return fmt.Errorf("chunks %q, then %q, for %q", chunks, again, got.Text)
	case slices.ContainsFunc(chunks, func(s string) bool { return s == "" || !utf8.ValidString(s) }):
		return fmt.Errorf("broken chunks %q", chunks)
	}
	return nil
}

func TestTextIsHeldNoLongerThanItMustBe(t *testing.T) {
	var tx text
	tx.init([]string{"aab", "END"}, 0)
	for _, step := range [][2]string{
		{"x\xf0\x9f", "x"}, {"\x98\x80a", "😀"}, {"a", ""}, {"a", "a"}, {"E", "aa"}, {"N\xe2", ""},
		{"y\xff", "EN\uFFFDy\uFFFD"}, {"zEN", "z"}, {"Dmore", ""},
	} {
		tx.write([]byte(step[0]))
		if got := tx.release(); got != step[1] {
			t.Fatalf("%q released %q, want %q", step[0], got, step[1])
		}
	}
	if !tx.stopped {
		t.Error("END did not stop the text")
	}
}

func FuzzText(f *testing.F) {
	f.Add([]byte("aabaabaac\xf0\x9f\x98"), "aabaac", "é", uint8(2))
	f.Add([]byte("abcd\xe2\x82"), "abcd", "bc", uint8(0))
	f.Fuzz(func(t *testing.T, raw []byte, stop1, stop2 string, size uint8) {
		r := Request{Stop: []string{stop1, stop2}}
		if r.checkOutput() != nil || max(len(stop1), len(stop2)) > 8 {
			return
		}
		var tx text
		tx.init(r.Stop, 0)
		var got strings.Builder
		for piece := range slices.Chunk(raw, 1+int(size)) {
			tx.write(piece)
			got.WriteString(tx.release())
		}
		tx.close()
		got.WriteString(tx.release())
		if want, stopped := cutAtStop(decodeAll(raw, true), r.Stop); got.String() != want || tx.stopped != stopped {
			t.Errorf("got %q, %v; want %q, %v", got.String(), tx.stopped, want, stopped)
		}
	})
}

func TestBadRequests(t *testing.T) {
	e, _ := newEngine(t, limits)
	one := []int32{1}
	for cause, r := range map[string]Request{
		"empty": {}, "id -1": {Prompt: []int32{1, -1}}, "id 20": {Prompt: []int32{20}},
		"max_tokens": {Prompt: one, MaxTokens: -1}, "logprobs": {Prompt: one, Logprobs: new(MaxAlternatives + 1)},
		"stop string 1": {Prompt: one, Stop: []string{"a", ""}}, "UTF-8": {Prompt: one, Stop: []string{"\xc3"}},
		"top_p": {Prompt: one, Sampling: sample.Params{TopP: 2}},
	} {
		if _, err := e.Generate(t.Context(), r, nil); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%+v: %v does not name %q", r, err, cause)
		}
	}
	_, err := e.Generate(t.Context(), Request{Prompt: make([]int32, limits.Context)}, nil)
	if got, _ := errors.AsType[ContextError](err); got != (ContextError{limits.Context, limits.Context}) {
		t.Errorf("a prompt that fills the context: %v", err)
	}
}

func TestNothingIsAllocatedPerToken(t *testing.T) {
	e := New(decodetest.New(recurrent(limits)), awkward, draft.NewLookup(limits, awkward, draft.DefaultDepth))
	defer e.Close()
	allocations := func(tokens int) float64 {
		r := Request{
			Prompt: []int32{1}, MaxTokens: tokens, IgnoreEOS: true, Stop: []string{"abx"}, Logprobs: new(3),
			Sampling: sample.Params{Temperature: 1, TopK: 9, TopP: 0.9, FrequencyPenalty: 1},
		}
		return testing.AllocsPerRun(10, func() {
			if res, err := e.Generate(t.Context(), r, func(string) {}); err != nil || len(res.Tokens) != tokens {
				t.Fatal(res, err)
			}
		})
	}
	if short, long := allocations(10), allocations(390); long > short {
		t.Errorf("10 tokens allocate %g times and 390 allocate %g", short, long)
	}
}

// BenchmarkToken is the loop's own cost for a token, with a model that costs almost nothing.
func BenchmarkToken(b *testing.B) {
	e, _ := newEngine(b, model.Limits{Vocab: len(awkward), Context: b.N + 1, Sequences: 1, Batch: 1, Outputs: 1})
	if _, err := e.Generate(b.Context(), Request{Prompt: []int32{1}, IgnoreEOS: true}, nil); err != nil {
		b.Fatal(err)
	}
}
