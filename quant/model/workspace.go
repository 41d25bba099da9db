package model

import "github.com/pipit/pipit/quant/kernel"

// workspace is the memory that a decoder's pass writes, apart from the caches' and the engine's.
type workspace struct {
	hidden     kernel.Rows // the residual stream of the last Forward, as far as that went
	picked     kernel.Rows // the rows of it that Logits goes on with
	heads      kernel.Rows // a mixer's own: queries, keys and values, until attention's output replaces the queries
	headsWidth int         // the most that any mixer expects
	logits     kernel.Rows
	angles     []*angles
}

func (m *Model) allocateWorkspace() {
	c, a, batch := &m.config, m.arena, m.limits.Batch
	m.workspace = workspace{hidden: a.Rows(batch, c.Width), picked: a.Rows(m.limits.Outputs, c.Width)}
	m.expect(m.limits.Outputs, &m.head)
	for i := range m.layers {
		m.layers[i].mixer.expect(m)
		m.expectFeedForward(batch, &m.layers[i].ffn)
	}
	if m.layerInputs != nil {
		m.expectLayerInputs()
	}
	m.heads = a.Rows(batch, m.headsWidth)
	if c.PostNorms {
		m.branch = a.Rows(batch, c.Width)
	}
	m.reserve()
	m.allocateRecurrers()
	for _, cache := range m.caches {
		cache.allocateScratch(m)
	}
	m.logits = a.Rows(m.limits.Outputs, c.Vocab)
}
