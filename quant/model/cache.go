package model

import "github.com/pipit/pipit/quant/kernel"

// pageSize positions are attended to at a time. Pages are cut by absolute position,
// so a token's attention is summed the same way in any batch.
const pageSize = 256

// cache holds every sequence's keys and values. All layers' pages for the same positions lie together,
// so only the part that a sequence has reached is ever resident, to the nearest huge page.
type cache struct {
	pageFormat

	// pages has the first part of every page, with its scales. On a tier that reads
	// matrices as two streams, all the second parts follow, so that both streams run on from page to page.
	pages                       []byte
	pageCount, pagesPerSequence int
	keyBytes, valueBytes        int // in one part
}

const scaleBytes = 4 * pageSize

// newCache uses int8 unless float16 was asked for or the model rules it out. A bias, as in Qwen2, puts a
// constant on some key channels that can be hundreds of times the signal, which eight bits would lose.
func newCache(m *Model) cache {
	dim := m.config.HeadDim
	c := cache{pageFormat: growingPages(m.tier, dim, m.floatCache || m.config.QKVBias)}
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
	m.forgetState(sequence)
	for _, part := range m.stretches(sequence, 0, m.pagesPerSequence) {
		kernel.Release(part)
	}
}

// Copy makes sequence to end with what from has stored up to position end. The two agree before first.
func (m *Model) Copy(to, from, first, end int) {
	m.resumeState(to, from, first, end)
	first, end = first/pageSize, (end+pageSize-1)/pageSize
	source := m.stretches(from, first, end)
	for i, part := range m.stretches(to, first, end) {
		copy(part, source[i])
	}
}
