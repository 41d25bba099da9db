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
// part that a sequence has reached is ever resident, to the nearest huge page.
type cache struct {
	keyFormat, valueFormat *kernel.Format
	keyEncoding            kernel.Encoding // of queries too
	scoreScale             float32         // from a query's product with a key to its score

	// pages has the first part of every page, with its scales. On a tier that reads
	// matrices as two streams, all the second parts follow, so that both streams run on from page to page.
	pages                       []byte
	pageCount, pagesPerSequence int
	keyBytes, valueBytes        int // in one part
}

const scaleBytes = 4 * pageSize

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

	parts := c.keyFormat.Streams()
	c.keyBytes, c.valueBytes = int(c.keyFormat.Bytes(pageSize, dim))/parts, int(c.valueFormat.Bytes(dim, pageSize))/parts
	c.pagesPerSequence = (m.limits.Context + pageSize - 1) / pageSize
	count := int64(m.limits.Sequences*c.pagesPerSequence) * int64(m.config.Layers*m.config.KVHeads)
	c.pages, c.pageCount = m.arena.Bytes(count*int64(parts*(c.keyBytes+c.valueBytes)+scaleBytes)), int(count)
	return c
}

// page returns a sequence's index-th page, for a head of the current layer.
func (m *Model) page(sequence, index, head int) page {
	at := ((sequence*m.pagesPerSequence+index)*m.config.Layers+m.layer)*m.config.KVHeads + head
	part := m.keyBytes + m.valueBytes
	data, apart := m.pages[at*(part+scaleBytes):], m.pageCount*(part+scaleBytes)-at*scaleBytes
	return page{
		keys:   m.keyFormat.Spread(data, apart, pageSize, m.config.HeadDim),
		scales: kernel.View[float32](data[m.keyBytes:][:scaleBytes]),
		values: m.valueFormat.Spread(data[m.keyBytes+scaleBytes:], apart-scaleBytes, m.config.HeadDim, pageSize),
	}
}

// stretches returns the memory of a sequence's pages from first to end, in each of the two parts.
func (m *Model) stretches(sequence, first, end int) (parts [2][]byte) {
	split := m.pageCount * (m.keyBytes + m.valueBytes + scaleBytes)
	for i, all := range [][]byte{m.pages[:split], m.pages[split:]} {
		size, start := len(all)/m.limits.Sequences/m.pagesPerSequence, sequence*m.pagesPerSequence
		parts[i] = all[(start+first)*size : (start+end)*size]
	}
	return parts
}

// Forget returns a sequence's keys and values to the system. Its next span must start at position 0.
func (m *Model) Forget(sequence int) {
	for _, part := range m.stretches(sequence, 0, m.pagesPerSequence) {
		kernel.Release(part)
	}
}

// Copy makes sequence to end with what from has stored up to position end. The two agree before first.
func (m *Model) Copy(to, from, first, end int) {
	first, end = first/pageSize, (end+pageSize-1)/pageSize
	source := m.stretches(from, first, end)
	for i, part := range m.stretches(to, first, end) {
		copy(part, source[i])
	}
}
