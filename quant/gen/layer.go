package main

import (
	"math"

	"github.com/pipit/pipit/quant/packing"
)

// average returns, in every lane, share times a sum over "x". term adds a vector's part to a total.
func (k kit) average(term func(total, x *value)) *value {
	x := k.arg("x")
	totals := k.zeros()
	k.elementwise([]*value{x}, func(offset int) { term(totals[offset/k.bytes()], load(x.at(offset))) })
	return k.do(mul, k.across(add, k.fold(add, totals)), k.splatArg("share"))
}

// layerNorm takes the mean away before it squares, so that a large mean costs no precision. share is 1 over the length.
func layerNorm(k kit) {
	mean := k.average(func(total, x *value) { k.update(add, total, x) })
	variance := k.average(func(total, x *value) {
		gap := k.do(sub, mean, x)
		k.addMul(total, gap, gap)
	})
	factor := k.do(div, number(-1), k.unary(sqrt, k.do(add, variance, k.splatArg("epsilon"))))
	dst, x, weight, bias := k.arg("dst"), k.arg("x"), k.arg("weight"), k.arg("bias")
	k.elementwise([]*value{dst, x, weight, bias}, func(offset int) {
		normal := k.do(mul, k.do(sub, mean, load(x.at(offset))), factor)
		k.store(dst.at(offset), k.mulAdd(normal, load(weight.at(offset)), load(bias.at(offset))))
	})
}

// GELU is x × sigmoid(x × p(x²)). These are p's terms, highest power first. The first set is a minimax
// fit to the form with erf, good to 4e-6; the second is the form with tanh, exactly.
var (
	geluTerms     = []float64{2.22526424e-06, -6.09344114e-05, -0.000250952324, 0.0729398614, 1.59565515}
	geluTanhTerms = []float64{0.044715 * math.Sqrt(8/math.Pi), math.Sqrt(8 / math.Pi)}
)

func gelu(terms []float64) func(kit) {
	term := func(i int) *value { return number(float32(-math.Log2E * terms[i])) }
	return func(k kit) {
		dst, x := k.arg("dst"), k.arg("x")
		k.exponentials([]*value{dst, x}, func(offset int) *value {
			v := k.hold(load(x.at(offset)))
			square, p := k.do(mul, v, v), k.hold(term(0))
			for i := 1; i < len(terms); i++ {
				p = k.mulAdd(p, square, term(i))
			}
			return k.do(minimum, number(100), k.do(mul, p, v))
		}, func(offset int, e *value) {
			k.store(dst.at(offset), k.do(div, load(x.at(offset)), k.do(add, e, number(1))))
		})
	}
}

// byColumn combines each of "tokens" rows, which are "stride" bytes apart, with "with".
func byColumn(o op) func(kit) {
	return func(k kit) {
		row := k.arg("dst")
		k.repeat(k.arg("tokens"), func() {
			dst, with := k.clone(row), k.arg("with")
			k.elementwise([]*value{dst, with}, func(offset int) {
				k.store(dst.at(offset), k.do(o, load(dst.at(offset)), load(with.at(offset))))
			})
			k.advanceBy(row, k.arg("stride"))
		})
	}
}

// sigmoids works through runs of "x" in place. For each vector, use takes it and 2 to the power of slope times that of by.
func (k kit) sigmoids(by, slope *value, use func(x, e *value) *value) {
	x := k.arg("x")
	k.runs(packing.Run, []*value{x, by}, func() {
		in, xs := k.loadAll(by, packing.Run), k.loadAll(x, packing.Run)
		powers := k.exp2(each(len(in), func(i int) *value { return k.do(minimum, number(100), k.do(mul, slope, in[i])) }))
		k.storeAll(x.at(0), each(len(xs), func(i int) *value { return use(xs[i], powers[i]) }))
	})
}

// sigmoidGate multiplies x by the sigmoid of gate.
func sigmoidGate(k kit) {
	k.sigmoids(k.arg("gate"), number(-math.Log2E), func(x, e *value) *value { return k.do(div, x, k.do(add, e, number(1))) })
}

// softCap sets x to limit × tanh(x / limit). slope is 2 / (limit × ln 2).
func softCap(k kit) {
	limit := k.splatArg("limit")
	k.sigmoids(k.arg("x"), k.splatArg("slope"), func(_, e *value) *value {
		return k.do(mul, limit, k.do(div, k.do(sub, e, number(1)), k.do(add, e, number(1))))
	})
}
