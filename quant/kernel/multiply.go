package kernel

import (
	"math"
	"unsafe"

	"github.com/pipit/pipit/quant/packing"
)

const (
	cacheLine = 64
	// ScratchBytes is the memory that one thread needs for an unpacked panel. It leaves
	// a third of a 32 KiB L1 cache for the activations that pass by.
	ScratchBytes = 21 << 10
	// slabBytes bounds a token's activations in one pass, so that a whole batch's stay in a 512 KiB L2 cache.
	slabBytes = 2700
	// unpackFrom is the number of tokens from which it pays to unpack a panel once for all of them.
	unpackFrom = 3 * packing.Tile
)

// Mode says what becomes of what an output held.
type Mode uint32

// The modes are the masks that the kernels apply to it.
const (
	Replace Mode = 0
	Add     Mode = math.MaxUint32
)

// Mul multiplies the matrix by the first tokens of in, which has the matrix's encoding.
// It writes whole panels, so the rows of out are padded to RowAlign. scratch is ScratchBytes long.
func (m *Matrix) Mul(out Rows, mode Mode, in *Input, tokens int, scratch []byte) {
	p := product{panels: (m.Rows + m.height - 1) / m.height, blocks: m.Cols / m.columns, outStride: 4 * out.Stride}
	p.w = span(m.data, m.apart+(p.panels-1)*m.stride+p.blocks*m.blockBytes)
	p.x = span(in.data, (tokens-1)*in.stride+in.offset(m.Cols))
	p.out = span(out.Data, (tokens-1)*out.Stride+p.panels*m.height)

	done := 0
	if tokens >= unpackFrom {
		m.tiles(&p, in, tokens/packing.Tile, mode, span(scratch, ScratchBytes))
		done = tokens - tokens%packing.Tile
	}
	for ; done < tokens; done += packing.Tile {
		m.stream[min(tokens-done, packing.Tile)-1](p.w, unsafe.Add(p.x, done*in.stride), unsafe.Add(p.out, done*p.outStride),
			p.blocks, p.panels, m.apart, m.stride, in.stride, p.outStride, uint32(mode))
	}
}

// product is one call of Mul, with its memory checked.
type product struct {
	w, x, out                 unsafe.Pointer
	panels, blocks, outStride int
}

// tiles takes the columns a slab at a time. Each panel of a slab is unpacked into L1, unless it is
// narrow, and met by every tile of tokens, while the piece that comes next is fetched from memory.
func (m *Matrix) tiles(p *product, in *Input, tiles int, mode Mode, scratch unsafe.Pointer) {
	slabs := (p.blocks + m.slab - 1) / m.slab
	slab := (p.blocks + slabs - 1) / slabs
	pace := min(cacheLine, m.blockBytes*m.Streams()/(m.tier.streams*m.steps*tiles)+1)
	for first := 0; first < p.blocks; first += slab {
		blocks := min(slab, p.blocks-first)
		x := unsafe.Add(p.x, in.offset(first*m.columns))
		apart := m.apart
		if m.packed.Narrow {
			apart = blocks * m.blockBytes / 2 // it is fetched as two halves
		}
		for panel := range p.panels {
			w := unsafe.Add(p.w, panel*m.stride+first*m.blockBytes)
			next := w
			switch {
			case panel+1 < p.panels:
				next = unsafe.Add(w, m.stride)
			case first+slab < p.blocks:
				next = unsafe.Add(p.w, (first+slab)*m.blockBytes)
			case m.apart+p.panels*m.stride < len(m.data): // the rows of the thread's next task
				next = unsafe.Add(p.w, p.panels*m.stride)
			}
			if !m.packed.Narrow {
				m.unpack(scratch, w, blocks, m.apart)
				w = scratch
			}
			m.tile(w, x, unsafe.Add(p.out, 4*panel*m.height), next,
				blocks*m.steps, tiles, apart, pace, in.stride, p.outStride, uint32(mode))
		}
		mode = Add
	}
}
