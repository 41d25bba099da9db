package model

import (
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/packing"
)

const (
	maxTaskRows = 64
	// tasksPerThread keeps short the wait for a product's last task.
	tasksPerThread = 16
)

// product is the multiplication under way.
type product struct {
	of       *projection
	from, to kernel.Rows
	mode     kernel.Mode

	active   []linear
	encoded  [3]kernel.Input // by the index of the encoding
	down     [1]linear
	gateOut  kernel.Input
	taskRows int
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

// divide picks the rows in a task, a multiple of unit.
func (m *Model) divide(rows, unit int) {
	m.taskRows = max(unit, min(maxTaskRows, rows/(m.threads*tasksPerThread))/unit*unit)
}

func (m *Model) tasks(part *linear) int { return (part.Rows + m.taskRows - 1) / m.taskRows }

func (m *Model) multiply(parts []linear, to kernel.Rows, mode kernel.Mode) {
	m.active, m.to, m.mode = parts, to, mode
	last := &parts[len(parts)-1]
	m.divide(last.col+last.Rows-parts[0].col, kernel.RowAlign)
	tasks := 0
	for i := range parts {
		tasks += m.tasks(&parts[i])
	}
	m.run(tasks, m.jobs.multiply)
}

func (m *Model) multiplyTask(task, worker int) {
	i := 0
	for ; task >= m.tasks(&m.active[i]); i++ {
		task -= m.tasks(&m.active[i])
	}
	part, first := &m.active[i], task*m.taskRows
	m.apply(part, first, m.to.From(0, part.col+first), m.mode, &m.workers[worker])
}

// apply computes one task's rows of a part.
func (m *Model) apply(part *linear, first int, to kernel.Rows, mode kernel.Mode, s *scratch) {
	rows := part.Slice(first, m.taskRows)
	rows.Mul(to, mode, &m.encoded[part.input], len(m.tokens), s.panel)
	if part.bias != nil {
		for token := range m.tokens {
			out := to.Row(token, rows.Rows)
			m.tier.Blend(out, out, 1, part.bias[first:], 1)
		}
	}
}

// feedForward adds down(SiLU(gate(x)) × up(x)) to the stream.
func (m *Model) feedForward(l *layer) {
	m.encode(&l.gateUp, m.stream)
	m.gateOut = l.down.Encoding().Input(m.gated, l.down.Cols)
	m.divide(l.down.Cols, packing.Step)
	m.run(m.tasks(&l.gateUp.parts[0]), m.jobs.gate)

	m.encoded[0], m.down[0] = m.gateOut, linear{Matrix: l.down}
	m.multiply(m.down[:], m.stream, kernel.Add)
}

// gateTask takes the same rows of gate and up all the way to the down matrix's
// input, so the wide activations never exist as floats outside a thread's cache.
func (m *Model) gateTask(task, worker int) {
	s, first := &m.workers[worker], task*m.taskRows
	rows := min(m.taskRows, m.of.parts[0].Rows-first)
	gate := kernel.Rows{Data: s.gate[:len(m.tokens)*rows], Stride: rows}
	m.apply(&m.of.parts[0], first, gate, kernel.Replace, s)
	m.apply(&m.of.parts[1], first, kernel.Rows{Data: s.up, Stride: rows}, kernel.Replace, s)
	m.tier.Gate(gate.Data, gate.Data, s.up)
	for token := range m.tokens {
		m.gateOut.Set(token, first, gate.Row(token, rows))
	}
}
