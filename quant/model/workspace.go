package model

import (
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/packing"
)

// workspace is the memory that a decoder's pass writes, apart from the cache and the engine's.
type workspace struct {
	hidden kernel.Rows // the residual stream of the last Forward, up to the last layer
	picked kernel.Rows // the rows of it that Logits goes on with
	heads  kernel.Rows // queries, keys and values; attention's output then replaces the queries
	logits kernel.Rows
	angles []float32 // each token's cosines and sines

	queries []byte   // encoded, by key head, token and query head
	parts   partials // of attention that is split by page
	mergers []merger // by thread
}

// merger attends to one page after another.
type merger struct {
	attender
	running []softmax
	shrink  []float32
}

func newWorkspace(m *Model) workspace {
	c, a, batch := &m.config, m.arena, m.limits.Batch
	w := workspace{
		hidden:  a.Rows(batch, c.Width),
		picked:  a.Rows(m.limits.Outputs, c.Width),
		heads:   a.Rows(batch, (c.Heads+2*c.KVHeads)*c.HeadDim),
		angles:  a.Floats(batch * 2 * c.HeadDim),
		queries: a.Bytes(int64(m.keyEncoding.Bytes(batch*c.Heads, c.HeadDim))),
		parts:   newPartials(a, m.pagesPerSequence*fewTokens*c.Heads, c.HeadDim),
	}
	m.expect(m.limits.Outputs, &m.head)
	for i := range m.layers {
		m.expectBlock(batch, &m.layers[i].block)
	}
	m.reserve()
	rows := groupSize * m.sharers()
	for _, one := range m.newAttenders(m.pageFormat, rows, pageSize) {
		w.mergers = append(w.mergers, merger{one, kernel.Slice[softmax](a, rows), a.Floats(kernel.RoundUp(rows, packing.ExpRun))})
	}
	w.logits = a.Rows(m.limits.Outputs, c.Vocab)
	return w
}
