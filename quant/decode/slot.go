package decode

// slot is one of the model's sequences. What it has stored outlives the job that put it there.
type slot struct {
	sequence int
	tokens   []int32 // the prompt, then what was generated
	stored   int     // how many of tokens the model has run
	lastUse  int64   // rises with each job started
	job      *job    // nil when free
}

// pending is what the model has yet to run: the rest of the prompt, or the newest token.
func (s *slot) pending() []int32 { return s.tokens[s.stored:] }

// reusable is how much of prompt need not run again. The last token always runs, for its logits.
func (s *slot) reusable(prompt []int32) int {
	n, limit := 0, min(s.stored, len(prompt)-1)
	for n < limit && s.tokens[n] == prompt[n] {
		n++
	}
	return n
}

// claim is reusable, or 0 if that is a small part both of prompt and of what would be overwritten.
// All chats start with their template's tokens, which must not make them take turns in one slot.
func (s *slot) claim(prompt []int32) int {
	if n := s.reusable(prompt); 2*n >= min(len(prompt), s.stored) {
		return n
	}
	return 0
}

// bestSlot returns the free slot with the greatest claim to prompt, or of those the longest unused.
func bestSlot(slots []slot, prompt []int32) (best *slot) {
	most := -1
	for i := range slots {
		s := &slots[i]
		if s.job != nil {
			continue
		}
		if n := s.claim(prompt); n > most || n == most && s.lastUse < best.lastUse {
			best, most = s, n
		}
	}
	return best
}
