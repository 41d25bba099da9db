package model

import (
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/packing"
)

// groupSize positions attend together. It divides pageSize, and is a multiple of every panel's height.
const groupSize = 16

// group is a run of the pass's tokens: consecutive positions of one sequence, within one
// aligned stretch of groupSize. With the query heads that share a key head, they are the
// rows of one small product. Those rows are ordered by token, then by query head.
type group struct {
	first, count       int
	sequence, position int
}

func (g *group) pages() int { return g.position/pageSize + 1 }

func (m *Model) formGroups() {
	m.groups = m.groups[:0]
	for i, t := range m.tokens {
		if i > 0 && t.position%groupSize != 0 && t.sequence == m.tokens[i-1].sequence && t.position == m.tokens[i-1].position+1 {
			m.groups[len(m.groups)-1].count++
		} else {
			m.groups = append(m.groups, group{i, 1, t.sequence, t.position})
		}
	}
}

// groupAndHead maps a task to its work. A thread's neighbouring tasks have the same head, whose pages stay in its cache.
func (m *Model) groupAndHead(task int) (g *group, head int) {
	return &m.groups[task%len(m.groups)], task / len(m.groups)
}

// sharers is the number of query heads for each key head.
func (m *Model) sharers() int { return m.config.Heads / m.config.KVHeads }

// headOf returns a token's head, counting on from the queries to the keys and the values.
func (m *Model) headOf(token, head int) []float32 {
	return m.heads.From(token, head*m.config.HeadDim).Row(0, m.config.HeadDim)
}

func (m *Model) queriesOf(g *group, head int) kernel.Input {
	return m.keyEncoding.Input(m.queries, m.config.HeadDim).From((head*m.limits.Batch + g.first) * m.sharers())
}

// position rotates the queries and keys, encodes the queries, and caches the keys and values.
func (m *Model) position(r roles) {
	m.roles = r
	m.run(len(m.groups)*m.config.KVHeads, m.jobs.position)
}

func (m *Model) positionTask(task, worker int) {
	g, head := m.groupAndHead(task)
	c, l, s := &m.config, &m.layers[m.layer], &m.mergers[worker]
	queries, page := m.queriesOf(g, head), m.page(g.sequence, g.position/pageSize, head)
	for i := range g.count {
		token, rotation := g.first+i, m.rotation(m.tokens[g.first+i])
		for q := 0; m.roles&asks != 0 && q < m.sharers(); q++ {
			queries.Set(i*m.sharers()+q, 0, m.rotate(m.headOf(token, head*m.sharers()+q), &l.queryNorm, &rotation))
		}
		if m.roles&answers != 0 {
			key := m.rotate(m.headOf(token, c.Heads+head), &l.keyNorm, &rotation)
			s.put(&page, g.position%pageSize+i, key, m.headOf(token, c.Heads+c.KVHeads+head))
		}
	}
}

func (m *Model) rotate(x []float32, n *norm, r *kernel.Rotation) []float32 {
	n.apply(m.tier, x, x)
	m.tier.Rotate(x, r)
	return x
}

// attend replaces each query with its attention's output. A decoding step may have fewer key heads than
// there are threads, so its pages are separate tasks. Either way they merge in the same order.
func (m *Model) attend() {
	pages := 0
	for i := range m.groups {
		pages += m.groups[i].pages()
	}
	if len(m.tokens) > fewTokens || pages == len(m.groups) {
		m.run(len(m.groups)*m.config.KVHeads, m.jobs.attend)
		return
	}
	m.run(pages*m.config.KVHeads, m.jobs.attendPage)
	m.run(len(m.groups)*m.config.KVHeads, m.jobs.mergePages)
}

func (m *Model) attendTask(task, worker int) {
	g, head := m.groupAndHead(task)
	s := &m.mergers[worker]
	for index := range g.pages() {
		m.attendPage(g, head, index, s.part, s)
		m.merge(g, head, index, s.part, s)
	}
}

// attendPageTask takes pages in the order that they lie in memory.
func (m *Model) attendPageTask(task, worker int) {
	i, index, head := 0, task/m.config.KVHeads, task%m.config.KVHeads
	for ; index >= m.groups[i].pages(); i++ {
		index -= m.groups[i].pages()
	}
	m.attendPage(&m.groups[i], head, index, m.savedPart(&m.groups[i], head, index), &m.mergers[worker])
}

func (m *Model) mergePagesTask(task, worker int) {
	g, head := m.groupAndHead(task)
	for index := range g.pages() {
		m.merge(g, head, index, m.savedPart(g, head, index), &m.mergers[worker])
	}
}

func (m *Model) savedPart(g *group, head, index int) partials {
	row := ((index*m.config.KVHeads+head)*fewTokens + g.first) * m.sharers()
	return partials{m.parts.outputs.From(row, 0), m.parts.states[row:]}
}

func (m *Model) attendPage(g *group, head, index int, to partials, s *merger) {
	queries, sharers := m.queriesOf(g, head), m.sharers()
	seen := func(row int) int { return min(pageSize, g.position+row/sharers+1-index*pageSize) }
	s.weigh(m.page(g.sequence, index, head), &queries, g.count*sharers, seen, to)
}

// merge adds a page's part to the output, and with the last page divides by the sum.
func (m *Model) merge(g *group, head, index int, part partials, s *merger) {
	sharers := m.sharers()
	rows := g.count * sharers
	if index > 0 {
		for row := range rows {
			gap := part.states[row].top - s.running[row].top
			s.shrink[row] = min(gap, -gap)
		}
		all := s.shrink[:kernel.RoundUp(rows, packing.ExpRun)] // whole runs, so that every row gets the same code
		clear(all[rows:])
		m.tier.Exp(all, all, 0, m.scoreScale)
	}
	for row := range rows {
		out, next := m.headOf(g.first+row/sharers, head*sharers+row%sharers), part.outputs.Row(row, m.config.HeadDim)
		state, sofar, keep, take := &s.running[row], out, float32(0), float32(1)
		if index == 0 {
			*state, sofar = part.states[row], next
		} else {
			keep, take = state.absorb(part.states[row], s.shrink[row])
		}
		if index == g.pages()-1 {
			keep, take = keep/state.sum, take/state.sum
		}
		m.tier.Blend(out, sofar, keep, next, take)
	}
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
