package model

import (
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/packing"
)

// A task should be long enough to hide the cost of taking it, and short enough that
// nobody waits long for the last one.
const (
	taskBytes      = 40 << 10 // of weights, in a decoding step
	taskRows       = 64       // at most, in a larger batch
	tasksPerThread = 16       // at least, in a larger batch
)

// product is the multiplication under way.
type product struct {
	of       *projection
	from, to kernel.Rows
	mode     kernel.Mode

	active  []linear
	encoded [3]kernel.Input // by the index of the encoding
	down    [1]linear
	gateOut kernel.Input
	division
}

// division cuts rows into tasks of nearly equal size, in units.
type division struct{ unit, units, tasks int }

// rows returns a task's first row and its end, which may lie past the last row.
func (d division) rows(task int) (first, end int) {
	return task * d.units / d.tasks * d.unit, (task + 1) * d.units / d.tasks * d.unit
}

// project multiplies the tokens' rows of from by some parts of a projection.
func (m *Model) project(p *projection, parts []linear, from, to kernel.Rows, mode kernel.Mode) {
	m.encode(p, from)
	m.multiply(parts, to, mode)
}

func (m *Model) encode(p *projection, from kernel.Rows) {
	m.of, m.from = p, from
	for i, e := range p.encodings {
		m.encoded[i] = e.Input(m.inputs[i], p.parts[0].Cols)
	}
	m.run(len(m.tokens), m.jobs.encode)
}

func (m *Model) encodeTask(token, worker int) {
	x := m.from.Row(token, m.of.parts[0].Cols)
	if m.of.norm != nil {
		normed := m.workers[worker].normed
		m.tier.Norm(normed, x, m.of.norm, m.config.NormEps)
		x = normed
	}
	for i := range m.of.encodings {
		m.encoded[i].Set(token, 0, x)
	}
}

// divide cuts rows that hold so many bytes into the same number of tasks for each thread.
func (m *Model) divide(rows, unit int, bytes int64) {
	tasks := max((rows+taskRows-1)/taskRows, m.threads*tasksPerThread)
	if len(m.tokens) <= fewTokens {
		tasks = int(bytes/taskBytes) + 1
	}
	units := (rows + unit - 1) / unit
	m.division = division{unit, units, min(units, kernel.RoundUp(tasks, m.threads))}
}

func (m *Model) multiply(parts []linear, to kernel.Rows, mode kernel.Mode) {
	m.active, m.to, m.mode = parts, to, mode
	last := &parts[len(parts)-1]
	rows := last.col + last.Rows - parts[0].col
	m.divide(rows, kernel.RowAlign, last.Bytes(rows, last.Cols))
	m.run(m.tasks, m.jobs.multiply)
}

func (m *Model) multiplyTask(task, worker int) {
	first, end := m.rows(task)
	for i := range m.active {
		part := &m.active[i]
		if from := max(first, 0); from < min(end, part.Rows) {
			m.apply(part, from, end, len(m.tokens), m.to.From(0, part.col+from), m.mode, &m.workers[worker])
		}
		first, end = first-part.Rows, end-part.Rows
	}
}

// apply computes some rows of a part, for the first tokens.
func (m *Model) apply(part *linear, first, end, tokens int, to kernel.Rows, mode kernel.Mode, s *scratch) {
	rows := part.Slice(first, end-first)
	rows.Mul(to, mode, &m.encoded[part.input], tokens, s.panel)
	if part.bias != nil {
		for token := range tokens {
			out := to.Row(token, rows.Rows)
			m.tier.Blend(out, out, 1, part.bias[first:], 1)
		}
	}
}

// feedForward adds down(SiLU(gate(x)) × up(x)) to the stream.
func (m *Model) feedForward(l *layer) {
	m.encode(&l.gateUp, m.stream)
	m.gateOut = l.down.Encoding().Input(m.gated, l.down.Cols)
	gate := &l.gateUp.parts[0]
	m.divide(gate.Rows, packing.Step, 2*gate.Bytes(gate.Rows, gate.Cols))
	m.run(m.tasks, m.jobs.gate)

	m.encoded[0], m.down[0] = m.gateOut, linear{Matrix: l.down}
	m.multiply(m.down[:], m.stream, kernel.Add)
}

// gateTask takes the same rows of gate and up all the way to the down matrix's
// input, so the wide activations never exist as floats outside a thread's cache.
func (m *Model) gateTask(task, worker int) {
	first, end := m.rows(task)
	s, rows := &m.workers[worker], end-first
	gate := kernel.Rows{Data: s.gate[:len(m.tokens)*rows], Stride: rows}
	m.apply(&m.of.parts[0], first, end, len(m.tokens), gate, kernel.Replace, s)
	m.apply(&m.of.parts[1], first, end, len(m.tokens), kernel.Rows{Data: s.up, Stride: rows}, kernel.Replace, s)
	m.tier.Gate(gate.Data, gate.Data, s.up)
	for token := range m.tokens {
		m.gateOut.Set(token, first, gate.Row(token, rows))
	}
}
