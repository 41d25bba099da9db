package model

import (
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/packing"
)

// workspace is all the memory that a pass writes, apart from the cache.
type workspace struct {
	hidden kernel.Rows // the residual stream of the last Forward, up to the last layer
	picked kernel.Rows // the rows of it that Logits goes on with
	heads  kernel.Rows // queries, keys and values; attention's output then replaces the queries
	logits kernel.Rows
	angles []float32 // each token's cosines and sines

	inputs  [3][]byte // a projection's input in each of its encodings
	gated   []byte    // the down matrix's input
	queries []byte    // encoded, by key head, token and query head
	parts   partials  // of attention that is split by page

	workers []scratch
}

// scratch belongs to one of the pool's threads.
type scratch struct {
	panel    []byte
	normed   []float32
	gate, up []float32

	key     kernel.Input
	scores  kernel.Rows
	weights kernel.Input // scores after the softmax
	part    partials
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
	inputs, gated := m.inputBytes()
	for i, size := range inputs {
		w.inputs[i] = a.Bytes(int64(size))
	}
	w.gated = a.Bytes(int64(gated))
	for range m.pool.Threads() {
		w.workers = append(w.workers, newScratch(m))
	}
	w.logits = a.Rows(m.limits.Outputs, c.Vocab)
	return w
}

// inputBytes finds the largest input that any layer's formats call for.
func (m *Model) inputBytes() (inputs [3]int, gated int) {
	fit := func(p *projection, tokens int) {
		for i, e := range p.encodings {
			inputs[i] = max(inputs[i], e.Bytes(tokens, p.parts[0].Cols))
		}
	}
	fit(&m.head, m.limits.Outputs)
	for _, l := range m.layers {
		fit(&l.qkv, m.limits.Batch)
		fit(&l.output, m.limits.Batch)
		fit(&l.gateUp, m.limits.Batch)
		gated = max(gated, l.down.Encoding().Bytes(m.limits.Batch, l.down.Cols))
	}
	return inputs, gated
}

func newScratch(m *Model) scratch {
	c, a := &m.config, m.arena
	input := func(e kernel.Encoding, tokens, cols int) kernel.Input {
		return e.Input(a.Bytes(int64(e.Bytes(tokens, cols))), cols)
	}
	rows, gated := groupSize*c.Heads/c.KVHeads, max(m.limits.Batch*taskRows, fewTokens*c.FFN)
	return scratch{
		panel:   a.Bytes(kernel.ScratchBytes),
		normed:  a.Floats(c.Width),
		gate:    a.Floats(gated),
		up:      a.Floats(gated),
		key:     input(m.keyEncoding, 1, c.HeadDim),
		scores:  a.Rows(rows, pageSize),
		weights: input(m.valueFormat.Encoding(), rows, pageSize),
		part:    newPartials(a, rows, c.HeadDim),
		running: kernel.Slice[softmax](a, rows),
		shrink:  a.Floats(kernel.RoundUp(rows, packing.ExpRun)),
	}
}
