package model

import (
	"slices"

	"github.com/pipit/pipit/quant/kernel"
)

// pageSize positions are attended to at a time. Pages are cut by absolute position,
// so a token's attention is summed the same way in any batch.
const pageSize = 256

// cache holds every sequence's keys and values, for the layers of one HeadShape. All layers' pages for the same
// positions lie together, so only the part that a sequence has reached is ever resident, to the nearest huge page.
//
// With a window, a sequence's pages may be a ring: a position takes the place of the one that is a whole ring earlier.
type cache struct {
	HeadShape
	pageFormat
	heads int  // with keys and values, in all of the layers
	ring  bool // the pages are fewer than the context needs

	// A sequence has the first part of every page, with its scales. On a tier that reads matrices
	// as two streams, all the second parts follow, so that both streams run on from page to page.
	pages                []byte
	stride               int // bytes from one sequence's to the next's
	pagesPerSequence     int
	keyBytes, valueBytes int // in one part

	queries []byte   // encoded, by key head, token and query head
	parts   partials // of attention that is split by page
	mergers []merger // by thread
}

const scaleBytes = 4 * pageSize

func pagesFor(positions int) int { return (positions + pageSize - 1) / pageSize }

// cacheFor uses int8 unless float16 was asked for or the model rules it out. A bias, as in Qwen2, puts a
// constant on some key channels that can be hundreds of times the signal, which eight bits would lose.
func (m *Model) cacheFor(a *Attention) *cache {
	i := slices.IndexFunc(m.caches, func(c *cache) bool { return c.HeadShape == a.HeadShape })
	if i < 0 {
		format := growingPages(m.tier, a.HeadDim, m.floatCache || a.QKVBias).scaled(a.Scale)
		i, m.caches = len(m.caches), append(m.caches, &cache{HeadShape: a.HeadShape, pageFormat: format})
	}
	return m.caches[i]
}

// allocate follows the layers' keep. A ring holds a window and a batch, and is used where, with its snapshots, it takes less.
func (c *cache) allocate(m *Model) {
	parts := c.keyFormat.Streams()
	c.keyBytes, c.valueBytes = int(c.keyFormat.Bytes(pageSize, c.dim))/parts, int(c.valueFormat.Bytes(c.dim, pageSize))/parts
	pageBytes := int64(c.heads) * int64(parts*(c.keyBytes+c.valueBytes)+scaleBytes)
	all, ring := pagesFor(m.limits.Context), pagesFor(min(c.Window, m.limits.Context)+m.limits.Batch)
	if c.ring = c.Window > 0 && !m.ringless && ring*(1+maxSnapshots) < all && m.lossless == 0; !c.ring {
		c.pagesPerSequence, c.stride = all, int(int64(all)*pageBytes)
		c.pages = m.arena.Bytes(int64(m.limits.Sequences*all) * pageBytes)
		return
	}
	m.keepState(windowState, int64(ring)*pageBytes)
	store := &m.stores[windowState]
	c.pagesPerSequence, c.pages, c.stride, m.lossless = ring, store.data, store.places*store.size, ring*pageSize
}

// page returns a sequence's index-th page, for one of the cache's heads.
func (c *cache) page(sequence, index, head int) page {
	at, part := index%c.pagesPerSequence*c.heads+head, c.keyBytes+c.valueBytes
	data, apart := c.pages[sequence*c.stride+at*(part+scaleBytes):], c.pagesPerSequence*c.heads*(part+scaleBytes)-at*scaleBytes
	return page{
		keys:   c.keyFormat.Spread(data, apart, pageSize, c.dim),
		scales: kernel.View[float32](data[c.keyBytes:][:scaleBytes]),
		values: c.valueFormat.Spread(data[c.keyBytes+scaleBytes:], apart-scaleBytes, c.dim, pageSize),
	}
}

// stretches returns the memory of a sequence's pages from first to end, in each of the two parts. A ring has none: it is in the history.
func (c *cache) stretches(sequence, first, end int) (parts [2][]byte) {
	if c.ring {
		return parts
	}
	own, split := c.pages[sequence*c.stride:][:c.stride], c.pagesPerSequence*c.heads*(c.keyBytes+c.valueBytes+scaleBytes)
	for i, all := range [][]byte{own[:split], own[split:]} {
		size := len(all) / c.pagesPerSequence
		parts[i] = all[first*size : end*size]
	}
	return parts
}

// Forget returns a sequence's state to the system. Its next span must start at position 0.
func (m *Model) Forget(sequence int) {
	m.forgetState(sequence)
	m.follower.forget(sequence)
	for _, c := range m.caches {
		for _, part := range c.stretches(sequence, 0, c.pagesPerSequence) {
			kernel.Release(part)
		}
	}
}

// Copy makes sequence to end with what from has stored up to position end. The two agree before first.
func (m *Model) Copy(to, from, first, end int) {
	m.resumeState(to, from, first, end)
	m.follower.copy(to, from, first, end)
	first, end = first/pageSize, pagesFor(end)
	for _, c := range m.caches {
		source := c.stretches(from, first, end)
		for i, part := range c.stretches(to, first, end) {
			copy(part, source[i])
		}
	}
}
