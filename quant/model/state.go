package model

import (
	"fmt"
	"iter"
	"slices"

	"github.com/pipit/pipit/quant/kernel"
)

const (
	// maxSnapshots serve a system prompt, the last turn of a chat, and one more place.
	maxSnapshots = 3
	maxGuesses   = 16
	// live is the place of a sequence's own state. Its snapshots have the places after it.
	live = 0
)

// stateKind is a sort of state that cannot be cut back at will.
type stateKind int

const (
	// recurrentState is as of the sequence's settled position, and starts as zeros. Its layers write its snapshots.
	recurrentState stateKind = iota
	// guessState is what recurrent layers need to take in the guesses later. Snapshots have none.
	guessState
	// windowState is a ring with room for a window and a batch, so a snapshot is a copy of it after the Forward.
	windowState
	stateKinds
)

// history lets sequences with such state go back: to a snapshot, or over their guesses.
type history struct {
	stores    [stateKinds]stateStore
	timelines []timeline // by sequence; nil if the model has no such state
	courses   []course   // of the last Forward
	// lossless is the number of positions that a sequence can reach and still be cut back
	// anywhere: the size of the rings, in a model whose only such state they are.
	lossless int
}

type stateStore struct {
	data         []byte
	bytes        int64 // in data, even while measuring
	size, places int   // bytes in a place, and places for each sequence
}

// timeline is the positions that a sequence can resume from.
type timeline struct {
	settled   int               // the tokens from here on are guesses
	lossy     bool              // it has been past history.lossless
	snapshots [maxSnapshots]int // the position in each place after live, or 0
}

// course is a span's way through the state. Recurrent layers start from the state at from, take in
// the guesses that stood, up to position, and then the span. They leave the state as of settled.
type course struct {
	sequence, row                int // row is the span's first in the batch
	from, position, settled, end int
	snapshots                    [maxSnapshots]int // the position to write to each place after live, or 0
}

// stops yields the place and position of each snapshot to write, in order, and then live and settled.
func (c *course) stops() iter.Seq2[int, int] {
	return func(yield func(place, position int) bool) {
		sorted := c.snapshots
		slices.Sort(sorted[:])
		for _, at := range sorted {
			if at > 0 && !yield(1+slices.Index(c.snapshots[:], at), at) {
				return
			}
		}
		yield(live, c.settled)
	}
}

// keepState takes the memory for one kind of state, of so many bytes for each sequence.
func (m *Model) keepState(kind stateKind, bytes int64) {
	places, sequences := 1+maxSnapshots, m.limits.Sequences
	if kind == guessState {
		places = 1
	}
	all := bytes * int64(places*sequences)
	m.stores[kind] = stateStore{m.arena.Bytes(all), all, int(bytes), places}
	m.timelines, m.courses = make([]timeline, sequences), make([]course, 0, sequences)
	m.limits.Snapshots, m.limits.Guesses = maxSnapshots, maxGuesses
}

// state returns a sequence's state of one kind in a place, or nil if it has none there.
func (h *history) state(kind stateKind, sequence, place int) []byte {
	s := &h.stores[kind]
	if place >= s.places {
		return nil
	}
	return s.data[(sequence*s.places+place)*s.size:][:s.size]
}

// Resumable returns the last position, up to one that the sequence has reached, at which a span can start.
func (h *history) Resumable(sequence, position int) int {
	if h.timelines == nil {
		return position
	}
	at, _ := h.timelines[sequence].find(position)
	return at
}

// find is Resumable, and also gives the place of the state to go on from.
func (t *timeline) find(position int) (at, place int) {
	if position >= t.settled || !t.lossy {
		return position, live
	}
	for i, kept := range t.snapshots {
		if kept > at && kept <= position {
			at, place = kept, 1+i
		}
	}
	return at, place
}

// resumeState gives sequence to the state that from had at position end. The snapshots of to after first are dropped.
func (h *history) resumeState(to, from, first, end int) {
	if h.timelines == nil {
		return
	}
	source, t := h.timelines[from], &h.timelines[to]
	at, place := source.find(end)
	if at != end {
		panic(fmt.Sprintf("model: sequence %d cannot resume from position %d, only from %d", from, end, at))
	}
	t.settled, t.lossy = min(source.settled, end), source.lossy && end > 0
	if end == 0 {
		clear(h.state(recurrentState, to, live))
	} else if to != from || place != live {
		for kind := range stateKinds {
			copy(h.state(kind, to, live), h.state(kind, from, place))
		}
	}
	for i, kept := range t.snapshots {
		if kept > first {
			t.snapshots[i] = 0
		}
	}
}

// planCourses readies the state for a Forward's spans.
func (h *history) planCourses(spans []Span) {
	h.courses = h.courses[:0]
	row := 0
	for i := range spans {
		if s := &spans[i]; h.timelines != nil && len(s.Tokens) > 0 {
			h.courses, row = append(h.courses, h.planCourse(s, row)), row+len(s.Tokens)
		}
	}
}

func (h *history) planCourse(s *Span, row int) course {
	if s.Guesses < 0 || s.Guesses > maxGuesses {
		panic(fmt.Sprintf("model: %d guesses cannot be taken back, only up to %d", s.Guesses, maxGuesses))
	}
	h.resumeState(s.Sequence, s.Sequence, s.Position, s.Position)
	t, end := &h.timelines[s.Sequence], s.Position+len(s.Tokens)
	c := course{sequence: s.Sequence, row: row, from: t.settled, position: s.Position, settled: max(t.settled, end-s.Guesses), end: end}
	t.settled, t.lossy = c.settled, t.lossy || end > h.lossless
	for _, at := range s.Keep {
		if at == 0 || at < c.position || at > c.settled || slices.Contains(t.snapshots[:], at) {
			continue
		}
		if i := t.room(s.Keep); i >= 0 {
			t.snapshots[i], c.snapshots[i] = at, at
		}
	}
	return c
}

// room returns the index of a snapshot that is not to be kept, or −1.
func (t *timeline) room(keep []int) int {
	return slices.IndexFunc(t.snapshots[:], func(at int) bool { return at == 0 || !slices.Contains(keep, at) })
}

// snapshotWindows ends a Forward.
func (h *history) snapshotWindows() {
	for _, c := range h.courses {
		for i, at := range c.snapshots {
			if at > 0 {
				copy(h.state(windowState, c.sequence, 1+i), h.state(windowState, c.sequence, live))
			}
		}
	}
}

// forgetState returns a sequence's state and snapshots to the system.
func (h *history) forgetState(sequence int) {
	if h.timelines == nil {
		return
	}
	h.timelines[sequence] = timeline{}
	for _, s := range h.stores {
		kernel.Release(s.data[sequence*s.places*s.size:][:s.places*s.size])
	}
}
