package quant

// Layout says where a block keeps each number, and how the numbers make a weight:
//
//	weight = D × scale × level + M × min
//
// D and M are the block's float16 factors. Scale and min are small integers shared by
// Group weights, and are 1 in formats that have none. Level comes from the weight's own code.
type Layout struct {
	Name    string
	Weights int // in a block; 1 in a float format, which has no other fields
	Bytes   int // in a block

	Code  Number
	Table *[16]int8 // if set, the code is an index into it

	Group      int // weights that share a scale and a min
	D, M       int // byte offsets; M is 0 in a format without it
	Scale, Min Number
}

// Number is one of a block's integers: Step × field − Zero.
type Number struct {
	Field  func(index int) Field // nil if the format has no such number
	Signed bool                  // the field is in two's complement
	Step   int                   // 0 means 1
	Zero   int
}

// Field is an integer gathered from runs of bits, the least significant run first.
type Field []Bits

// Bits is a run of Count bits within one byte, Shift bits above its lowest.
type Bits struct{ Byte, Shift, Count int }

// Width is the number of bits in the field.
func (f Field) Width() (bits int) {
	for _, run := range f {
		bits += run.Count
	}
	return bits
}

// Factor is the number's Step, with the default filled in.
func (n Number) Factor() int {
	if n.Step == 0 {
		return 1
	}
	return n.Step
}

// Float reports whether the format stores plain floating-point numbers.
func (l *Layout) Float() bool { return l.Weights == 1 }

// striped places count-bit fields across span bytes from start, lowest bits first. When those
// bytes are full it goes on in the next span. With a span of 1 the fields simply follow each other.
func striped(start, span, count int) func(int) Bits {
	return func(i int) Bits {
		perSpan := span * 8 / count
		return Bits{start + i/perSpan*span + i%span, i % perSpan / span * count, count}
	}
}

// runs makes a field from its runs of bits, the least significant first.
func runs(parts ...func(int) Bits) func(int) Field {
	return func(i int) Field {
		f := make(Field, len(parts))
		for p, part := range parts {
			f[p] = part(i)
		}
		return f
	}
}

// sixBit reads the twelve bytes from offset 4 in which Q4_K and Q5_K keep eight scales (which = 0)
// and eight mins (1). The first four of each have a byte's low bits; the rest fill the gaps.
func sixBit(which int) func(int) Field {
	return func(i int) Field {
		home := 4 + 4*which + i%4
		if i < 4 {
			return Field{{home, 0, 6}}
		}
		return Field{{12 + i%4, 4 * which, 4}, {home, 6, 2}}
	}
}

// nibble reads the same half of consecutive bytes.
func nibble(shift int) func(int) Field {
	return func(i int) Field { return Field{{i, shift, 4}} }
}

var nonLinear = &[16]int8{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}

var layouts = map[Format]*Layout{
	F32:  {Name: "F32", Weights: 1, Bytes: 4},
	F16:  {Name: "F16", Weights: 1, Bytes: 2},
	BF16: {Name: "BF16", Weights: 1, Bytes: 2},

	Q4_0: {Name: "Q4_0", Weights: 32, Bytes: 18, Group: 32,
		Code: Number{Field: runs(striped(2, 16, 4)), Zero: 8}},
	Q4_1: {Name: "Q4_1", Weights: 32, Bytes: 20, Group: 32, M: 2,
		Code: Number{Field: runs(striped(4, 16, 4))}},
	Q5_0: {Name: "Q5_0", Weights: 32, Bytes: 22, Group: 32,
		Code: Number{Field: runs(striped(6, 16, 4), striped(2, 1, 1)), Zero: 16}},
	Q5_1: {Name: "Q5_1", Weights: 32, Bytes: 24, Group: 32, M: 2,
		Code: Number{Field: runs(striped(8, 16, 4), striped(4, 1, 1))}},
	Q8_0: {Name: "Q8_0", Weights: 32, Bytes: 34, Group: 32,
		Code: Number{Field: runs(striped(2, 1, 8)), Signed: true}},

	Q2_K: {Name: "Q2_K", Weights: 256, Bytes: 84, Group: 16, D: 80, M: 82,
		Code:  Number{Field: runs(striped(16, 32, 2))},
		Scale: Number{Field: nibble(0)},
		Min:   Number{Field: nibble(4), Step: -1}},
	Q3_K: {Name: "Q3_K", Weights: 256, Bytes: 110, Group: 16, D: 108,
		Code:  Number{Field: runs(striped(32, 32, 2), striped(0, 32, 1)), Zero: 4},
		Scale: Number{Field: runs(striped(96, 8, 4), striped(104, 4, 2)), Zero: 32}},
	Q4_K: {Name: "Q4_K", Weights: 256, Bytes: 144, Group: 32, M: 2,
		Code:  Number{Field: runs(striped(16, 32, 4))},
		Scale: Number{Field: sixBit(0)},
		Min:   Number{Field: sixBit(1), Step: -1}},
	Q5_K: {Name: "Q5_K", Weights: 256, Bytes: 176, Group: 32, M: 2,
		Code:  Number{Field: runs(striped(48, 32, 4), striped(16, 32, 1))},
		Scale: Number{Field: sixBit(0)},
		Min:   Number{Field: sixBit(1), Step: -1}},
	Q6_K: {Name: "Q6_K", Weights: 256, Bytes: 210, Group: 16, D: 208,
		Code:  Number{Field: runs(striped(0, 64, 4), striped(128, 32, 2)), Zero: 32},
		Scale: Number{Field: runs(striped(192, 1, 8)), Signed: true}},

	IQ4_NL: {Name: "IQ4_NL", Weights: 32, Bytes: 18, Group: 32, Table: nonLinear,
		Code: Number{Field: runs(striped(2, 16, 4))}},
	IQ4_XS: {Name: "IQ4_XS", Weights: 256, Bytes: 136, Group: 32, Table: nonLinear,
		Code:  Number{Field: runs(striped(8, 16, 4))},
		Scale: Number{Field: runs(striped(4, 1, 4), striped(2, 1, 2)), Zero: 32}},

	TQ2_0: {Name: "TQ2_0", Weights: 256, Bytes: 66, Group: 256, D: 64,
		Code: Number{Field: runs(striped(0, 32, 2)), Zero: 1}},
	Q2_0: {Name: "Q2_0", Weights: 64, Bytes: 18, Group: 64,
		Code: Number{Field: runs(striped(2, 1, 2)), Zero: 1}},
	Q1_0: {Name: "Q1_0", Weights: 128, Bytes: 18, Group: 128,
		Code: Number{Field: runs(striped(2, 1, 1)), Step: 2, Zero: 1}},
}
