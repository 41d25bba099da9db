package model

import (
	"math"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/packing"
)

// pageSize positions are attended to at a time. Pages are cut by absolute position,
// so a token's attention is summed the same way in any batch.
const pageSize = 256

// cache holds every sequence's keys and values, packed as matrices so that attention is two
// ordinary products. All layers' pages for the same positions lie together, so only the
// part that a sequence has reached is ever resident.
type cache struct {
	keyFormat, valueFormat *kernel.Format
	keyEncoding            kernel.Encoding // of queries too
	scoreScale             float32         // from a query's product with a key to its score

	pages                           []byte
	pagesPerSequence                int
	keyBytes, valueBytes, pageBytes int
}

// page is the keys and values of one head of one layer.
type page struct {
	keys   kernel.Matrix // a row for each position
	values kernel.Matrix // a column for each position
	scales []float32     // of the columns of values
}

// newCache uses int8 unless float is set or the model rules it out. A bias, as in Qwen2, puts a
// constant on some key channels that can be hundreds of times the signal, which eight bits would lose.
func newCache(m *Model, float bool) (c cache) {
	dim := m.config.HeadDim
	c.keyFormat, c.valueFormat = m.tier.Format(quant.Q8_0), m.tier.Values()
	if float || m.config.QKVBias || dim%packing.Step != 0 {
		c.keyFormat = m.tier.Format(quant.F16)
		c.valueFormat = c.keyFormat
	}
	encoding, gain := c.keyFormat.Encoding().Rotated()
	c.keyEncoding, c.scoreScale = encoding, float32(1/math.Sqrt(float64(dim)))/gain

	c.keyBytes, c.valueBytes = int(c.keyFormat.Bytes(pageSize, dim)), int(c.valueFormat.Bytes(dim, pageSize))
	c.pageBytes = c.keyBytes + 4*pageSize + c.valueBytes
	c.pagesPerSequence = (m.limits.Context + pageSize - 1) / pageSize
	pages := int64(m.limits.Sequences*c.pagesPerSequence) * int64(m.config.Layers*m.config.KVHeads)
	c.pages = m.arena.Bytes(pages * int64(c.pageBytes))
	return c
}

// page returns a sequence's index-th page, for a head of the current layer.
func (m *Model) page(sequence, index, head int) page {
	at := ((sequence*m.pagesPerSequence+index)*m.config.Layers+m.layer)*m.config.KVHeads + head
	data := m.pages[at*m.pageBytes:][:m.pageBytes]
	return page{
		keys:   m.keyFormat.Matrix(data[:m.keyBytes], pageSize, m.config.HeadDim),
		scales: kernel.View[float32](data[m.keyBytes:][:4*pageSize]),
		values: m.valueFormat.Matrix(data[m.pageBytes-m.valueBytes:], m.config.HeadDim, pageSize),
	}
}
