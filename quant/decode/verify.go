package decode

import (
	"cmp"
	"fmt"

	"github.com/pipit/pipit/quant/draft"
	"github.com/pipit/pipit/quant/model"
)

// live reports whether every guess before c has held so far.
func (c choice) live() bool { return c.position <= c.slot.reach }

// verify makes the step's choices in order. Those after a wrong guess cost no logits, if it is known in time.
func (b *batch) verify() {
	for rest := b.choices; len(rest) > 0; {
		b.asked, b.queries = b.asked[:0], b.queries[:0]
		for ; len(rest) > 0 && len(b.asked) < b.limits.Outputs; rest = rest[1:] {
			if c := rest[0]; c.live() {
				b.asked, b.queries = append(b.asked, c), append(b.queries, model.Query{Row: c.row, Allowed: c.allowed})
			}
		}
		for i, logits := range b.model.Logits(b.queries) {
			if c := b.asked[i]; c.live() {
				b.choose(c, logits)
			}
		}
	}
}

// choose samples a token exactly as if nothing had been guessed. A guess stands only if it is that token.
func (b *batch) choose(c choice, logits []float32) {
	s, j := c.slot, c.slot.job
	if err := j.Constraint.Err(); err != nil {
		b.finish(s, err)
		return
	}
	token, err := j.choose(b.sampler, logits, c.position)
	if err != nil {
		b.fail(s, err)
		return
	}
	if b.drafts(s) {
		b.drafter.Observe(draft.Place{Sequence: s.sequence, Tokens: s.tokens, Allowed: c.allowed}, token)
	}
	if c.guessed > 0 && s.tokens[:s.reach][c.position] == token {
		j.result.Accepted++
		b.costs.win(c.guessed, len(b.active))
	} else {
		s.reach = c.position
	}
	if b.commit(s, token) {
		b.force(s)
	}
}

// force commits the tokens that the constraint leaves no choice in. The model runs them with the next step.
func (b *batch) force(s *slot) {
	j := s.job
	b.forced = j.Constraint.Forced(b.forced[:0])
	for _, token := range b.forced {
		j.force(token)
		if !b.commit(s, token) {
			return
		}
	}
}

// commit adds a token to a job, and reports whether that goes on.
func (b *batch) commit(s *slot, token int32) bool {
	j := s.job
	if !j.Constraint.Advance(token) {
		b.finish(s, cmp.Or(j.Constraint.Err(), fmt.Errorf("the %s constraint refused token %d, which it had allowed", j.Constraint.Name(), token)))
		return false
	}
	s.tokens = append(s.tokens, token)
	if len(s.tokens) <= s.reach {
		s.stored, s.stood = len(s.tokens), s.stood+1
	}
	done, err := j.accept(token, b.vocabulary)
	if done {
		b.finish(s, err)
	}
	return !done
}
