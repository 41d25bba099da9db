package speech

import (
	"slices"

	"github.com/pipit/pipit/quant/constrain"
)

// oneOf is the Constraint of a generation of one token.
type oneOf struct {
	constrain.Passthrough
	mask constrain.Mask
}

func (o oneOf) Allowed() constrain.Mask { return o.mask }

// rules is the Constraint of a window: segments of text between two timestamps, which never go back.
// It counts as complete anywhere, since a window that runs out of tokens still has its use.
type rules struct {
	constrain.Passthrough
	tokens *tokens
	ticks  int  // in a window
	last   bool // no window follows, so no segment can be left to it
	made   []int32
	mask   constrain.Mask
}

func (r *rules) Name() string { return "timestamps" }

func (r *rules) Reset() { r.made = r.made[:0] }

func (r *rules) Undo(n int) { r.made = r.made[:len(r.made)-n] }

func (r *rules) Advance(token int32) bool {
	ok := r.Allowed().Has(token)
	if ok {
		r.made = append(r.made, token)
	}
	return ok
}

func (r *rules) Allowed() constrain.Mask {
	t, n := r.tokens, len(r.made)
	clear(r.mask)
	switch {
	case n == 0:
		r.allowTimes(t.Timestamp(0), t.Timestamp(t.FirstTicks))
		return r.mask
	case r.runaway() > 0:
	case !t.isTime(r.made[n-1]): // inside a segment
		copy(r.mask, t.text)
		opening, _ := r.latest()
		r.allowTimes(opening+1, t.Timestamp(r.ticks))
	case n > 1 && !t.isTime(r.made[n-2]): // after one. None can start where the window ends
		allow(r.mask, r.made[n-1], t.Timestamp(r.ticks-1))
	default: // at the start of one
		if copy(r.mask, t.text); r.last {
			return r.mask
		}
	}
	allow(r.mask, t.End, t.End)
	return r.mask
}

// latest returns the last timestamp, and the number of tokens after it.
func (r *rules) latest() (id int32, after int) {
	for !r.tokens.isTime(r.made[len(r.made)-1-after]) {
		after++
	}
	return r.made[len(r.made)-1-after], after
}

// allowTimes adds the timestamps from first to last, or as near as the window allows.
func (r *rules) allowTimes(first, last int32) {
	end := r.tokens.Timestamp(r.ticks)
	allow(r.mask, min(first, end), min(last, end))
}

// People repeat themselves too, so a loop is a runaway only once it has more tokens than a window has time for.
const runawayTokens, longestPhrase = 160, 64

// runaway returns how many tokens at the end only repeat a phrase before them, or 0 if that is no runaway.
func (r *rules) runaway() int {
	if len(r.made) < runawayTokens {
		return 0
	}
	var places []int // of the text, the latest first
	for i, id := range slices.Backward(r.made) {
		if id < r.tokens.End {
			places = append(places, i)
		}
	}
	for phrase := 1; phrase <= longestPhrase; phrase++ {
		same := 0
		for same+phrase < len(places) && r.made[places[same]] == r.made[places[same+phrase]] {
			same++
		}
		if same+phrase >= runawayTokens {
			return len(r.made) - 1 - places[same]
		}
	}
	return 0
}
