package main

import (
	"fmt"

	"github.com/pipit/pipit/quant/packing"
)

// Every kernel here gives an output the same roundings in the same order: for each group of
// columns, out += (exact integer dot × weight scale) × activation scale, then the offset's term.
// That is why a token's result does not depend on the tokens beside it.
//
// Strides are in bytes. keep is all ones to add to what out holds, or 0 to replace it.

// streamKernel multiplies "panels" packed panels by a few tokens, unpacking in registers.
func streamKernel(f packing.Format, tokens int) kernel {
	s := signature{pointers: "w x out", integers: "blocks panels apart wStride xStride outStride", masks: "keep"}
	return kernel{fmt.Sprintf("Stream%sx%d", f.Name, tokens), s, variants(f, tokens, func(t *tile) {
		first, out := t.arg("w"), t.arg("out")
		scratch := t.reserve(t.expandedBytes())
		t.repeat(t.arg("panels"), func() {
			w := t.openPanel(t.clone(first))
			t.run(t.arg("x"), out, func() { t.block(w, scratch, t.multiply) })
			t.advanceBy(first, t.arg("wStride"))
			t.advance(out, t.wordBytes())
		})
	})}
}

// tileKernel multiplies one unpacked panel, of "blocks" steps, by "tiles" tiles of tokens.
// Meanwhile it prefetches the packed panel at "ahead", which moves on by "pace" bytes a step.
func tileKernel(f packing.Format) kernel {
	s := signature{pointers: "w x out ahead", integers: "blocks tiles apart pace xStride outStride", masks: "keep"}
	return kernel{"Tile" + f.Name, s, variants(f, packing.Tile, func(t *tile) {
		x, out, ahead, pace := t.arg("x"), t.arg("out"), t.open(t.arg("ahead")), t.arg("pace")
		t.reserve(0)
		t.repeat(t.arg("tiles"), func() {
			w := t.arg("w")
			t.run(t.clone(x), out, func() {
				t.multiply(t.unpacked(w.at(0)))
				t.advance(w, t.unpackedBytes())
				for _, strip := range ahead {
					t.prefetch(strip.at(0))
					t.advanceBy(strip, pace)
				}
			})
			xStride, outStride := t.arg("xStride"), t.arg("outStride")
			for range t.tokens {
				t.advanceBy(x, xStride)
				t.advanceBy(out, outStride)
			}
		})
	})}
}

// tile is the work of one panel and a few tokens.
type tile struct {
	panel
	tokens   int
	together int  // vectors of rows that share each activation operand
	spill    bool // the float totals live in memory

	spilled address
	x       []*value   // each token's next record
	totals  [][]*value // by token and vector
}

// variants lists the ways to lay a tile over the registers, the hungriest first.
func variants(f packing.Format, tokens int, describe func(*tile)) (all []func(kit)) {
	for _, together := range []int{packing.Vectors, 1} {
		for _, spill := range []bool{false, true} {
			all = append(all, func(k kit) {
				describe(&tile{panel: panel{k, f}, tokens: tokens, together: together, spill: spill})
			})
		}
	}
	return all
}

// reserve sets stack memory aside for spilled totals, and returns extra bytes more.
func (t *tile) reserve(extra int) address {
	own := 0
	if t.spill {
		own = t.tokens * t.wordBytes()
	}
	if own+extra > 0 {
		t.spilled = t.scratch(own + extra).at(0)
	}
	return t.spilled.plus(own)
}

// run starts the totals from out, repeats block "blocks" times, and stores them. x is used up.
func (t *tile) run(x, out *value, block func()) {
	t.x = []*value{x}
	for len(t.x) < t.tokens {
		next := t.arg("xStride")
		t.x = append(t.x, t.offset(t.x[len(t.x)-1], next))
	}
	keep := t.splatArg("keep")
	t.totals = each(t.tokens, func(int) []*value { return make([]*value, packing.Vectors) })
	t.outputs(out, func(token, v int, a address) { t.setTotal(token, v, t.do(and, keep, load(a))) })
	t.repeat(t.arg("blocks"), block)
	t.outputs(out, func(token, v int, a address) { t.store(a, t.totals[token][v]) })
}

func (t *tile) outputs(out *value, use func(token, v int, a address)) {
	for token := range t.tokens {
		if token > 0 {
			out = t.offset(out, t.arg("outStride"))
		}
		for v := range packing.Vectors {
			use(token, v, t.word(out.at(0), 0, v))
		}
	}
}

func (t *tile) setTotal(token, v int, x *value) {
	if t.spill {
		home := t.word(t.spilled, token, v)
		t.store(home, x)
		x = load(home)
	}
	t.totals[token][v] = x
}

func (t *tile) input() packing.Record { return t.Record(t.record(t.Signed())) }

// multiply adds one step to the totals.
func (t *tile) multiply(s step) {
	size := t.input().Bytes()
	if t.Float() {
		size = 4 * packing.FloatBlock
		t.products(s, 0, 0, packing.FloatBlock, func(token, v int, w, a *value) { t.addMul(t.totals[token][v], w, a) })
	} else {
		for g := range t.Groups() {
			for v := 0; v < packing.Vectors; v += t.together {
				t.group(s, g, v)
			}
		}
	}
	for _, x := range t.x {
		t.advance(x, size)
	}
}

// products pairs count words of weights, from word "from" and vector "first", with each token's activations.
func (t *tile) products(s step, first, from, count int, use func(token, v int, w, a *value)) {
	var activations [][4]*value
	for word := from; word < from+count; word++ {
		if word%4 == 0 {
			activations = each(t.tokens, func(token int) [4]*value { return t.words(t.x[token].at(4 * word)) })
		}
		weights := each(t.together, func(v int) *value { return t.inRegister(s.codes(word, first+v)) })
		for token := range t.tokens {
			for v, w := range weights {
				use(token, first+v, w, activations[token][word%4])
			}
		}
	}
}

func (t *tile) inRegister(x *value) *value {
	if x.memory != nil {
		return t.hold(x)
	}
	return x
}

// group adds one group of columns to the totals of the vectors from "first".
func (t *tile) group(s step, g, first int) {
	o := operands{zero: t.Code.Zero, positive: t.Bare, bounded: t.Narrow, record: t.input(), words: t.codeWords() / t.Groups()}
	o.low, o.high = t.Range()
	sums := each(t.tokens, func(token int) []sum {
		var seed *value
		if o.zero != 0 || o.record.Split {
			seed = t.loadSeed(t.x[token].at(o.record.Seed(g)))
		}
		return each(t.together, func(int) sum { return t.newSum(o, seed) })
	})
	t.products(s, first, g*o.words, o.words, func(token, v int, w, a *value) { sums[token][v-first].add(w, a) })

	count := len(t.Halves())
	factors := each(t.together, func(v int) []*value {
		return each(count, func(i int) *value { return t.inRegister(s.factor(g*count+i, first+v)) })
	})
	for token := range t.tokens {
		floats := t.words(t.x[token].at(o.record.Scale()))
		for v, sum := range sums[token] {
			t.accumulate(token, first+v, sum.float(), factors[v], floats[0], floats[1+g])
		}
	}
}

func (t *tile) accumulate(token, v int, dot *value, factors []*value, scale, activationSum *value) {
	if len(factors) > 0 {
		dot = t.do(mul, dot, factors[0])
	}
	total := t.totals[token][v]
	if t.spill {
		total = t.mulAdd(dot, scale, total)
	} else {
		t.addMul(total, dot, scale)
	}
	if len(factors) > 1 {
		t.addMul(total, factors[1], activationSum)
	}
	t.setTotal(token, v, total)
}
