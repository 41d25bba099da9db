package main

import (
	"fmt"
	"math"
	"strings"

	"github.com/pipit/pipit/quant/packing"
)

// portable writes Go source: a machine whose vectors have one lane. Pointers are kept as
// offsets from an argument, because Go forbids one that has run past its memory.
type portable struct {
	signature signature
	source    strings.Builder
	names     int
}

// translate gives the kernel's Go source, from the end of its name.
func translate(k kernel) string {
	m := &portable{signature: k.signature}
	k.variants[0](kit{m})
	return fmt.Sprintf("%v {\n%s}\n", k.signature, &m.source)
}

func (*portable) lanes() int                 { return 1 }
func (*portable) record(bool) packing.Record { return packing.Record{Step: packing.Step, SeedBytes: 4} }
func (*portable) streams() int               { return 1 }
func (*portable) lookAhead() int             { return 0 }
func (*portable) foldsLoads() bool           { return false }

func (m *portable) line(format string, args ...any) { fmt.Fprintf(&m.source, format+"\n", args...) }

func (v *value) name() string { return fmt.Sprint("v", v.register) }

// set assigns an expression, of type float32 or else uint32, to a variable, which it declares if it is new.
func (m *portable) set(v *value, float bool, format string, args ...any) *value {
	expression := fmt.Sprintf(format, args...)
	if v.register != 0 {
		m.line("%s = %s", v.name(), convert(expression, float, v.float))
		return v
	}
	m.names++
	v.register, v.float = m.names, float
	m.line("%s := %s", v.name(), expression)
	return v
}

func convert(expression string, isFloat, toFloat bool) string {
	switch {
	case isFloat == toFloat:
		return expression
	case toFloat:
		return "math.Float32frombits(" + expression + ")"
	}
	return "math.Float32bits(" + expression + ")"
}

func place(kind string, a address) string {
	return fmt.Sprintf("*(*%s)(unsafe.Add(%s, %s+%d))", kind, a.base.root, a.base.name(), a.offset)
}

func goType(float bool) string {
	if float {
		return "float32"
	}
	return "uint32"
}

// as gives an expression for x as a float32, or else as a uint32.
func as(float bool, x *value) string {
	switch {
	case x.memory != nil:
		return place(goType(float), *x.memory)
	case x.word != nil:
		return place(goType(float), *x.word)
	case x.constant == nil:
		return convert(x.name(), x.float, float)
	}
	if f := math.Float32frombits(x.constant[0]); float && !math.IsInf(float64(f), 0) {
		return fmt.Sprintf("float32(%v)", f)
	}
	return convert(fmt.Sprintf("uint32(%#x)", x.constant[0]), false, float)
}

func (m *portable) arg(name string) *value {
	if m.signature.isPointer(name) {
		return m.set(&value{root: name}, false, "0")
	}
	return m.set(&value{}, false, "%s", name)
}

func (m *portable) splatArg(name string) *value {
	return m.set(&value{}, m.signature.isFloat(name), "%s", name)
}

func (m *portable) scratch(bytes int) *value {
	m.line("var stack [%d]uint32", bytes/4)
	return m.set(&value{root: "unsafe.Pointer(&stack)"}, false, "0")
}

func (m *portable) integer(n int) *value    { return m.set(&value{}, false, "%d", n) }
func (m *portable) clone(x *value) *value   { return m.set(&value{root: x.root}, false, "%s", x.name()) }
func (m *portable) advance(x *value, n int) { m.line("%s += %d", x.name(), n) }
func (m *portable) advanceBy(x, n *value)   { m.line("%s += %s", x.name(), n.name()) }
func (m *portable) prefetch(address)        {}
func (m *portable) result(x *value)         { m.line("return %s", as(true, x)) }

func (m *portable) repeat(count *value, body func()) {
	m.line("for range %s {", count.name())
	body()
	m.line("}")
}

// hold cannot know what a word in memory is. It guesses a float, and the compiler drops conversions that cancel.
func (m *portable) hold(x *value) *value {
	float := x.float || x.register == 0
	return m.set(&value{}, float, "%s", as(float, x))
}

func (*portable) words(a address) [4]*value { return lazyWords(a) }

func (m *portable) loadHalves(a address) *value {
	return m.set(&value{}, true, "quant.FromHalf(%s)", place("uint16", a))
}

func (m *portable) loadBFloats(a address) *value {
	return m.set(&value{}, false, "uint32(%s) << 16", place("uint16", a))
}

func (m *portable) store(a address, x *value) {
	m.line("%s = %s", place(goType(x.float), a), as(x.float, x))
}

func (*portable) transpose(rows []address) [4]*value { return lazyWords(rows[0]) }

func (m *portable) storeHalves(a address, x *value) {
	m.line("%s = uint16(%s)", place("uint16", a), as(false, x))
}

func (m *portable) storeFirst(a address, x *value) { m.store(a, x) }

func (m *portable) storeLevels(a address, _ packing.Record, xs []*value) {
	for i, x := range xs {
		m.line("%s = uint8(%s)", place("uint8", a.plus(i)), as(false, x))
	}
}

// goForms gives each operation's expression. The conversions keep the compiler from fusing
// a multiply with an add, which it might do in one kernel and not in another.
var goForms = map[op]struct {
	format        string
	takes, yields bool // floats
}{
	add: {"%s + %s", true, true}, sub: {"%s - %s", true, true},
	mul: {"float32(%s * %s)", true, true}, div: {"%s / %s", true, true},
	maximum: {"max(%s, %s)", true, true}, minimum: {"min(%s, %s)", true, true},
	addInt: {format: "%s + %s"}, maxInt: {format: "max(%s, %s)"}, and: {format: "%s & %s"}, or: {format: "%s | %s"},
	sqrt:    {"float32(math.Sqrt(float64(%s)))", true, true},
	toInt:   {fmt.Sprintf("math.Float32bits(%%s+%d) - %#x", roundingBias, math.Float32bits(roundingBias)), true, false},
	toFloat: {"float32(int32(%s))", false, true},
	left:    {format: "%s << %d"}, right: {format: "%s >> %d"}, rightSigned: {format: "uint32(int32(%s) >> %d)"},
}

func (m *portable) binary(o op, dst, a, b *value) {
	form := goForms[o]
	m.set(dst, form.yields, form.format, as(form.takes, a), as(form.takes, b))
}

func (m *portable) unary(o op, x *value) *value {
	form := goForms[o]
	return m.set(&value{}, form.yields, form.format, as(form.takes, x))
}

func (m *portable) shift(o op, x *value, n int) *value {
	return m.set(&value{}, false, goForms[o].format, as(false, x), n)
}

func (m *portable) addMul(acc, a, b *value) {
	m.set(acc, true, "%s + float32(%s*%s)", as(true, acc), as(true, a), as(true, b))
}

func (m *portable) mulAdd(a, b, c *value) *value {
	return m.set(&value{}, true, "float32(%s*%s) + %s", as(true, a), as(true, b), as(true, c))
}

func (*portable) swap(*value, int) *value { panic("one lane has nothing to swap with") }

func (m *portable) lookup(table *[16]int8, x *value) *value {
	text := fmt.Sprintf("%+q", each(16, func(i int) byte { return byte(table[i]) }))
	return m.set(&value{}, false, "%s", strings.Join(each(4, func(i int) string {
		return fmt.Sprintf("uint32(%s[%s>>%d&15])<<%[3]d", text, as(false, x), 8*i)
	}), " | "))
}

func (m *portable) byteField(x *value, from, count, to int) *value {
	return kit{m}.maskedByteField(x, from, count, to)
}

func (m *portable) storeSeed(a address, parts *value) { m.store(a, parts) }
func (*portable) loadSeed(a address) *value           { return load(a) }

type goSum struct {
	*portable
	total *value
}

func (m *portable) newSum(_ operands, seed *value) sum {
	if seed == nil {
		seed = bits(0)
	}
	return goSum{m, m.set(&value{}, false, "int32(%s)", as(false, seed))}
}

// add reads each activation from memory as a byte, which is one sign-extending load.
func (s goSum) add(w, a *value) {
	weights := w.derive(func() *value { return s.set(&value{}, false, "%s", as(false, w)) })
	s.line("%s += %s", s.total.name(), strings.Join(each(4, func(i int) string {
		return fmt.Sprintf("int32(int8(%s>>%d))*int32(%s)", weights.name(), 8*i, place("int8", a.word.plus(i)))
	}), " + "))
}

func (s goSum) float() *value { return s.set(&value{}, true, "float32(%s)", s.total.name()) }
