package main

import "math"

// value is a virtual register, or an operand that is not in one yet.
type value struct {
	scalar bool

	memory   *address // a vector that is loaded wherever it is used
	constant []uint32 // the same, for a pattern of words that repeats across the lanes
	word     *address // a word that stands for a vector of itself
	parent   *value   // the vector that has the word as a lane, on a machine that can use that
	lane     int
	signs    *value // of a word of a split record
	derived  *value // a form of the value that its machine made once and uses again

	register int

	// Go source only.
	float bool   // its type is float32, not uint32
	root  string // the pointer that a scalar is an offset from
}

type address struct {
	base   *value
	offset int
}

func (v *value) at(offset int) address { return address{v, offset} }

func (a address) plus(offset int) address { return address{a.base, a.offset + offset} }

func load(a address) *value { return &value{memory: &a} }

func bits(word uint32) *value { return &value{constant: []uint32{word}} }

func number(x float32) *value { return bits(math.Float32bits(x)) }

func everyByte(b int) *value { return bits(uint32(b) * 0x01010101) }

func tableConstant(table *[16]int8) *value {
	words := make([]uint32, 4)
	for i, b := range table {
		words[i/4] |= uint32(uint8(b)) << (i % 4 * 8)
	}
	return &value{constant: words}
}

// lazyWords is machine.words for machines that broadcast straight from memory.
func lazyWords(a address) (words [4]*value) {
	for i := range words {
		words[i] = &value{word: new(a.plus(4 * i))}
	}
	return words
}

// derive returns the value's derived form, which is made on first use.
func (v *value) derive(build func() *value) *value {
	if v.derived == nil {
		v.derived = build()
	}
	return v.derived
}
