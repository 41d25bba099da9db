package decode

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/pipit/pipit/quant/model"
)

func recurrent(l model.Limits) model.Limits {
	l.Snapshots, l.Guesses, l.Redo = 3, 16, 0.1
	return l
}

// maybeRecurrent gives two in three models snapshots.
func maybeRecurrent(r *rand.Rand, l model.Limits) model.Limits {
	if r.IntN(3) > 0 {
		l.Snapshots, l.Guesses = 1+r.IntN(4), 1+r.IntN(16)
	}
	return l
}

// words gives n tokens that depend on the seed, none of which ends a message.
func words(seed uint64, n int) (tokens []int32) {
	r := rand.New(rand.NewPCG(seed, 9))
	for range n {
		tokens = append(tokens, 1+r.Int32N(int32(len(awkward)-1)))
	}
	return tokens
}

func message(seed uint64, n int) []int32 { return append(words(seed, n-1), 0) }

// recurrentJobs returns a function that runs a prompt, and checks the answer and that at least so many tokens were reused.
func recurrentJobs(t *testing.T, sequences int) func(reused int, parts ...[]int32) {
	l := recurrent(model.Limits{Vocab: len(awkward), Context: 4000, Sequences: sequences, Batch: 128, Outputs: 2})
	e, _ := newEngine(t, l)
	return func(reused int, parts ...[]int32) {
		t.Helper()
		r := Request{Prompt: slices.Concat(parts...), MaxTokens: 9, IgnoreEOS: true}
		got, err := e.Generate(t.Context(), r, nil)
		if err != nil || got.CachedTokens < reused || !slices.Equal(got.Tokens, expect(r, l.Context).Tokens) {
			t.Errorf("%d of %d tokens were reused, want %d: %v", got.CachedTokens, len(r.Prompt), reused, err)
		}
	}
}

func TestTheSecondQuestionReusesTheSystemPrompt(t *testing.T) {
	system, opening := message(1, 1000), words(2, 7)
	for _, length := range []int{5, 20, 70, 300, 900} {
		run := recurrentJobs(t, 1)
		run(0, system, message(3, length), opening)
		for i := range uint64(6) {
			run(970, system, message(4+i, length+int(i)*30), opening)
		}
	}
}

func TestQuestionsWithinOneMessageReuseWhatPrecedesThem(t *testing.T) {
	text := words(1, 2000)
	for _, length := range []int{5, 20, 70, 200} {
		run := recurrentJobs(t, 1)
		run(0, text, words(3, length))
		run(1700, text, words(4, length))
		for i := range uint64(6) {
			run(1900, text, words(5+i, length))
		}
	}
}

func TestAChatReusesItsTurnsThoughAnswersAreRewritten(t *testing.T) {
	for sequences := 1; sequences <= 2; sequences++ {
		run, system, opening := recurrentJobs(t, sequences), message(1, 500), words(2, 7)
		chat, reused := system, 0
		for turn := range uint64(12) {
			chat = slices.Concat(chat, message(10+turn, 40))
			run(reused, chat, opening)
			reused, chat = len(chat), slices.Concat(chat, opening[:3], message(30+turn, 150))
		}
		run(len(system), system, message(3, 40), opening)
	}
}

func TestAJobKeepsASnapshotForThoseThatWaitOnIt(t *testing.T) {
	three := recurrent(limits)
	three.Sequences = 3
	stepped(t, three, func(t *testing.T, s *stepper) {
		var calls []*call
		for i := range int32(3) {
			calls = append(calls, s.submit(t.Context(), Request{Prompt: slices.Concat(words(1, 201), request(1+i, 150, 0).Prompt), MaxTokens: 1}))
		}
		for !calls[0].done || !calls[1].done || !calls[2].done {
			s.step(1)
		}
		if calls[1].CachedTokens != 201 || calls[2].CachedTokens != 201 {
			t.Errorf("%d and %d tokens were reused", calls[1].CachedTokens, calls[2].CachedTokens)
		}
	})
}

func TestRedoingCountsAgainstDrafting(t *testing.T) {
	plain := costs{first: 0.01, near: 0.001, far: 0.004}
	redoing := plain
	redoing.redo = 0.25
	if redoing.threshold(1, 1, 1, 0) <= plain.threshold(1, 1, 1, 0) || redoing.redoing(2).Round(time.Microsecond) != 2*time.Millisecond {
		t.Errorf("thresholds %g and %g; two tokens take %v", plain.threshold(1, 1, 1, 0), redoing.threshold(1, 1, 1, 0), redoing.redoing(2))
	}
}
