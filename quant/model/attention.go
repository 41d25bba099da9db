package model

import (
	"github.com/pipit/pipit/quant/kernel"
)

// attention is a loaded [Attention].
type attention struct {
	Attention
	qkv, output                   projection
	asking                        int // parts of qkv that come before the keys
	queryNorm, keyNorm, valueNorm norm

	cache     *cache
	firstHead int // in the cache
	angles    *angles
	horizon   int // a position that earlier tokens see too, as in a drafter's block; otherwise 0
}

// newest is the last position that a token sees.
func (a *attention) newest(position int) int { return max(position, a.horizon) }

func (a *attention) keep(m *Model) bool {
	a.cache = m.cacheFor(&a.Attention)
	if !a.Borrows {
		a.cache.heads += a.KVHeads
	}
	a.firstHead = a.cache.heads - a.KVHeads
	return !a.Borrows
}

func (a *attention) expect(m *Model) {
	m.expect(m.limits.Batch, &a.qkv, &a.output)
	m.headsWidth, a.angles = max(m.headsWidth, a.qkv.rows()), m.anglesOf(a.Rope)
}

func (a *attention) mix(m *Model, r roles) {
	parts := a.qkv.parts
	if a.Borrows {
		r = asks
	}
	if r&asks == 0 {
		parts = parts[a.asking:]
	} else if r&answers == 0 {
		parts = parts[:a.asking]
	}
	m.project(&a.qkv, parts, m.stream, m.heads, kernel.Replace)
	m.attention, m.roles = a, r
	m.run(len(m.groups)*a.KVHeads, m.jobs.position)
	if r&asks != 0 {
		m.attend()
		m.addTo(m.stream, &a.output, m.heads)
	}
}

// groupSize positions attend together. It divides pageSize, and is a multiple of every panel's height.
const groupSize = 16

// group is a run of the pass's tokens: consecutive positions of one sequence, within one
// aligned stretch of groupSize. With the query heads that share a key head, they are the
// rows of one small product. Those rows are ordered by token, then by query head.
type group struct {
	first, count       int
	sequence, position int
}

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

// headOf returns a token's head, counting on from the queries to any gates, the keys and the values.
func (m *Model) headOf(token, head int) []float32 {
	return m.heads.From(token, head*m.attention.HeadDim).Row(0, m.attention.HeadDim)
}

func (m *Model) queriesOf(g *group, head int) kernel.Input {
	c := m.attention.cache
	return c.keyEncoding.Input(c.queries, c.dim).From((head*m.limits.Batch + g.first) * c.sharers())
}

// positionTask rotates the queries and keys, encodes the queries, and caches the keys and values.
func (m *Model) positionTask(task, worker int) {
	g, head := m.groupAndHead(task)
	a := m.attention
	sharers, key := a.sharers(), a.asking*a.Heads+head
	queries, page := m.queriesOf(g, head), a.cache.page(g.sequence, g.position/pageSize, a.firstHead+head)
	for i := range g.count {
		token := g.first + i
		for q := 0; m.roles&asks != 0 && q < sharers; q++ {
			queries.Set(i*sharers+q, 0, m.rotate(token, head*sharers+q, &a.queryNorm))
		}
		if m.roles&answers != 0 {
			value := m.headOf(token, key+a.KVHeads)
			a.cache.mergers[worker].put(&page, g.position%pageSize+i, m.rotate(token, key, &a.keyNorm), a.valueNorm.apply(m.tier, value, value))
		}
	}
}

func (m *Model) rotate(token, head int, n *norm) []float32 {
	x := m.headOf(token, head)
	n.apply(m.tier, x, x)
	if angles := m.attention.angles; angles != nil {
		rotation := angles.rotation(m.tokens[token])
		m.tier.Rotate(x, &rotation)
	}
	return x
}
