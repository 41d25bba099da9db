package model

import (
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/packing"
)

// merger attends to one page after another.
type merger struct {
	attender
	running []softmax
	shrink  []float32
}

// allocateScratch follows the engine's reserve.
func (c *cache) allocateScratch(m *Model) {
	a, rows, pages := m.arena, groupSize*c.sharers(), c.pagesPerSequence
	if c.ring {
		pages++ // a window's two ends may lie in the same one
	}
	c.queries = a.Bytes(int64(c.keyEncoding.Bytes(m.limits.Batch*c.Heads, c.dim)))
	c.parts = newPartials(a, pages*fewTokens*c.Heads, c.dim)
	for _, one := range m.newAttenders(c.pageFormat, rows, pageSize) {
		c.mergers = append(c.mergers, merger{one, kernel.Slice[softmax](a, rows), a.Floats(kernel.RoundUp(rows, packing.ExpRun))})
	}
}

// pages returns the first page that any of a group's tokens sees in the current layer, and how many they see.
func (m *Model) pages(g *group) (first, count int) {
	first = m.attention.Oldest(g.position) / pageSize
	return first, m.attention.newest(g.position)/pageSize + 1 - first
}

// attend replaces each query with its attention's output. A decoding step may have fewer key heads than
// there are threads, so its pages are separate tasks. Either way they merge in the same order.
func (m *Model) attend() {
	pages, heads := 0, m.attention.KVHeads
	for i := range m.groups {
		_, count := m.pages(&m.groups[i])
		pages += count
	}
	if len(m.tokens) > fewTokens || pages == len(m.groups) {
		m.run(len(m.groups)*heads, m.jobs.attend)
		return
	}
	m.run(pages*heads, m.jobs.attendPage)
	m.run(len(m.groups)*heads, m.jobs.mergePages)
}

func (m *Model) attendTask(task, worker int) {
	g, head := m.groupAndHead(task)
	s := &m.attention.cache.mergers[worker]
	first, count := m.pages(g)
	for i := range count {
		m.attendPage(g, head, first+i, s.part, s)
		m.merge(g, head, first+i, s.part, s)
	}
}

// attendPageTask takes pages in the order that they lie in memory.
func (m *Model) attendPageTask(task, worker int) {
	a := m.attention
	i, head := task/a.KVHeads, task%a.KVHeads
	for n := range m.groups {
		g := &m.groups[n]
		first, count := m.pages(g)
		if i < count {
			m.attendPage(g, head, first+i, a.cache.savedPart(g, head, i), &a.cache.mergers[worker])
			return
		}
		i -= count
	}
}

func (m *Model) mergePagesTask(task, worker int) {
	g, head := m.groupAndHead(task)
	c := m.attention.cache
	first, count := m.pages(g)
	for i := range count {
		m.merge(g, head, first+i, c.savedPart(g, head, i), &c.mergers[worker])
	}
}

// savedPart is for the i-th page that a group sees.
func (c *cache) savedPart(g *group, head, i int) partials {
	row := ((i*c.KVHeads+head)*fewTokens + g.first) * c.sharers()
	return partials{c.parts.outputs.From(row, 0), c.parts.states[row:]}
}

func (m *Model) attendPage(g *group, head, index int, to partials, s *merger) {
	a := m.attention
	queries, sharers, start := m.queriesOf(g, head), a.sharers(), index*pageSize
	seen := func(row int) (first, end int) {
		position := g.position + row/sharers
		return min(pageSize, max(0, a.Oldest(position)-start)), min(pageSize, a.newest(position)+1-start)
	}
	s.weigh(a.cache.page(g.sequence, index, a.firstHead+head), &queries, g.count*sharers, seen, to)
}

// merge adds a page's part to the output, and with the last page divides by the sum. Each row
// starts afresh at the first page that it sees, whatever an earlier one left.
func (m *Model) merge(g *group, head, index int, part partials, s *merger) {
	a := m.attention
	sharers, last := a.sharers(), index == a.newest(g.position)/pageSize
	rows := g.count * sharers
	if first, _ := m.pages(g); index > first {
		s.compare(part, rows)
	}
	for row := range rows {
		token, query := g.first+row/sharers, head*sharers+row%sharers
		out, next := m.headOf(token, query), part.outputs.Row(row, a.HeadDim)
		state, sofar, keep, take := &s.running[row], out, float32(0), float32(1)
		if index*pageSize <= a.Oldest(g.position+row/sharers) {
			*state, sofar = part.states[row], next
		} else {
			keep, take = state.absorb(part.states[row], s.shrink[row])
		}
		if last {
			keep, take = keep/state.sum, take/state.sum
		}
		m.tier.Blend(out, sofar, keep, next, take)
		if last && a.Gated {
			m.tier.SigmoidGate(out, m.headOf(token, a.Heads+query))
		}
	}
}

// compare sets each row's shrink, from its tops so far and in part.
func (s *merger) compare(part partials, rows int) {
	for row := range rows {
		gap := part.states[row].top - s.running[row].top
		s.shrink[row] = min(gap, -gap)
	}
	all := s.shrink[:kernel.RoundUp(rows, packing.ExpRun)] // whole runs, so that every row gets the same code
	clear(all[rows:])
	s.tier.Exp(all, all, 0, s.scoreScale)
}

// absorb extends s over next's scores too, and returns the factors that bring each side to
// the new top. shrink is the factor for the side whose top is lower.
func (s *softmax) absorb(next softmax, shrink float32) (keep, take float32) {
	keep, take = 1, shrink
	if next.top > s.top {
		s.top, keep, take = next.top, shrink, 1
	}
	s.sum = s.sum*keep + next.sum*take
	return keep, take
}
