package decode

import (
	"slices"

	"github.com/pipit/pipit/quant/constrain"
	"github.com/pipit/pipit/quant/model"
)

// sharedChunk is the size in tokens of a step that other jobs' streams are waiting on.
// It is enough for the matrix kernels to run near full speed, and costs a few tokens' time.
const sharedChunk = 32

// A choice is a place in the step where the model picks a token, if the guesses before it hold.
type choice struct {
	slot     *slot
	position int // of the token
	row      int // of the one before it, in the step
	allowed  constrain.Mask
	guessed  int // the length of the guess at this place, with the tokens that it forces
}

// plan lays out a step and returns its number of tokens. Jobs share them evenly: those that
// need few go first and leave the rest to others. Guesses get only what no job needs.
func (b *batch) plan() (used int) {
	b.activate()
	b.spans, b.choices, b.stood = b.spans[:0], b.choices[:0], 0
	budget := b.budget()
	most := min(budget, b.tokens+guessesPerStep)
	for i, s := range b.active {
		from, others := s.stored, len(b.active)-i
		s.stored += min(len(s.pending()), (budget-used)/others)
		s.reach, s.stood, b.stood = s.stored, 0, b.stood+s.stood
		if len(s.pending()) == 0 {
			b.guess(s, used-from, (most-b.tokens)/others)
		}
		b.spans = append(b.spans, model.Span{Sequence: s.sequence, Position: from, Tokens: s.tokens[from:s.reach],
			Embeddings: s.job.embeddingsFrom(from), Guesses: s.reach - s.stored, Keep: s.marks.positions})
		used += s.reach - from
	}
	return used
}

// activate lists the jobs that are not waiting for another's prefix, those with the fewest pending tokens first.
func (b *batch) activate() {
	b.active, b.tokens = b.active[:0], 0
	for _, s := range b.running {
		if s.job.begun || b.borrow(s) {
			b.active, b.tokens = append(b.active, s), b.tokens+len(s.pending())
		}
	}
	slices.SortStableFunc(b.active, func(x, y *slot) int { return len(x.pending()) - len(y.pending()) })
}

// budget is the most tokens in this step; there is at least one for each job.
func (b *batch) budget() int {
	streams := 0
	for _, s := range b.active {
		if s.job.generating {
			streams++
		}
	}
	if streams > 0 && streams < len(b.active) {
		return min(b.limits.Batch, max(sharedChunk, 2*len(b.active)))
	}
	return b.limits.Batch
}

// expect adds a choice at the end of a slot's reach. A position plus offset is a row of the step.
func (b *batch) expect(s *slot, offset int) {
	c := choice{slot: s, position: s.reach, row: offset + s.reach - 1}
	if allowed := s.job.Constraint.Allowed(); allowed != nil {
		kept := &b.masks[len(b.choices)]
		*kept = append((*kept)[:0], allowed...)
		c.allowed = *kept
	}
	b.choices = append(b.choices, c)
}
