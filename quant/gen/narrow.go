package main

import (
	"math"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/packing"
)

// narrowKernels lists what rounds the two sides of a narrow product, by their fields in the kernel package.
func narrowKernels(f packing.Format) map[string]kernel {
	return map[string]kernel{
		"quantize":        narrowQuantizeKernel("Quantize", f, false),
		"quantizeRotated": narrowQuantizeKernel("QuantizeRotated", f, true),
		"fromQ8":          narrowPackKernel("FromQ8", "", f, (*narrower).fromQ8),
		"fromQ8Rotated":   narrowPackKernel("FromQ8Rotated", " by", f, (*narrower).fromQ8Rotated),
		"fromRows":        narrowPackKernel("FromRows", "", f, (*narrower).fromRows),
		"fromColumns":     narrowPackKernel("FromColumns", "", f, (*narrower).fromColumns),
	}
}

// squares tracks the two things that limit a block's scale: its largest value, and the lengths of its halves.
type squares struct {
	kit
	peak   *value
	halves []*value
}

// newSquares tracks so many sums in each lane.
func (k kit) newSquares(sums int) squares {
	return squares{k, k.hold(number(0)), each(sums, func(int) *value { return k.hold(number(0)) })}
}

func (s squares) add(half int, x *value) {
	x = s.hold(x)
	square := s.do(mul, x, x)
	s.update(add, s.halves[half%len(s.halves)], square)
	s.update(maxInt, s.peak, square)
}

// needed returns the square of the least scale that keeps within the limits. It keeps a NaN.
func (s squares) needed(f packing.Format, l packing.Limit) *value {
	length := float64(l.Length) - math.Sqrt(float64(f.Weights/2))/2 - 0.01 // rounding can add a half to each value
	longest := s.fold(maxInt, each(len(s.halves), func(i int) *value { return s.abs(s.halves[i]) }))
	return s.do(maxInt, s.do(mul, longest, number(float32(1/(length*length)))), s.do(mul, s.peak, number(1/float32(l.Peak*l.Peak))))
}

func (k kit) narrowScale(needed *value) (scale, inverse *value) {
	scale = k.unary(sqrt, k.do(maxInt, needed, number(tiniest)))
	return scale, k.do(div, number(1), scale)
}

// narrowQuantizeKernel is quantizeKernel for a narrow format.
func narrowQuantizeKernel(name string, f packing.Format, rotate bool) kernel {
	s := signature{pointers: "dst x", integers: "runs", floats: "minusZero"}
	return kernel{name + f.Name, s, []func(kit){func(k kit) {
		dst, x, record, group := k.arg("dst"), k.arg("x"), f.Record(k.record(false)), packing.Step/k.lanes()
		k.runs(f.Weights, []*value{x}, func() {
			xs := k.loadAll(x, f.Weights)
			for first := 0; rotate && first < len(xs); first += group {
				copy(xs[first:], k.hadamard(each(group, func(i int) *value { return k.hold(xs[first+i]) })))
			}
			scale, inverse := k.narrowScale(k.neededAcross(f, xs))
			k.storeFirst(dst.at(record.Scale()), scale)
			var sums []*value
			for first := 0; first < len(xs); first += group {
				levels := each(group, func(i int) *value { return k.unary(toInt, k.do(mul, inverse, xs[first+i])) })
				k.storeLevels(dst.at(first*k.lanes()), record, levels)
				if f.Code.Zero != 0 {
					sums = append(sums, k.fold(addInt, levels))
				}
			}
			if f.Code.Zero != 0 {
				k.storeSeed(dst.at(record.Seed(0)), k.unary(toInt, k.do(mul, k.unary(toFloat, k.fold(addInt, sums)), k.splatArg("minusZero"))))
			}
			k.advance(dst, record.Bytes())
		})
	}}}
}

// neededAcross is squares.needed for one block of activations, which lies along the lanes.
func (k kit) neededAcross(f packing.Format, xs []*value) *value {
	s := k.newSquares(max(1, 2/k.lanes()))
	for i, x := range xs {
		s.add(i/2, x)
	}
	for by := k.lanes() / 2; by > 0; by /= 2 {
		if by != 2 { // that lane is in the other half
			k.update(add, s.halves[0], k.swap(s.halves[0], by))
		}
	}
	_, limit := f.Limits()
	return k.across(maxInt, s.needed(f, limit))
}

// narrower packs blocks for one vector of rows. A block is first gathered on the stack, as a vector of floats for each column.
type narrower struct {
	panel
	columns *value
	sources []*value
}

// narrowPackKernel packs "blocks" blocks into an unpacked panel. open starts reading from src, and returns what gathers the next block.
func narrowPackKernel(name, morePointers string, f packing.Format, open func(*narrower) func()) kernel {
	return kernel{f.Name + name, signature{pointers: "dst src" + morePointers, integers: "blocks stride"}, []func(kit){func(k kit) {
		n := &narrower{panel: panel{k, f}, columns: k.scratch((f.Weights + 1) * k.bytes()), sources: []*value{k.arg("src")}}
		gather, dst := open(n), k.arg("dst")
		k.repeat(k.arg("blocks"), func() {
			gather()
			n.round(dst)
		})
	}}}
}

// sweep calls body for each run of count columns.
func (n *narrower) sweep(count int, body func(columns []address)) {
	next := n.clone(n.columns)
	n.repeat(n.integer(n.Weights/count), func() {
		body(each(count, func(i int) address { return next.at(i * n.bytes()) }))
		n.advance(next, count*n.bytes())
	})
}

// round writes the gathered block at dst, and moves dst past it.
func (n *narrower) round(dst *value) {
	s := n.newSquares(2)
	n.sweep(4, func(columns []address) {
		for i, column := range columns {
			s.add(i/2, load(column))
		}
	})
	limit, _ := n.Limits()
	scale, inverse := n.narrowScale(s.needed(n.Format, limit))
	n.store(dst.at(0), scale)
	n.advance(dst, n.wordBytes())
	n.sweep(4, func(columns []address) {
		n.store(dst.at(0), n.fold(or, each(4, func(i int) *value {
			// The low byte of the biased float is the rounded code.
			code := n.mulAdd(n.hold(load(columns[i])), inverse, number(roundingBias+float32(n.Code.Zero)))
			return n.moveBits(n.do(and, code, bits(0xff)), 8*i)
		})))
		n.advance(dst, n.wordBytes())
	})
}

// fromColumns reads floats that have a column every "stride" bytes.
func (n *narrower) fromColumns() func() {
	src, stride := n.sources[0], n.arg("stride")
	return func() {
		n.sweep(4, func(columns []address) {
			for _, column := range columns {
				n.store(column, load(src.at(0)))
				n.advanceBy(src, stride)
			}
		})
	}
}

// fromRows reads rows of floats that are "stride" bytes apart, through the same Hadamard transform as rotated activations.
func (n *narrower) fromRows() func() {
	n.openRows()
	return func() {
		n.sweep(4, func(columns []address) {
			words := n.words4(0)
			n.storeMixed(columns, words[:])
			n.advanceRows(16)
		})
		n.finishRotation()
	}
}

// fromQ8 reads rows of Q8_0 that are "stride" bytes apart, as a file holds them.
func (n *narrower) fromQ8() func() {
	n.openRows()
	return func() {
		n.sweepQ8(func(columns []address, xs []*value) {
			for i, x := range xs {
				n.store(columns[i], x)
			}
		})
	}
}

// fromQ8Rotated multiplies each column by its float at "by", and then transforms the rows as fromRows does, but with no gain.
func (n *narrower) fromQ8Rotated() func() {
	n.openRows()
	by := n.arg("by")
	return func() {
		n.sweepQ8(func(columns []address, xs []*value) {
			factors := n.words(by.at(0))
			n.storeMixed(columns, each(4, func(i int) *value { return n.do(mul, n.do(mul, xs[i], factors[i]), number(1.0/packing.Step)) }))
			n.advance(by, 16)
		})
		n.finishRotation()
	}
}

// sweepQ8 dequantizes a block, and gives use four columns at a time.
func (n *narrower) sweepQ8(use func(columns []address, xs []*value)) {
	spare := n.columns.at(n.Weights * n.bytes())
	n.sweep(packing.Step, func(columns []address) {
		n.storeHalves(spare, n.words4(0)[0])
		scale := n.loadHalves(spare)
		for first := 0; first < packing.Step; first += 16 {
			for w, word := range n.words4(2 + first) {
				use(columns[first+4*w:], each(4, func(i int) *value {
					return n.do(mul, n.unary(toFloat, n.widenByte(word, i, quant.Q8_0.Layout().Code)), scale)
				}))
			}
		}
		n.advanceRows(2 + packing.Step)
	})
}

// storeMixed stores the Hadamard transform of xs.
func (n *narrower) storeMixed(columns []address, xs []*value) {
	for i, x := range n.butterflies(xs) {
		n.store(columns[i], x)
	}
}

// finishRotation extends transforms of four columns to ones of 32.
func (n *narrower) finishRotation() {
	n.sweep(packing.Step, func(columns []address) {
		for first := range 4 {
			apart := each(8, func(i int) address { return columns[first+4*i] })
			n.storeMixed(apart, each(8, func(i int) *value { return n.hold(load(apart[i])) }))
		}
	})
}

func (n *narrower) openRows() {
	for len(n.sources) < n.lanes() {
		n.sources = append(n.sources, n.offset(n.sources[len(n.sources)-1], n.arg("stride")))
	}
}

// words4 reads four words of each row.
func (n *narrower) words4(offset int) [4]*value {
	return n.transpose(each(len(n.sources), func(r int) address { return n.sources[r].at(offset) }))
}

func (n *narrower) advanceRows(bytes int) {
	for _, row := range n.sources {
		n.advance(row, bytes)
	}
}
