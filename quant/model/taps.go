package model

import (
	"slices"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/kernel"
)

// traceFormat is the precision that drafters are trained on.
const traceFormat = quant.BF16

// trace has a row for each position that a Follower's target has run. With it the follower can
// go on from any prefix, and can put off its own work for as long as nobody wants drafts.
type trace struct {
	rowBytes, context int
	rows              []byte
	ids               []int32 // the token of each row
	ends              []int   // by sequence
	// fed is, by sequence, the positions that are right in the follower's cache. The last before a change
	// never counts, since a prediction head pairs it with the token after.
	fed []int
}

func newTrace(m *Model) trace {
	l := m.limits
	t := trace{rowBytes: int(traceFormat.Size(int64(l.Width))), context: l.Context}
	t.rows, t.ids = m.arena.Bytes(int64(l.Sequences*l.Context)*int64(t.rowBytes)), kernel.Slice[int32](m.arena, l.Sequences*l.Context)
	t.ends, t.fed = kernel.Slice[int](m.arena, l.Sequences), kernel.Slice[int](m.arena, l.Sequences)
	return t
}

// stretch returns a sequence's positions from first to end.
func (t *trace) stretch(sequence, first, end int) (rows []byte, ids []int32) {
	first, end = sequence*t.context+first, sequence*t.context+end
	return t.rows[first*t.rowBytes : end*t.rowBytes], t.ids[first:end]
}

// rewrite is stretch, for positions that become the sequence's last.
func (t *trace) rewrite(sequence, first, end int) (rows []byte, ids []int32) {
	t.ends[sequence], t.fed[sequence] = end, max(0, min(t.fed[sequence], first-1))
	return t.stretch(sequence, first, end)
}

func (t *trace) read(dst []float32, sequence, position int) {
	row, _ := t.stretch(sequence, position, position+1)
	quant.Dequantize(traceFormat, dst, row)
}

// reach returns how many of tokens have their rows, and how many of those the cache has. The caller feeds it the rest.
func (t *trace) reach(sequence int, tokens []int32) (known, fed int) {
	_, ids := t.stretch(sequence, 0, min(t.ends[sequence], len(tokens)))
	for known < len(ids) && ids[known] == tokens[known] {
		known++
	}
	settled := max(0, known-1)
	fed, t.fed[sequence] = min(t.fed[sequence], settled), settled
	return known, fed
}

// tap reads the target's stream after so many layers. Like copy and forget, it does nothing on a nil Follower.
func (f *Follower) tap(layers int) {
	if f == nil {
		return
	}
	m, width := f.target, f.target.config.Width
	for i, tap := range f.taps {
		for row := 0; tap == layers && row < len(m.tokens); row++ {
			state := f.tapped.From(row, i*width).Row(0, width)
			if copy(state, m.stream.Row(row, width)); layers == len(m.layers) {
				m.head.norm.apply(m.tier, state, state)
			}
		}
	}
	if layers == slices.Max(f.taps) {
		f.record(f.method.condense(len(m.tokens)))
	}
}

func (f *Follower) record(states kernel.Rows) {
	f.sequence = -1
	for i, t := range f.target.tokens {
		row, id := f.trace.rewrite(t.sequence, t.position, t.position+1)
		quant.Quantize(traceFormat, row, states.Row(i, f.net.config.Width))
		id[0] = t.id
	}
}

func (f *Follower) copy(to, from, first, end int) {
	if f == nil {
		return
	}
	f.sequence = -1
	rows, ids := f.trace.stretch(from, first, end)
	newRows, newIDs := f.trace.rewrite(to, first, end)
	copy(newRows, rows)
	copy(newIDs, ids)
}

func (f *Follower) forget(sequence int) {
	if f == nil {
		return
	}
	f.sequence = -1
	f.trace.rewrite(sequence, 0, 0)
	rows, _ := f.trace.stretch(sequence, 0, f.trace.context)
	kernel.Release(rows)
	f.net.Forget(sequence)
}
