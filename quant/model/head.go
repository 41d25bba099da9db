package model

import (
	"cmp"
	"math"
	"math/bits"
	"slices"

	"github.com/pipit/pipit/quant/kernel"
)

// output is a Query, and its place among those of its call.
type output struct {
	Query
	place, allowed int
}

// Logits returns the logits that follow some tokens of the last Forward. They are valid
// until the next call on the model, and the caller may change them.
func (m *Model) Logits(queries []Query) [][]float32 {
	if len(queries) == 0 {
		return nil
	}
	m.choose(queries)
	m.pool.Lock()
	defer m.pool.Unlock()
	m.begin(m.chosen, m.picked)
	for m.layer = m.eager; m.layer < len(m.layers); m.layer++ {
		m.runLayer(asks)
	}
	m.encode(&m.head, m.stream)
	head := &m.head.parts[0]
	m.divide(head.Rows, kernel.RowAlign, head.Bytes(head.Rows, head.Cols))
	m.run(m.tasks, m.jobs.head)
	for i := 0; m.layerInputs != nil && m.layerInputs.failed && i < len(queries); i++ {
		m.results[i][0] = float32(math.NaN())
	}
	return m.results[:len(queries)]
}

// choose puts the queries that allow the most first, so that those
// which want a given stretch of the head are mostly the first few.
func (m *Model) choose(queries []Query) {
	m.outputs, m.chosen = m.outputs[:len(queries)], m.chosen[:len(queries)]
	for i, q := range queries {
		m.outputs[i] = output{q, i, q.count(m.config.Vocab)}
	}
	slices.SortStableFunc(m.outputs, func(a, b output) int { return cmp.Compare(b.allowed, a.allowed) })
	for i, o := range m.outputs {
		m.chosen[i] = m.forwarded[o.Row]
		copy(m.picked.Row(i, m.config.Width), m.hidden.Row(o.Row, m.config.Width))
		m.results[o.place] = m.logits.Row(i, m.config.Vocab)
	}
}

// headTask reads only the stretches of the head that hold an allowed token.
func (m *Model) headTask(task, worker int) {
	first, end := m.rows(task)
	head := &m.head.parts[0]
	for from, to := first, first; from < end; from = to {
		tokens := m.wanting(from)
		for to += kernel.RowAlign; to < end && m.wanting(to) == tokens; {
			to += kernel.RowAlign
		}
		if tokens > 0 {
			m.apply(head, from, to, tokens, m.logits.From(0, from), kernel.Replace, &m.workers[worker])
			m.softCap(tokens, from, to)
		}
	}
	for i, o := range m.outputs {
		o.Exclude(m.logits.Row(i, m.config.Vocab), first, min(end, head.Rows))
	}
}

// softCap bounds the first tokens' logits from first to end, if the model does so.
func (m *Model) softCap(tokens, first, end int) {
	for i := 0; m.config.SoftCap != 0 && i < tokens; i++ {
		m.tier.SoftCap(m.logits.From(i, first).Row(0, end-first), m.config.SoftCap)
	}
}

// wanting returns the number of outputs up to the last that allows any of the RowAlign tokens from first.
func (m *Model) wanting(first int) int {
	n := len(m.outputs)
	for n > 0 && m.outputs[n-1].Allowed != nil && m.outputs[n-1].Allowed[first/64]>>(first%64)&(1<<kernel.RowAlign-1) == 0 {
		n--
	}
	return n
}

func (q Query) count(vocab int) (n int) {
	if q.Allowed == nil {
		return vocab
	}
	for _, word := range q.Allowed {
		n += bits.OnesCount64(word)
	}
	return n
}

// Exclude sets the logits from first to end to −Inf where q does not allow their token.
func (q Query) Exclude(logits []float32, first, end int) {
	for ; q.Allowed != nil && first < end; first = first&^63 + 64 {
		stretch := logits[first:min(end, first&^63+64)]
		barred := ^q.Allowed[first/64] >> (first % 64) & (1<<len(stretch) - 1)
		if bits.OnesCount64(barred) == len(stretch) {
			copy(stretch, excluded[:])
			continue
		}
		for ; barred != 0; barred &= barred - 1 {
			stretch[bits.TrailingZeros64(barred)] = kernel.MinusInfinity
		}
	}
}

var excluded = [64]float32(slices.Repeat([]float32{kernel.MinusInfinity}, 64))
