package reply

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/pipit/pipit/agent/job"
)

const (
	whiteSpace = " \t\r\n"
	// maxHeldSpace bounds the white space that is held back, to be dropped if a marker follows.
	maxHeldSpace = 16
)

// A phase is the part of a reply that is being read.
type phase int

const (
	beforeThought phase = iota
	inThought
	inAnswer
	inCalls
)

// A Reader takes a reply apart as it comes, and emits its thinking and its text. It holds back
// whatever may be the start of a marker or a call, so its events depend only on the chunks.
type Reader struct {
	plan     *Plan
	emit     func(job.Event)
	phase    phase
	openings []string // of calls, while one may still come
	held     []byte
	filler   string // as much of it as comes next is dropped

	thought, text strings.Builder
}

// Reader returns a Reader at the start of the reply.
func (p *Plan) Reader(emit func(job.Event)) *Reader {
	r := &Reader{plan: p, emit: emit, openings: p.openings()}
	if p.spaced {
		r.filler = " "
	}
	switch p.thinking {
	case noThought:
		r.phase = inAnswer
	case alreadyOpen:
		r.phase, r.filler = inThought, "\n"
	}
	return r
}

// Read takes the next whole characters.
func (r *Reader) Read(chunk string) {
	r.held = append(r.held, chunk...)
	for again := true; again; {
		before := r.phase
		r.dropFiller()
		r.step()
		again = r.phase != before
	}
}

func (r *Reader) dropFiller() {
	for r.filler != "" && len(r.held) > 0 {
		if r.held[0] != r.filler[0] {
			r.filler = ""
			return
		}
		r.held, r.filler = r.held[1:], r.filler[1:]
	}
}

func (r *Reader) step() {
	switch {
	case r.phase == beforeThought:
		r.awaitThought()
	case r.phase == inThought && r.releaseUntil(r.plan.family.thought.close):
		r.endThought()
	case r.phase != inAnswer:
	case len(r.openings) == 0:
		r.release(len(r.held))
	case !r.plan.free():
		r.awaitCalls()
	case r.releaseUntil(r.openings...):
		r.phase = inCalls
	}
}

func (r *Reader) awaitThought() {
	t, start := r.plan.family.thought, bytes.TrimLeft(r.held, whiteSpace)
	if rest, opened := bytes.CutPrefix(start, []byte(t.open)); opened {
		r.phase, r.held, r.filler = inThought, rest, cmp.Or(t.label, "\n")
	} else if !mayBecome(start, t.open) || len(r.held)-len(start) > maxHeldSpace {
		r.phase = inAnswer
	}
}

func (r *Reader) endThought() {
	t := r.plan.family.thought
	if r.phase, r.held, r.filler = inAnswer, r.held[len(t.close):], t.gap; r.plan.request.Constraint == nil {
		r.filler = freeGap
	}
}

// awaitCalls is for replies that are either calls or an answer, from their start.
func (r *Reader) awaitCalls() {
	if startsWith(r.held, r.openings...) {
		r.phase = inCalls
	} else if !mayBecome(r.held, r.openings...) {
		r.openings = nil
		r.release(len(r.held))
	}
}

// releaseUntil releases what surely comes before any of the ends, less the white space next to
// one. It reports whether an end has come, which then starts what is held.
func (r *Reader) releaseUntil(ends ...string) bool {
	at := 0
	for !startsWith(r.held[at:], ends...) && !mayBecome(r.held[at:], ends...) {
		at++
	}
	found := startsWith(r.held[at:], ends...)
	space := min(at-len(bytes.TrimRight(r.held[:at], whiteSpace)), maxHeldSpace)
	if r.release(at - space); found {
		r.held = r.held[space:]
	}
	return found
}

func startsWith(text []byte, starts ...string) bool {
	return slices.ContainsFunc(starts, func(s string) bool { return len(text) >= len(s) && string(text[:len(s)]) == s })
}

func mayBecome(text []byte, wholes ...string) bool {
	return slices.ContainsFunc(wholes, func(s string) bool { return len(text) < len(s) && string(text) == s[:len(text)] })
}

func (r *Reader) release(n int) {
	if n == 0 {
		return
	}
	event, all := job.Event{Kind: job.Text, Text: string(r.held[:n])}, &r.text
	if r.phase == inThought {
		event.Kind, all = job.Thought, &r.thought
	}
	r.held = r.held[n:]
	all.WriteString(event.Text)
	r.emit(event)
}

// Released returns the thinking and the text that have been emitted.
func (r *Reader) Released() (thinking, text string) { return r.thought.String(), r.text.String() }
