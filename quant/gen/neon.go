package main

import (
	"fmt"
	"slices"

	"github.com/pipit/pipit/quant/packing"
)

// neon writes ARMv8 assembly, with or without the dot product extension.
type neon struct {
	*assembly
	sdot bool
	base *value // of the constant pool
}

func newNEON(a *assembly, sdot bool) neon {
	m := neon{a, sdot, &value{scalar: true}}
	m.goSyntax(m.base, nil, func() string { return fmt.Sprintf("MOVD $constants<>(SB), R%d", m.base.register) })
	return m
}

func (neon) lanes() int                 { return 4 }
func (neon) record(bool) packing.Record { return packing.Record{Step: packing.Step, SeedBytes: 16} }
func (neon) foldsLoads() bool           { return false }

// A board's memory gets slower with more streams. The distance is about its bandwidth times its latency.
func (neon) streams() int   { return 1 }
func (neon) lookAhead() int { return 1536 }

func (m neon) finish() bool {
	const scalars = 18 // R18 belongs to the platform
	if !m.allocate(scalars, 32) {
		return false
	}
	m.schedule()
	return true
}

// goSyntax emits an instruction that only Go's assembler can resolve.
func (m neon) goSyntax(def *value, uses []*value, text func() string) *value {
	return m.emit(barrier, def, uses, text)
}

func (m neon) register(x *value) *value {
	if x.word != nil {
		return x.derive(func() *value {
			return m.make(armLoadSplat, m.put(armAddImmediate(x.word.offset), &value{scalar: true}, x.word.base))
		})
	}
	if x = m.operand(x); x.memory != nil || x.constant != nil {
		return m.hold(x)
	}
	return x
}

// make emits an instruction that writes a new vector register.
func (m neon) make(e encoding, sources ...*value) *value { return m.put(e, &value{}, sources...) }

// put emits an instruction that writes dst.
func (m neon) put(e encoding, dst *value, sources ...*value) *value {
	uses := each(len(sources), func(i int) *value { return m.register(sources[i]) })
	return m.encode(e, dst, uses, slices.Concat([]*value{dst}, uses))
}

// merge emits an instruction that reads dst as well as writing it.
func (m neon) merge(e encoding, dst *value, sources ...*value) *value {
	all := append([]*value{dst}, each(len(sources), func(i int) *value { return m.register(sources[i]) })...)
	return m.encode(e, dst, all, all)
}

func (m neon) arg(name string) *value {
	x := &value{scalar: true}
	return m.goSyntax(x, nil, func() string { return fmt.Sprintf("MOVD %s, R%d", m.signature.slot(name), x.register) })
}

func (m neon) splatArg(name string) *value {
	x := &value{}
	m.goSyntax(x, nil, func() string { return fmt.Sprintf("FMOVS %s, F%d", m.signature.slot(name), x.register) })
	return m.make(armSplat, x)
}

func (m neon) result(x *value) {
	m.goSyntax(nil, []*value{x}, func() string { return fmt.Sprintf("FMOVS F%d, %s", x.register, m.signature.slot("ret")) })
}

func (m neon) scratch(bytes int) *value {
	m.frame = bytes + 16
	p := &value{scalar: true}
	return m.goSyntax(p, nil, func() string { return fmt.Sprintf("ADD $16, RSP, R%d", p.register) })
}

func (m neon) integer(n int) *value    { return m.put(armInteger(n), &value{scalar: true}) }
func (m neon) clone(x *value) *value   { return m.put(armAddImmediate(0), &value{scalar: true}, x) }
func (m neon) advance(x *value, n int) { m.put(armAddImmediate(n), x, x) }
func (m neon) advanceBy(x, n *value)   { m.put(armAddRegister, x, x, n) }

func (m neon) repeat(count *value, body func()) {
	m.loop("BNE", func() {
		body()
		m.put(armCountDown, count, count)
	})
}

func (m neon) prefetch(a address) {
	m.encode(armPrefetch(a.offset), nil, []*value{a.base}, []*value{{}, a.base})
}

func (m neon) load(bytes int, a address) *value {
	return m.make(armAccess(true, bytes, a.offset), a.base)
}

func (m neon) save(bytes int, a address, x *value) {
	uses := []*value{m.register(x), a.base}
	m.encode(armAccess(false, bytes, a.offset), nil, uses, uses)
}

func (m neon) hold(x *value) *value {
	switch {
	case x.memory != nil:
		return m.load(16, *x.memory)
	case x.constant != nil:
		return m.load(16, m.base.at(m.pool.offset(x.constant)))
	}
	return m.make(armVector[or], x, x)
}

func (neon) words(a address) [4]*value {
	words, all := lazyWords(a), load(a)
	for i, word := range words {
		word.parent, word.lane = all, i
	}
	return words
}

// byLane adds a × b to acc, where b is one of words. All four share one register.
func (m neon) byLane(e encoding, acc, a, b *value) {
	m.merge(armByLane(e, b.lane), acc, a, b.parent.derive(func() *value { return m.hold(b.parent) }))
}

func (m neon) loadHalves(a address) *value    { return m.make(armWidenHalves, m.load(8, a)) }
func (m neon) loadBFloats(a address) *value   { return m.make(armWidenBFloats, m.load(8, a)) }
func (m neon) store(a address, x *value)      { m.save(16, a, x) }
func (m neon) storeFirst(a address, x *value) { m.save(4, a, x) }

func (m neon) transpose(rows []address) [4]*value {
	return transposed(each(4, func(i int) *value { return m.make(armLoadUnaligned(rows[i].offset), rows[i].base) }),
		func(size, half int, a, b *value) *value { return m.make(armZip[size][half], a, b) })
}

func (m neon) storeHalves(a address, x *value) { m.save(8, a, m.make(armEvenShorts, x, x)) }

func (m neon) storeLevels(a address, _ packing.Record, xs []*value) {
	for i, x := range slices.Collect(slices.Chunk(xs, 4)) {
		m.store(a.plus(16*i), m.make(armEvenBytes, m.make(armEvenShorts, x[0], x[1]), m.make(armEvenShorts, x[2], x[3])))
	}
}

func (m neon) binary(o op, dst, a, b *value) { m.put(armVector[o], dst, a, b) }
func (m neon) unary(o op, x *value) *value   { return m.make(armVector[o], x) }

func (m neon) shift(o op, x *value, n int) *value { return m.make(armShift(o, 32, n), x) }

func (m neon) addMul(acc, a, b *value) {
	if b.parent != nil {
		m.byLane(armFMLALane, acc, a, b)
	} else {
		m.merge(armFMLA, acc, a, b)
	}
}

func (m neon) mulAdd(a, b, c *value) *value {
	c = m.hold(c)
	m.addMul(c, a, b)
	return c
}

func (m neon) swap(x *value, by int) *value {
	if by == 2 {
		return m.make(armSwapHalves, x, x)
	}
	return m.make(armSwapPairs, x)
}

func (m neon) lookup(table *[16]int8, x *value) *value {
	return m.make(armTable, tableConstant(table), x)
}

// byteField skips the mask when the shift itself clears the other bits.
func (m neon) byteField(x *value, from, count, to int) *value {
	if to > from {
		x = m.make(armShift(left, 8, to-from), x)
	} else if to < from {
		x = m.make(armShift(right, 8, from-to), x)
	}
	if from+count == 8 && to == 0 {
		return x
	}
	return m.make(armVector[and], x, everyByte((1<<count-1)<<to))
}

// storeSeed adds the bits of roundingBias. A sum that starts from them is already
// a float, and a subtraction is cheaper than clearing a register and converting it.
func (m neon) storeSeed(a address, parts *value) {
	m.store(a, m.make(armVector[addInt], kit{m}.across(addInt, parts), number(roundingBias)))
}

func (neon) loadSeed(a address) *value { return load(a) }

func (m neon) newSum(o operands, seed *value) sum {
	if seed == nil {
		seed = number(roundingBias)
	}
	if m.sdot {
		return sdotSum{m, m.hold(seed)}
	}
	return &longSum{neon: m, operands: o, seed: seed}
}

func (m neon) unbias(total *value) *value { return m.make(armVector[sub], total, number(roundingBias)) }

type sdotSum struct {
	neon
	total *value
}

func (s sdotSum) add(w, a *value) { s.byLane(armSDOTLane, s.total, w, a) }
func (s sdotSum) float() *value   { return s.unbias(s.total) }

// longSum does without SDOT. Each product gets an int16 lane, so there is one register
// for each half of the weights, and those are widened before they can overflow.
type longSum struct {
	neon
	operands
	seed         *value
	narrow, wide [2]*value
	pending      int // words in narrow
}

func (s *longSum) capacity() int {
	if s.bounded {
		return 2 * s.operands.words
	}
	return fitInInt16(s.peak(0))
}

// roomy reports whether neighbouring lanes can still be added as int16 at the end.
func (s *longSum) roomy() bool { return s.capacity() >= 2*s.operands.words }

func (s *longSum) add(w, a *value) {
	for half := range s.narrow {
		if s.pending == 0 {
			s.narrow[half] = s.make(armMultiplyLong[half], w, a)
		} else {
			s.merge(armMultiplyAddLong[half], s.narrow[half], w, a)
		}
	}
	if s.pending++; s.pending == s.capacity() && s.pending < s.operands.words {
		s.widen()
	}
}

func (s *longSum) widen() {
	for half, x := range s.narrow {
		if s.wide[half] == nil {
			s.wide[half] = s.make(armAddPairsLong, x)
		} else {
			s.merge(armAccumulatePairsLong, s.wide[half], x)
		}
	}
	s.pending = 0
}

func (s *longSum) float() *value {
	if s.roomy() {
		return s.unbias(s.merge(armAccumulatePairsLong, s.hold(s.seed), s.make(armAddShortPairs, s.narrow[0], s.narrow[1])))
	}
	if s.pending > 0 {
		s.widen()
	}
	return s.unbias(s.make(armVector[addInt], s.make(armAddWordPairs, s.wide[0], s.wide[1]), s.seed))
}
