package kernel

import (
	"math"
	"math/bits"

	"github.com/pipit/pipit/quant/packing"
)

// Encoding is the form in which a matrix takes its input: floats, or int8 values with a
// scale for each step. Matrices whose encodings are equal can share one [Input].
type Encoding struct {
	tier    *Tier
	float   bool
	signed  bool // the weights can be negative too
	rotated bool
	groups  int // sums and seeds in a record
	zero    int
	narrow  *narrowRoutines // or nil
}

// Rotated returns an encoding that spreads outliers with a Hadamard transform before it rounds.
// It is for Q8_0 and narrow products whose two sides both use it, and gain is the factor that they grow by.
// Floats need no such help and stay as they are.
func (e Encoding) Rotated() (rotated Encoding, gain float32) {
	if e.float {
		return e, 1
	}
	e.rotated = true
	return e, packing.Step
}

// offset is the size of the first cols columns of a token.
func (e Encoding) offset(cols int) int {
	if e.float {
		return 4 * cols
	}
	return cols >> e.stepBits() * e.record().Bytes()
}

func (e Encoding) record() packing.Record {
	if e.signed {
		return e.tier.signedRecord
	}
	r := e.tier.record
	r.Step = e.Step()
	return r
}

// Step is the number of columns that are encoded together.
func (e Encoding) Step() int {
	if e.narrow != nil {
		return e.narrow.step
	}
	return packing.Step
}

func (e Encoding) stepBits() int { return bits.TrailingZeros(uint(e.Step())) }

// stride keeps float tokens off multiples of 4 KiB, where they would fight for the same cache sets.
func (e Encoding) stride(cols int) int {
	if e.float {
		return e.offset(cols) + cacheLine
	}
	return e.offset(cols)
}

// Bytes is the size of an input.
func (e Encoding) Bytes(tokens, cols int) int { return tokens * e.stride(cols) }

// Input lays an input of cols columns over data, which the caller owns.
func (e Encoding) Input(data []byte, cols int) Input {
	return Input{e, e.quantizer(), e.record().Bytes(), e.stepBits(), data, e.stride(cols)}
}

// Input holds the encoded activations of some tokens.
type Input struct {
	Encoding
	quantize    quantizeRoutine
	recordBytes int
	shift       int // from columns to steps
	data        []byte
	stride      int
}

// From returns the tokens from the given one on.
func (in Input) From(token int) Input {
	in.data = in.data[token*in.stride:]
	return in
}

// Set encodes x as a token's columns from col on. Unless the encoding is floats, both are whole steps.
func (in *Input) Set(token, col int, x []float32) {
	row := in.data[token*in.stride:]
	if in.float {
		copy(View[float32](row)[col:][:len(x)], x)
		return
	}
	steps := len(x) >> in.shift
	in.quantize(span(row[col>>in.shift*in.recordBytes:], steps*in.recordBytes), span(x, len(x)), steps, float32(-in.zero))
}

func (e Encoding) quantizer() quantizeRoutine {
	switch {
	case e.narrow != nil && e.rotated:
		return e.narrow.quantizeRotated
	case e.narrow != nil:
		return e.narrow.quantize
	case e.rotated:
		return e.tier.quantizeRotated
	case e.signed:
		return e.tier.quantizeSigned
	case e.groups == 0:
		return e.tier.quantize0
	case e.groups == 1:
		return e.tier.quantize1
	}
	return e.tier.quantize2
}

// step returns one record's int8 values, four to a word, and their scale.
func (in *Input) step(token, step int) (words [packing.Step / 4]uint32, scale float32) {
	layout, record := in.record(), in.data[token*in.stride+in.offset(step*packing.Step):]
	for i := range words {
		words[i] = native.Uint32(record[4*i:])
		if layout.Split {
			signs := native.Uint32(record[layout.Signs()+4*i:])
			words[i] = words[i] ^ signs + signs&0x01010101
		}
	}
	return words, floatAt(record, layout.Scale())
}

func floatAt(b []byte, offset int) float32 { return math.Float32frombits(native.Uint32(b[offset:])) }

// Rows is a float buffer with a row for each token.
type Rows struct {
	Data   []float32
	Stride int // floats
}

// Stride is the stride for rows of the given width: padded for the kernels, and an odd
// number of cache lines, so that the same column of many tokens spreads over all cache sets.
func Stride(width int) int { return RoundUp(width, RowAlign) | RowAlign }

// Row returns the first width floats of a token's row.
func (r Rows) Row(token, width int) []float32 { return r.Data[token*r.Stride:][:width] }

// From returns the rows from one token and one column on.
func (r Rows) From(token, col int) Rows { return Rows{r.Data[token*r.Stride+col:], r.Stride} }
