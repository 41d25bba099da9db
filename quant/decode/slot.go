package decode

import (
	"github.com/pipit/pipit/quant/draft"
)

// slot is one of the model's sequences. What it has stored outlives the job that put it there.
type slot struct {
	sequence int
	// tokens has the prompt, then what was generated. During a step, the guesses
	// that follow them lie in its spare capacity, up to the position reach.
	tokens  []int32
	reach   int
	stored  int // how many of tokens the model has run
	stood   int // how many of those were guesses in the last step
	marks   marks
	lastUse int64 // rises with each job started
	job     *job  // nil when free
}

// pending is what the model has yet to run: the rest of the prompt, or the newest tokens.
func (s *slot) pending() []int32 { return s.tokens[s.stored:] }

// shared is how much of prompt the slot has, or will have, for reuse. The last token always runs, for its logits.
func (s *slot) shared(prompt []int32) int {
	return draft.SharedPrefix(s.tokens, prompt[:len(prompt)-1])
}

// reusable is how much of prompt need not run again.
func (b *batch) reusable(s *slot, prompt []int32) int {
	return b.model.Resumable(s.sequence, min(s.shared(prompt), s.stored))
}

// claim is reusable, or 0 if that is a small part both of prompt and of what would be overwritten.
// All chats start with their template's tokens, which must not make them take turns in one slot.
func (b *batch) claim(s *slot, prompt []int32) int {
	if n := b.reusable(s, prompt); 2*n >= min(len(prompt), s.stored) {
		return n
	}
	return 0
}

// bestSlot returns the free slot with the greatest claim to prompt, or of those the longest unused.
func (b *batch) bestSlot(prompt []int32) (best *slot) {
	most := -1
	for i := range b.slots {
		s := &b.slots[i]
		if s.job != nil {
			continue
		}
		if n := b.claim(s, prompt); n > most || n == most && s.lastUse < best.lastUse {
			best, most = s, n
		}
	}
	return best
}

// Tokens that another sequence must save for it to be worth copying a page of its cache, or waiting for it.
const worthCopying, worthWaiting = 4, 16

// borrow gives a new job the longest prefix that any sequence has stored. It reports false, and
// does nothing, while an earlier job is still running tokens that this one would only repeat.
func (b *batch) borrow(s *slot) bool {
	source, have, coming := s, s.stored+worthCopying-1, 0
	for i := range b.slots {
		other := &b.slots[i]
		if n := b.reusable(other, s.tokens); n > have {
			source, have = other, n
		}
		if shared := other.shared(s.tokens); other.job != nil && other.lastUse < s.lastUse && shared > other.stored {
			b.markParting(other, shared)
			coming = max(coming, shared)
		}
	}
	if coming >= have+worthWaiting {
		return false
	}
	if source != s {
		b.model.Copy(s.sequence, source.sequence, s.stored, have)
		s.stored = have
	}
	s.job.begin(s.stored)
	b.markPrompt(s)
	return true
}
