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
		allow(r.mask, t.Timestamp(0), t.Timestamp(min(t.FirstTicks, r.ticks)))
		return r.mask
	case r.runaway() > 0:
	case !t.isTime(r.made[n-1]): // inside a segment
		copy(r.mask, t.text)
		r.allowTimes(1)
	case n > 1 && !t.isTime(r.made[n-2]): // after one. None can start where the window ends
		if r.made[n-1] < t.Timestamp(r.ticks) {
			r.allowTimes(0)
		}
	default: // at the start of one
		if copy(r.mask, t.text); r.last {
			return r.mask
		}
	}
	allow(r.mask, t.End, t.End)
	return r.mask
}

// allowTimes adds the timestamps from so many ticks after the latest.
func (r *rules) allowTimes(ticks int32) {
	for _, id := range slices.Backward(r.made) {
		if r.tokens.isTime(id) {
			end := r.tokens.Timestamp(r.ticks)
			allow(r.mask, min(id+ticks, end), end)
			return
		}
	}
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
