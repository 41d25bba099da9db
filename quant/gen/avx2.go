package main

import (
	"fmt"
	"math"
	"strings"

	"github.com/pipit/pipit/quant/packing"
)

// avx2 writes x86-64 assembly for AVX2 with FMA and F16C.
type avx2 struct{ *assembly }

var x86Scalars = strings.Fields("AX BX CX DX SI DI R8 R9 R10 R11 R12 R13 R14 R15")

var x86Names = map[op]string{
	add: "VADDPS", sub: "VSUBPS", mul: "VMULPS", div: "VDIVPS", maximum: "VMAXPS", minimum: "VMINPS",
	addInt: "VPADDD", maxInt: "VPMAXSD", and: "VPAND", or: "VPOR", sqrt: "VSQRTPS", toInt: "VCVTPS2DQ", toFloat: "VCVTDQ2PS",
	left: "VPSLLD", right: "VPSRLD", rightSigned: "VPSRAD",
}

func (avx2) lanes() int       { return 8 }
func (avx2) foldsLoads() bool { return true }

func (avx2) record(signed bool) packing.Record {
	return packing.Record{Step: packing.Step, SeedBytes: 4, Split: signed}
}

// An x86 core's prefetchers draw about a tenth more from memory on two streams than on one.
func (avx2) streams() int   { return 2 }
func (avx2) lookAhead() int { return 1024 }

func (m avx2) finish() bool {
	m.inst("VZEROUPPER", nil)
	return m.allocate(len(x86Scalars), 16)
}

// low stands for the lower 128 bits of a vector register.
type low struct{ *value }

// inst emits an instruction that writes def. The operands are in Go's order, and include def.
func (m avx2) inst(name string, def *value, operands ...any) *value {
	var uses []*value
	for _, o := range operands {
		if v := x86Register(o); v != nil {
			uses = append(uses, v)
		}
	}
	return m.emit(compute, def, uses, func() string {
		texts := each(len(operands), func(i int) string { return m.print(operands[i]) })
		return strings.TrimSpace(name + " " + strings.Join(texts, ", "))
	})
}

func x86Register(operand any) *value {
	switch o := operand.(type) {
	case address:
		return o.base
	case low:
		return o.value
	case *value:
		if o.memory != nil {
			return o.memory.base
		}
		if o.constant == nil {
			return o
		}
	}
	return nil
}

func (m avx2) print(operand any) string {
	switch o := operand.(type) {
	case int:
		return fmt.Sprint("$", o)
	case address:
		return fmt.Sprintf("%d(%s)", o.offset, m.print(o.base))
	case low:
		return fmt.Sprint("X", o.register)
	case *value:
		switch {
		case o.memory != nil:
			return m.print(*o.memory)
		case o.constant != nil:
			return fmt.Sprintf("constants<>+%d(SB)", m.pool.offset(o.constant))
		case o.scalar:
			return x86Scalars[o.register]
		}
		return fmt.Sprint("Y", o.register)
	}
	return fmt.Sprint(operand)
}

// make emits an instruction whose last operand is a new vector register.
func (m avx2) make(name string, operands ...any) *value {
	dst := &value{}
	return m.inst(name, dst, append(operands, dst)...)
}

func (m avx2) makeScalar(name string, source any) *value {
	dst := &value{scalar: true}
	return m.inst(name, dst, source, dst)
}

// source gives x as a register or a memory operand.
func (m avx2) source(x *value) *value {
	if x.word != nil {
		return x.derive(func() *value { return m.make("VBROADCASTSS", *x.word) })
	}
	return m.operand(x)
}

func (m avx2) register(x *value) *value {
	if x = m.source(x); x.memory != nil || x.constant != nil {
		return m.hold(x)
	}
	return x
}

// two emits name with a as its first source and b as its second, which may be in memory.
func (m avx2) two(name string, a, b *value) *value { return m.make(name, m.source(b), m.register(a)) }

func (m avx2) arg(name string) *value      { return m.makeScalar("MOVQ", m.signature.slot(name)) }
func (m avx2) splatArg(name string) *value { return m.make("VBROADCASTSS", m.signature.slot(name)) }
func (m avx2) integer(n int) *value        { return m.makeScalar("MOVQ", n) }
func (m avx2) clone(x *value) *value       { return m.makeScalar("MOVQ", x) }
func (m avx2) advance(x *value, n int)     { m.inst("ADDQ", x, n, x) }
func (m avx2) advanceBy(x, n *value)       { m.inst("ADDQ", x, n, x) }
func (m avx2) prefetch(a address)          { m.inst("PREFETCHT0", nil, a) }
func (m avx2) result(x *value)             { m.inst("VMOVSS", nil, low{x}, m.signature.slot("ret")) }

func (m avx2) scratch(bytes int) *value {
	m.frame = bytes + cacheLine
	p := m.makeScalar("LEAQ", fmt.Sprintf("%d(SP)", cacheLine-1))
	return m.inst("ANDQ", p, -cacheLine, p)
}

func (m avx2) repeat(count *value, body func()) {
	m.inst("PCALIGN", nil, 32)
	m.loop("JNZ", func() {
		body()
		m.inst("DECQ", count, count)
	})
}

func (m avx2) hold(x *value) *value           { return m.make("VMOVUPS", x) }
func (avx2) words(a address) [4]*value        { return lazyWords(a) }
func (m avx2) loadHalves(a address) *value    { return m.make("VCVTPH2PS", a) }
func (m avx2) loadBFloats(a address) *value   { return m.shift(left, m.make("VPMOVZXWD", a), 16) }
func (m avx2) store(a address, x *value)      { m.inst("VMOVUPS", nil, m.register(x), a) }
func (m avx2) storeFirst(a address, x *value) { m.inst("VMOVSS", nil, low{x}, a) }

func (m avx2) transpose(rows []address) [4]*value {
	both := each(4, func(i int) *value {
		x := &value{}
		m.inst("VMOVUPS", x, rows[i], low{x})
		return m.make("VINSERTI128", 1, rows[i+4], x)
	})
	return transposed(both, func(size, half int, a, b *value) *value {
		return m.two("VPUNPCK"+[]string{"L", "H"}[half]+[]string{"DQ", "QDQ"}[size], a, b)
	})
}

func (m avx2) storeHalves(a address, x *value) {
	x = m.two("VPAND", x, bits(math.MaxUint16))
	m.inst("VMOVUPS", nil, low{m.make("VPERMQ", 0b1000, m.two("VPACKUSDW", x, x))}, a)
}

func (m avx2) storeLevels(a address, r packing.Record, xs []*value) {
	bytes := m.two("VPACKSSWB", m.two("VPACKSSDW", xs[0], xs[1]), m.two("VPACKSSDW", xs[2], xs[3]))
	// Packing works within 128-bit halves, which leaves the words in this order.
	bytes = m.two("VPERMD", &value{constant: []uint32{0, 4, 1, 5, 2, 6, 3, 7}}, bytes)
	if r.Split {
		signs := m.two("VPCMPGTB", bits(0), bytes)
		bytes = m.make("VPABSB", bytes)
		m.store(a.plus(r.Signs()), signs)
		quarters := m.two("VPSADBW", m.two("VPAND", bytes, signs), bits(0))
		halves := m.two("VPADDD", quarters, m.swap(quarters, 2))
		m.storeFirst(a.plus(r.Seed(0)), m.two("VPADDD", halves, m.swap(halves, 4)))
	}
	m.store(a, bytes)
}

func (m avx2) binary(o op, dst, a, b *value) {
	if a.memory != nil && (o == and || o == or) {
		a, b = b, a
	}
	m.inst(x86Names[o], dst, m.source(b), m.register(a), dst)
}

func (m avx2) unary(o op, x *value) *value        { return m.make(x86Names[o], m.source(x)) }
func (m avx2) shift(o op, x *value, n int) *value { return m.make(x86Names[o], n, m.register(x)) }
func (m avx2) addMul(acc, a, b *value)            { m.inst("VFMADD231PS", acc, m.source(b), m.register(a), acc) }

func (m avx2) mulAdd(a, b, c *value) *value {
	return m.inst("VFMADD213PS", a, m.source(c), m.register(b), a)
}

func (m avx2) swap(x *value, by int) *value {
	if by == 4 {
		return m.make("VPERM2F128", 1, x, x)
	}
	return m.make("VPSHUFD", 0b11100100^by*0b01010101, x)
}

func (m avx2) lookup(table *[16]int8, x *value) *value {
	return m.two("VPSHUFB", tableConstant(table), x)
}

func (m avx2) byteField(x *value, from, count, to int) *value {
	return kit{m}.maskedByteField(x, from, count, to)
}

// storeSeed writes two int16s, as VPMADDUBSW leaves its sums: one for the first two
// activations of each word and one for the last two.
func (m avx2) storeSeed(a address, parts *value) {
	k := kit{m}
	parts = k.do(addInt, parts, m.swap(parts, 4))
	parts = k.do(addInt, parts, m.swap(parts, 1))
	m.storeFirst(a, m.make("VPBLENDW", 0b10, m.shift(left, m.swap(parts, 2), 16), parts))
}

func (avx2) loadSeed(a address) *value { return &value{word: &a} }

// avx2Sum adds pairs of products in int16 for as long as they fit, then widens them.
// The int16 additions may wrap on the way: only the seeded total has to fit.
type avx2Sum struct {
	avx2
	operands
	narrow, wide *value
	pending      int // words in narrow
}

func (m avx2) newSum(o operands, seed *value) sum {
	if o.record.Split {
		return &avx2Sum{avx2: m, operands: o, wide: seed}
	}
	s := &avx2Sum{avx2: m, operands: o, narrow: seed}
	if seed != nil && s.capacity() < o.words {
		panic("a seeded sum overflows int16")
	}
	return s
}

func (s *avx2Sum) capacity() int {
	if s.bounded {
		return s.operands.words
	}
	return fitInInt16(2 * s.peak(s.zero))
}

// pairs multiplies with VPMADDUBSW, whose first operand is unsigned. No case can saturate,
// since that operand never passes 127.
func (s *avx2Sum) pairs(w, a *value) *value {
	switch {
	case s.low >= 0:
		return s.two("VPMADDUBSW", w, a)
	case s.positive:
		return s.two("VPMADDUBSW", a, w)
	}
	// For a negative a, |a| × ^w = a × w − |a|, and the seed puts the |a| back.
	// VPSIGNB would need no seed, but it competes with the multiplies for their ports.
	if a.signs == nil {
		a.signs = &value{word: new(a.word.plus(s.operands.record.Signs()))}
	}
	return s.two("VPMADDUBSW", a, s.two("VPXOR", w, a.signs))
}

func (s *avx2Sum) add(w, a *value) {
	s.narrow = s.join("VPADDW", s.narrow, s.pairs(w, a))
	if s.pending++; s.pending == min(s.capacity(), s.operands.words) {
		s.wide = s.join("VPADDD", s.wide, s.two("VPMADDWD", s.narrow, bits(0x00010001)))
		s.narrow, s.pending = nil, 0
	}
}

func (s *avx2Sum) join(name string, total, x *value) *value {
	if total == nil {
		return x
	}
	return s.two(name, x, total)
}

func (s *avx2Sum) float() *value { return s.unary(toFloat, s.wide) }
