package main

import (
	"math"

	"github.com/pipit/pipit/quant/packing"
)

// vectorKernels lists the kernels that do not depend on a weight format.
// Unless it says otherwise, each works on "runs" runs of packing.Run floats.
func vectorKernels() []kernel {
	one := func(name string, s signature, describe func(kit)) kernel {
		return kernel{name, s, []func(kit){describe}}
	}
	return []kernel{
		one("Largest", signature{pointers: "x", integers: "runs", result: true}, largest),
		one("Exp", signature{pointers: "dst x", integers: "runs", floats: "top scale", result: true}, exp(false)),
		one("Weigh", signature{pointers: "dst x by", integers: "runs", floats: "top scale", result: true}, exp(true)),
		one("Norm", signature{pointers: "dst x weight", integers: "runs", floats: "share epsilon"}, norm),
		one("LayerNorm", signature{pointers: "dst x weight bias", integers: "runs", floats: "share epsilon"}, layerNorm),
		one("Gelu", signature{pointers: "dst x", integers: "runs"}, gelu(geluTerms)),
		one("GeluTanh", signature{pointers: "dst x", integers: "runs"}, gelu(geluTanhTerms)),
		one("AddBias", signature{pointers: "dst with", integers: "runs tokens stride"}, byColumn(add)),
		one("ScaleColumns", signature{pointers: "dst with", integers: "runs tokens stride"}, byColumn(mul)),
		one("Gate", signature{pointers: "dst gate up", integers: "runs"}, gate),
		one("SigmoidGate", signature{pointers: "x gate", integers: "runs"}, sigmoidGate),
		one("SoftCap", signature{pointers: "x", integers: "runs", floats: "limit slope"}, softCap),
		one("Blend", signature{pointers: "dst x y", integers: "runs", floats: "a b"}, blend),
		one("RopeSplit", signature{pointers: "x y cos sin", integers: "runs"}, ropeSplit),
		one("RopePaired", signature{pointers: "x cos sin", integers: "runs"}, ropePaired),
		one("Convolve", signature{pointers: "dst x0 x1 x2 x3 taps", integers: "runs"}, convolve),
		one("Recall", signature{pointers: "recalled strip key", integers: "runs"}, recall),
		one("Delta", signature{pointers: "to from value recalled key query next", integers: "runs", floats: "decay strength"}, delta),
		one("Read", signature{pointers: "x", integers: "runs apart", result: true}, read),
		quantizeKernel("Quantize0", 0, false, false),
		quantizeKernel("Quantize1", 1, false, false),
		quantizeKernel("Quantize2", 2, false, false),
		quantizeKernel("QuantizeSigned", 0, true, false),
		quantizeKernel("QuantizeRotated", 0, true, true),
		columnKernel(),
	}
}

// elementwise calls body with the offset of each vector of each run.
func (k kit) elementwise(pointers []*value, body func(offset int)) {
	k.runs(packing.Run, pointers, func() {
		for offset := 0; offset < 4*packing.Run; offset += k.bytes() {
			body(offset)
		}
	})
}

func largest(k kit) {
	x, top := k.arg("x"), k.hold(number(float32(math.Inf(-1))))
	k.runs(packing.Run, []*value{x}, func() { k.update(maximum, top, k.fold(maximum, k.loadAll(x, packing.Run))) })
	k.result(k.across(maximum, top))
}

// exp2Terms approximates 2^f for f in ±0.5 to a relative error of 1e-7, highest power first.
// They are a minimax fit with the last held at 1, so that 2^0 is exact.
var exp2Terms = []float32{0.0013264736, 0.00967151585, 0.0555073375, 0.24022242, 0.693146978, 1}

// exp2 returns 2^t for t up to 127, and 0 below −126.5. It takes all the vectors
// through each stage together, since each stage has to wait for the one before.
func (k kit) exp2(ts []*value) []*value {
	const exponentBias = 127
	stage := func(f func(i int) *value) []*value { return each(len(ts), f) }
	bias := number(roundingBias + exponentBias)
	ts = stage(func(i int) *value { return k.do(maximum, number(-exponentBias), ts[i]) })
	biased := stage(func(i int) *value { return k.do(add, ts[i], bias) })
	fractions := stage(func(i int) *value { return k.do(sub, ts[i], k.do(sub, biased[i], bias)) })
	p := stage(func(int) *value { return k.hold(number(exp2Terms[0])) })
	for _, term := range exp2Terms[1:] {
		p = stage(func(i int) *value { return k.mulAdd(p[i], fractions[i], number(term)) })
	}
	return stage(func(i int) *value { return k.do(mul, p[i], k.shift(left, biased[i], 23)) })
}

// exponentials works through runs of packing.ExpRun floats, four vectors at a time. For
// each vector's offset, power gives the power of 2 and use takes the result.
func (k kit) exponentials(pointers []*value, power func(offset int) *value, use func(offset int, e *value)) {
	k.runs(packing.ExpRun, pointers, func() {
		for first := 0; first < 4*packing.ExpRun; first += 4 * k.bytes() {
			for i, e := range k.exp2(each(4, func(i int) *value { return power(first + i*k.bytes()) })) {
				use(first+i*k.bytes(), e)
			}
		}
	})
}

// exp sets dst to 2^((x − top) × scale) and returns the sum. If weighted, dst is then multiplied by "by".
func exp(weighted bool) func(kit) {
	return func(k kit) {
		pointers := []*value{k.arg("dst"), k.arg("x")}
		if weighted {
			pointers = append(pointers, k.arg("by"))
		}
		top, scale, total := k.splatArg("top"), k.splatArg("scale"), k.hold(number(0))
		k.exponentials(pointers, func(offset int) *value {
			return k.do(mul, k.do(sub, load(pointers[1].at(offset)), top), scale)
		}, func(offset int, e *value) {
			k.update(add, total, e)
			if weighted {
				e = k.do(mul, e, load(pointers[2].at(offset)))
			}
			k.store(pointers[0].at(offset), e)
		})
		k.result(k.across(add, total))
	}
}

// norm is RMS normalization. share is 1 over the length.
func norm(k kit) {
	x := k.arg("x")
	squares := k.zeros()
	k.elementwise([]*value{x}, func(offset int) {
		if offset == 0 {
			k.prefetch(x.at(2 * k.lookAhead())) // other threads wrote much of it
		}
		v := k.hold(load(x.at(offset)))
		k.addMul(squares[offset/k.bytes()], v, v)
	})
	mean := k.mulAdd(k.across(add, k.fold(add, squares)), k.splatArg("share"), k.splatArg("epsilon"))
	factor := k.do(div, number(1), k.unary(sqrt, mean))
	dst, x, weight := k.arg("dst"), k.arg("x"), k.arg("weight")
	k.elementwise([]*value{dst, x, weight}, func(offset int) {
		k.store(dst.at(offset), k.do(mul, k.do(mul, factor, load(x.at(offset))), load(weight.at(offset))))
	})
}

// gate sets dst to SiLU(gate) × up.
func gate(k kit) {
	dst, gate, up := k.arg("dst"), k.arg("gate"), k.arg("up")
	k.exponentials([]*value{dst, gate, up}, func(offset int) *value {
		return k.do(minimum, number(100), k.do(mul, number(-math.Log2E), load(gate.at(offset))))
	}, func(offset int, e *value) {
		k.store(dst.at(offset), k.do(div, k.do(mul, load(gate.at(offset)), load(up.at(offset))), k.do(add, e, number(1))))
	})
}

// blend sets dst to x × a + y × b.
func blend(k kit) {
	dst, x, y, a, b := k.arg("dst"), k.arg("x"), k.arg("y"), k.splatArg("a"), k.splatArg("b")
	k.elementwise([]*value{dst, x, y}, func(offset int) {
		total := k.do(mul, a, load(x.at(offset)))
		k.addMul(total, b, load(y.at(offset)))
		k.store(dst.at(offset), total)
	})
}

// ropeSplit rotates the pairs (x[i], y[i]). A run is half as long, since each has two floats.
func ropeSplit(k kit) {
	x, y, cos, sin := k.arg("x"), k.arg("y"), k.arg("cos"), k.arg("sin")
	k.runs(packing.Run/2, []*value{x, y, cos, sin}, func() {
		for offset := 0; offset < 2*packing.Run; offset += k.bytes() {
			get := func(p *value) *value { return k.hold(load(p.at(offset))) }
			a, b, c, s := get(x), get(y), get(cos), get(sin)
			k.store(x.at(offset), k.do(sub, k.do(mul, a, c), k.do(mul, b, s)))
			k.store(y.at(offset), k.do(add, k.do(mul, b, c), k.do(mul, a, s)))
		}
	})
}

// ropePaired rotates neighbours. cos and sin hold each pair's value twice, the first sine negated.
func ropePaired(k kit) {
	x, cos, sin := k.arg("x"), k.arg("cos"), k.arg("sin")
	k.runs(packing.Run, []*value{x, cos, sin}, func() {
		xs, c, s := k.loadAll(x, packing.Run), k.loadAll(cos, packing.Run), k.loadAll(sin, packing.Run)
		xs = each(len(xs), func(i int) *value { return k.hold(xs[i]) })
		for i, v := range xs {
			partner := xs[i^1]
			if k.lanes() > 1 {
				partner = k.swap(v, 1)
			}
			k.store(x.at(i*k.bytes()), k.do(add, k.do(mul, v, c[i]), k.do(mul, partner, s[i])))
		}
	})
}

// read is the bandwidth probe. It ORs together "runs" pairs of cache lines from each of its streams.
func read(k kit) {
	const floats = 2 * cacheLine / 4
	x, seen := k.open(k.arg("x")), k.hold(number(0))
	k.runs(floats, x, func() {
		for _, strip := range x {
			k.prefetch(strip.at(k.lookAhead()))
			k.prefetch(strip.at(k.lookAhead() + cacheLine))
			k.update(or, seen, k.fold(or, k.loadAll(strip, floats)))
		}
	})
	k.result(k.across(or, seen))
}
