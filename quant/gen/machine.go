package main

import (
	"math"

	"github.com/pipit/pipit/quant/packing"
)

// machine supplies one tier's instructions. A vector is lanes() 32-bit lanes, read as floats,
// integers or bytes as each operation needs. Methods return a new value unless they say otherwise.
type machine interface {
	lanes() int
	// streams is the number of places in memory that a packed panel is read from at once, 1 or 2,
	// and lookAhead the bytes that each has on their way.
	streams() int
	lookAhead() int
	record(signed bool) packing.Record // for formats that are packing.Format.Signed, or are not
	// foldsLoads reports whether arithmetic takes operands from memory at no extra cost.
	foldsLoads() bool

	arg(name string) *value      // a pointer or an integer
	splatArg(name string) *value // a 32-bit argument in every lane
	integer(n int) *value
	scratch(bytes int) *value // aligned stack memory; at most one for each kernel
	clone(scalar *value) *value
	advance(scalar *value, n int)
	advanceBy(scalar, n *value)
	repeat(count *value, body func()) // count is at least 1, and is used up
	prefetch(a address)
	result(x *value) // returns the first lane

	hold(x *value) *value // a copy in a register, which may be changed
	// words gives the four words at a, each as if in every lane. One is good only as the last
	// factor of mul, addMul, mulAdd and sum.add, and only until the end of the loop's body.
	words(a address) [4]*value
	loadHalves(a address) *value  // float16s
	loadBFloats(a address) *value // bfloat16s
	// transpose reads four words at an address for each lane, which need not be aligned.
	transpose(rows []address) [4]*value
	store(a address, x *value)
	storeHalves(a address, x *value)                      // the low 16 bits of each lane
	storeFirst(a address, x *value)                       // the first lane only
	storeLevels(a address, r packing.Record, xs []*value) // 32 integers that fit in int8, as the record at a holds them

	binary(o op, dst, a, b *value) // dst is new, or is a
	unary(o op, x *value) *value
	shift(o op, x *value, bits int) *value
	addMul(acc, a, b *value)      // acc += a × b
	mulAdd(a, b, c *value) *value // a × b + c; a is used up
	swap(x *value, by int) *value // lane i takes lane i ^ by
	lookup(table *[16]int8, x *value) *value
	// byteField moves count bits in each byte from one position to another, and clears the rest.
	byteField(x *value, from, count, to int) *value

	// storeSeed writes the seed whose value is the total of the lanes of parts. Lane i
	// holds the share of the activations whose index is i modulo the number of lanes.
	storeSeed(a address, parts *value)
	loadSeed(a address) *value
	newSum(o operands, seed *value) sum // seed may be nil
}

// sum is the dot product primitive: for each lane, an exact integer sum of byte products.
type sum interface {
	add(weights, activations *value) // the four products in each lane
	float() *value
}

// operands bounds what a sum will see, so that a machine can stay in narrow integers for as long as is safe.
type operands struct {
	low, high int  // weights
	zero      int  // the seed takes this from every weight
	positive  bool // activations are 0…127, not −127…127
	bounded   bool // the sums of the first two products of every word, and of the last two, each fit in int16
	record    packing.Record
	words     int // calls of add
}

// peak is the largest magnitude of one product, when zero is taken from the weight.
func (o operands) peak(zero int) int { return max(o.high-zero, zero-o.low) * 127 }

// fitInInt16 is how many terms of a magnitude can be added in int16: a power of two, so that it divides a group's words.
func fitInInt16(term int) (count int) {
	for count = 1; 2*count*term <= math.MaxInt16; {
		count *= 2
	}
	return count
}

type op int

const (
	add op = iota
	sub
	mul
	div
	maximum // a NaN in b gives NaN
	minimum // a NaN in b gives NaN
	addInt
	maxInt // of non-negative integers. It orders magnitudes too, with NaN highest, which maximum may drop
	and
	or
	sqrt
	toInt // to nearest, ties to even
	toFloat
	left
	right
	rightSigned
)

// roundingBias is the float whose last mantissa bit is worth 1, with room on both sides.
// Adding it rounds to an integer; adding an integer to its bits converts that integer.
const roundingBias = 3 << 22

// kit adds what can be said once for every machine.
type kit struct{ machine }

func (k kit) bytes() int { return 4 * k.lanes() }

func (k kit) do(o op, a, b *value) *value {
	dst := &value{}
	k.binary(o, dst, a, b)
	return dst
}

func (k kit) update(o op, acc, x *value) { k.binary(o, acc, acc, x) }

// offset returns a new pointer, some bytes after p.
func (k kit) offset(p, bytes *value) *value {
	p = k.clone(p)
	k.advanceBy(p, bytes)
	return p
}

// loadAll gives count floats from p, a vector at a time.
func (k kit) loadAll(p *value, count int) []*value {
	return each(count/k.lanes(), func(i int) *value { return load(p.at(i * k.bytes())) })
}

// fold combines vectors pairwise, which keeps dependency chains short.
func (k kit) fold(o op, xs []*value) *value {
	if len(xs) == 1 {
		return xs[0]
	}
	return k.do(o, k.fold(o, xs[:len(xs)/2]), k.fold(o, xs[len(xs)/2:]))
}

// across combines the lanes of x, leaving the result in all of them.
func (k kit) across(o op, x *value) *value {
	for by := k.lanes() / 2; by > 0; by /= 2 {
		x = k.do(o, x, k.swap(x, by))
	}
	return x
}

// transposed finishes a transpose of four vectors in 128-bit pieces, given the machine's interleaving of the
// low (0) or high (1) halves of two vectors, by 32-bit (0) or 64-bit (1) elements.
func transposed(rows []*value, zip func(size, half int, a, b *value) *value) (columns [4]*value) {
	pairs := each(4, func(i int) *value { return zip(0, i%2, rows[i/2*2], rows[i/2*2+1]) })
	for i := range columns {
		columns[i] = zip(1, i%2, pairs[i/2], pairs[i/2+2])
	}
	return columns
}

func (k kit) abs(x *value) *value { return k.do(and, x, bits(math.MaxInt32)) }

// moveBits shifts each lane left by n bits, or right if n is negative.
func (k kit) moveBits(x *value, n int) *value {
	switch {
	case n > 0:
		return k.shift(left, x, n)
	case n < 0:
		return k.shift(right, x, -n)
	}
	return x
}

// maskedByteField is byteField for machines that cannot shift single bytes.
func (k kit) maskedByteField(x *value, from, count, to int) *value {
	return k.do(and, k.moveBits(x, to-from), everyByte((1<<count-1)<<to))
}

// runs repeats body "runs" times, moving each pointer on by floats floats.
func (k kit) runs(floats int, pointers []*value, body func()) {
	k.repeat(k.arg("runs"), func() {
		body()
		for _, p := range pointers {
			k.advance(p, 4*floats)
		}
	})
}

func each[T any](n int, f func(int) T) []T {
	all := make([]T, n)
	for i := range all {
		all[i] = f(i)
	}
	return all
}
