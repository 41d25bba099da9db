package main

import "github.com/pipit/pipit/quant/packing"

// The delta rule's kernels work on a strip of a head's state: a row of packing.Run floats for each
// dimension of the key. Strips do not depend on each other, and one fits in the L1 cache.
const (
	rowBytes = 4 * packing.Run
	// stripAhead is the size of a strip for keys of 128, which every published model has.
	stripAhead = 128 * rowBytes
)

// zeros gives accumulators for a run of floats.
func (k kit) zeros() []*value {
	return each(packing.Run/k.lanes(), func(int) *value { return k.hold(number(0)) })
}

func (k kit) storeAll(a address, xs []*value) {
	for i, x := range xs {
		k.store(a.plus(i*k.bytes()), x)
	}
}

// stateRows calls body with the offset of each row in the strips, and that row's element of each
// factor. A run is four rows.
func (k kit) stateRows(strips, factors []*value, body func(offset int, elements []*value)) {
	k.runs(4, factors, func() {
		words := each(len(factors), func(i int) [4]*value { return k.words(factors[i].at(0)) })
		for row := range 4 {
			body(row*rowBytes, each(len(factors), func(i int) *value { return words[i][row] }))
		}
		for _, strip := range strips {
			k.advance(strip, 4*rowBytes)
		}
	})
}

// recall sets "recalled" to the product of "key" with a strip.
func recall(k kit) {
	strip, sums := k.arg("strip"), k.zeros()
	k.stateRows([]*value{strip}, []*value{k.arg("key")}, func(offset int, key []*value) {
		k.prefetch(strip.at(offset + k.lookAhead()))
		for i, sum := range sums {
			k.addMul(sum, load(strip.at(offset+i*k.bytes())), key[0])
		}
	})
	k.storeAll(k.arg("recalled").at(0), sums)
}

// delta takes a token into a strip, given what its key recalls:
//
//	to = decay × from + key ⊗ strength × (value − decay × recalled)
//
// In the same pass it replaces "value" by the product of "query" with the result, and "recalled"
// by that of the key "next", with the very operations of recall.
func delta(k kit) {
	to, from, result, recalled := k.arg("to"), k.arg("from"), k.arg("value"), k.arg("recalled")
	decay, strength := k.splatArg("decay"), k.splatArg("strength")
	wanted, held := k.loadAll(result, packing.Run), k.loadAll(recalled, packing.Run)
	changes := each(len(held), func(i int) *value { return k.do(mul, strength, k.do(sub, wanted[i], k.do(mul, decay, held[i]))) })
	outputs, sums := k.zeros(), k.zeros()
	k.stateRows([]*value{to, from}, []*value{k.arg("key"), k.arg("query"), k.arg("next")}, func(offset int, by []*value) {
		k.prefetch(from.at(offset + stripAhead))
		row := each(len(changes), func(i int) *value { return k.do(mul, decay, load(from.at(offset+i*k.bytes()))) })
		for i, x := range row {
			k.addMul(x, changes[i], by[0])
			k.addMul(outputs[i], x, by[1])
			k.addMul(sums[i], x, by[2])
		}
		k.storeAll(to.at(offset), row)
	})
	k.storeAll(result.at(0), outputs)
	k.storeAll(recalled.at(0), sums)
}

// convolve sets dst to a weighted sum of four rows. "taps" has, for each run, a run of weights for each row.
func convolve(k kit) {
	dst, taps := k.arg("dst"), k.arg("taps")
	rows := []*value{k.arg("x0"), k.arg("x1"), k.arg("x2"), k.arg("x3")}
	k.runs(packing.Run, append(rows, dst), func() {
		sums := k.zeros()
		for tap, row := range rows {
			for i, x := range k.loadAll(row, packing.Run) {
				k.addMul(sums[i], x, load(taps.at(tap*rowBytes+i*k.bytes())))
			}
		}
		k.storeAll(dst.at(0), sums)
		k.advance(taps, len(rows)*rowBytes)
	})
}
