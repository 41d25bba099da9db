package main

import (
	"math"

	"github.com/pipit/pipit/quant/packing"
)

// tiniest stands in for a largest magnitude of zero, so that 127 over it stays finite.
const tiniest = 1e-30

// quantizeKernel turns "runs" steps of floats into records, with the sums and seeds of
// so many groups. With rotate it first takes each step through a Hadamard transform.
func quantizeKernel(name string, groups int, signed, rotate bool) kernel {
	s := signature{pointers: "dst x", integers: "runs", floats: "minusZero"}
	return kernel{name, s, []func(kit){func(k kit) {
		dst, x, record := k.arg("dst"), k.arg("x"), k.record(signed)
		var minusZero *value
		if groups > 0 {
			minusZero = k.splatArg("minusZero")
		}
		k.runs(packing.Step, []*value{x}, func() {
			xs := k.loadAll(x, packing.Step)
			xs = each(len(xs), func(i int) *value { return k.hold(xs[i]) })
			if rotate {
				xs = k.hadamard(xs)
			}
			scale, inverse := k.scaleFor(k.fold(maxInt, each(len(xs), func(i int) *value { return k.abs(xs[i]) })))
			levels := each(len(xs), func(i int) *value { return k.unary(toInt, k.do(mul, xs[i], inverse)) })
			k.storeLevels(dst.at(0), record, levels)
			k.storeFirst(dst.at(record.Scale()), scale)
			for g := range groups {
				parts := k.unary(toFloat, k.fold(addInt, levels[g*len(xs)/groups:(g+1)*len(xs)/groups]))
				k.storeFirst(dst.at(record.Sum(g)), k.do(mul, k.across(add, parts), scale))
				k.storeSeed(dst.at(record.Seed(g)), k.unary(toInt, k.do(mul, parts, minusZero)))
			}
			k.advance(dst, record.Bytes())
		})
	}}}
}

// scaleFor returns the scale that takes the largest lane of peaks to 127, and its inverse.
// A NaN among them makes the scale NaN, so that corrupt weights cannot give plausible logits.
func (k kit) scaleFor(peaks *value) (scale, inverse *value) {
	peak := k.do(maxInt, number(tiniest), k.across(maxInt, peaks))
	return k.do(mul, peak, number(1.0/127)), k.do(div, number(127), peak)
}

// hadamard spreads each of 32 floats over all of them, so that one outlier does not cost the others
// their precision. Dot products between transformed vectors come out 32 times as large.
func (k kit) hadamard(xs []*value) []*value {
	for by := 1; by < k.lanes(); by *= 2 {
		signs := &value{constant: each(k.lanes(), func(lane int) uint32 {
			return math.Float32bits(float32(1 - lane&by/by*2))
		})}
		for i, x := range xs {
			xs[i] = k.swap(x, by)
			k.addMul(xs[i], x, signs)
		}
	}
	return k.butterflies(xs)
}

// butterflies is a Hadamard transform of the vectors, in each lane by itself.
func (k kit) butterflies(xs []*value) []*value {
	for by := 1; by < len(xs); by *= 2 {
		for i := range xs {
			if i&by == 0 {
				xs[i], xs[i+by] = k.do(add, xs[i], xs[i+by]), k.do(sub, xs[i], xs[i+by])
			}
		}
	}
	return xs
}

// columnKernel quantizes x, which is "runs" panels long, as one column of packing.Values, and
// returns its scale. dst is the column's word in the first panel, and mask is its byte in that word.
func columnKernel() kernel {
	s := signature{pointers: "dst x", integers: "runs apart stride", masks: "mask others", result: true}
	return kernel{"Column", s, []func(kit){func(k kit) {
		rows := packing.Vectors * k.lanes()
		x, peaks := k.arg("x"), k.hold(number(0))
		k.runs(rows, []*value{x}, func() {
			for _, v := range k.loadAll(x, rows) {
				k.update(maxInt, peaks, k.abs(v))
			}
		})
		scale, inverse := k.scaleFor(peaks)
		dst, x, stride := k.open(k.arg("dst")), k.arg("x"), k.arg("stride")
		mask, others := k.splatArg("mask"), k.splatArg("others")
		k.runs(rows, []*value{x}, func() {
			for i, v := range k.loadAll(x, rows) {
				level := k.do(and, k.unary(toInt, k.do(mul, inverse, v)), bits(0xff))
				level = k.do(or, level, k.shift(left, level, 8))
				level = k.do(or, level, k.shift(left, level, 16))
				home := k.packed(dst, 0, 4, i)
				k.store(home, k.do(or, k.do(and, level, mask), k.do(and, others, load(home))))
			}
			for _, strip := range dst {
				k.advanceBy(strip, stride)
			}
		})
		k.result(scale)
	}}}
}
