package decode

import (
	"slices"
	"time"

	"github.com/pipit/pipit/quant/draft"
)

// guessesPerStep bounds the drafted tokens of all jobs in a step, with the forced ones that follow them.
const guessesPerStep = 48

func (b *batch) drafts(s *slot) bool { return b.drafter != nil && !s.job.NoDraft }

// A guesser extends one slot's span past its tokens.
type guesser struct {
	*batch
	slot   *slot
	offset int     // as for expect
	limit  int     // of the slot's reach
	left   int     // drafts
	chance float32 // that every guess so far is right
}

// guess adds a slot's next choice, and up to room tokens of drafts with a choice after each.
func (b *batch) guess(s *slot, offset, room int) {
	b.expect(s, offset)
	j := s.job
	if !b.drafts(s) || !b.costs.affordable() {
		return
	}
	if b.limits.Snapshots > 0 {
		room = min(room, b.limits.Guesses)
	}
	// The job's last token is chosen and never run.
	g := guesser{b, s, offset, min(s.reach+room, len(j.Prompt)+j.MaxTokens-1), b.drafter.Depth(), 1}
	began := time.Now()
	for more := true; more && g.left > 0 && s.reach < g.limit; {
		more = g.extend()
	}
	j.Constraint.Undo(s.reach - s.stored)
	if j.generating {
		b.costs.spend(time.Since(began))
	} else {
		j.setup += time.Since(began)
	}
}

// extend takes what it can of one block, and reports whether to ask for another.
func (g *guesser) extend() bool {
	s := g.slot
	at := draft.Place{Sequence: s.sequence, Tokens: s.tokens[:s.reach], Allowed: g.choices[len(g.choices)-1].allowed,
		Guesses: s.reach - s.stored, Keep: s.marks.positions}
	floor := g.threshold(1)
	if g.chance < floor {
		return false
	}
	block := g.drafter.Propose(at, min(g.left, g.limit-s.reach), floor/g.chance)
	for i, id := range block.IDs {
		if !s.job.Constraint.Advance(id) {
			return i > 0
		}
		g.forced = s.job.Constraint.Forced(append(g.forced[:0], id))
		if g.chance *= block.Confidence[i]; !g.worth(g.forced) {
			s.job.Constraint.Undo(1)
			return false
		}
		if g.take(g.forced); len(g.forced) > 1 {
			break
		}
	}
	return len(block.IDs) > 0
}

// threshold is the chance at which so many more tokens pay, in the step as it stands.
func (g *guesser) threshold(tokens int) float32 {
	return g.costs.threshold(g.tokens, tokens, len(g.active), g.slot.reach-g.slot.stored)
}

// worth tells whether to run a draft and the tokens that it forces. Together they save one step,
// unless they end the job, which needs no further step anyway.
func (g *guesser) worth(run []int32) bool {
	return g.slot.reach+len(run) <= g.limit && g.chance >= g.threshold(len(run)) &&
		!slices.ContainsFunc(run, g.vocabulary.Ends) && g.slot.job.Constraint.Err() == nil
}

func (g *guesser) take(run []int32) {
	s := g.slot
	for _, token := range run[1:] {
		s.job.Constraint.Advance(token)
	}
	s.reach = len(append(s.tokens[:s.reach], run...))
	s.job.result.Drafted++
	g.costs.stake(g.tokens, len(run))
	g.tokens, g.left = g.tokens+len(run), g.left-1
	g.choices[len(g.choices)-1].guessed = len(run)
	g.expect(s, g.offset)
}
