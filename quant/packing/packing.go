// Package packing fixes how weights and activations lie in memory for the kernels.
// The generator and the code that calls the kernels both read it.
//
// Weights are kept in panels of two vectors of rows. Each 32-bit lane belongs to one row, so one
// instruction works on four weights of several rows, and no sum ever crosses lanes. A packed block is
//
//	D, and M if there is one    a float16 for each row
//	scales and mins             the file's own bytes, as words; each word for every row in turn
//	steps of 32 weights         bit planes of 8, 4, 2 or 1 bits, as words; each word for every row in turn
//
// Code i of a step is in byte i%4 of its plane's words, at bit (i/4 × bits) of those bytes.
// A tier may pack each vector of rows as a strip of its own, and keep the two strips far apart.
// For many tokens a panel is first unpacked to one byte per weight and float32 factors.
package packing

import (
	"slices"

	"github.com/pipit/pipit/quant"
)

const (
	// Step is the number of columns that share an activation scale.
	Step = 32
	// FloatBlock is the number of columns that the float formats are packed by.
	FloatBlock = 8
	// Run is the number of floats that one round of an element-wise kernel takes.
	Run = 16
	// ExpRun is the same for the kernels with an exponential, whose long chains need more in flight.
	ExpRun = 32
	// Vectors is the number of vectors of rows in a panel.
	Vectors = 2
	// Tile is the largest number of tokens that share one pass over a panel.
	Tile = 4
)

// Format is a weight format as the kernels see it.
type Format struct {
	*quant.Layout
	// Bare marks attention's values. They have no factor of their own, since theirs is
	// folded into the activations, and those are never negative.
	Bare bool
	// Narrow marks the formats from [Narrow].
	Narrow bool
}

// Values is the format of the 8-bit value cache.
var Values = Format{Bare: true, Layout: &quant.Layout{
	Name: "Values", Weights: Step, Bytes: Step, Group: Step, Code: quant.Q8_0.Layout().Code,
}}

// Formats lists all that the kernels multiply by, but for the narrow ones.
func Formats() []Format {
	var all []Format
	for _, f := range quant.Formats() {
		all = append(all, Format{Layout: f.Layout()})
	}
	return append(all, Values)
}

// Columns is the number of columns in a packed block.
func (f Format) Columns() int {
	if f.Float() {
		return FloatBlock
	}
	return f.Weights
}

// Step is the number of columns that share an activation scale.
func (f Format) Step() int {
	if f.Narrow {
		return f.Weights
	}
	return Step
}

// Halves lists the offsets of the float16 factors in the file's block.
func (f Format) Halves() []int {
	switch {
	case f.Bare:
		return nil
	case f.M != 0:
		return []int{f.D, f.M}
	}
	return []int{f.D}
}

// ScaleWords locates the scales and mins in the file's block: the first byte, and the length in words.
func (f Format) ScaleWords() (start, words int) {
	var bytes []int
	for _, n := range []quant.Number{f.Scale, f.Min} {
		for g := 0; n.Field != nil && g < f.Weights/f.Group; g++ {
			for _, run := range n.Field(g) {
				bytes = append(bytes, run.Byte)
			}
		}
	}
	if bytes == nil {
		return 0, 0
	}
	return slices.Min(bytes), (slices.Max(bytes)-slices.Min(bytes))/4 + 1
}

// HeaderBytes is the size of one row's share of a packed block, before its steps.
func (f Format) HeaderBytes() int {
	_, words := f.ScaleWords()
	return 2*len(f.Halves()) + 4*words
}

// StepBytes is the size of one row's share of a packed step.
func (f Format) StepBytes() int { return f.Code.Field(0).Width() * Step / 8 }

// BlockBytes is the size of one row's share of a packed block.
func (f Format) BlockBytes() int {
	if f.Float() {
		return FloatBlock * f.Bytes
	}
	if f.Narrow {
		return f.Bytes
	}
	return f.HeaderBytes() + f.Weights/Step*f.StepBytes()
}

// Groups is the number of separately scaled parts of a step: 1 or 2.
func (f Format) Groups() int { return max(1, Step/f.Group) }

// Factors is the number of float32 factors in an unpacked step: for each group
// its scale, then its offset if the format has one. The words of codes follow them.
func (f Format) Factors() int { return f.Groups() * len(f.Halves()) }

// Range gives the least and the greatest unpacked code, from which Code.Zero is still to be taken.
func (f Format) Range() (low, high int) {
	if f.Narrow {
		limit, _ := f.Limits()
		return f.Code.Zero - limit.Peak, f.Code.Zero + limit.Peak
	}
	if f.Table != nil || f.Code.Signed {
		return -128, 127
	}
	return 0, f.Code.Factor() * (1<<f.Code.Field(0).Width() - 1)
}

// Signed reports whether both the codes and the activations can be negative.
func (f Format) Signed() bool { return !f.Float() && !f.Bare && (f.Table != nil || f.Code.Signed) }

// Record is the layout of one step of one token's quantized activations. The int8 values come
// first. Formats with an offset use the sums, and formats with a zero point the seeds.
type Record struct {
	Step      int // values
	SeedBytes int // a tier's size for a seed: a word, or a whole vector
	// Split records hold magnitudes in place of the values, and after the seeds a byte for each, all ones
	// where it is negative. Their seed is the sum of the negative values' magnitudes.
	Split bool
}

// Record fits a tier's record to the format's step.
func (f Format) Record(r Record) Record {
	r.Step = f.Step()
	return r
}

// Scale is the offset of a float32: what a 1 among the int8 values stands for.
func (r Record) Scale() int { return r.Step }

// Sum is the offset of a float32: the sum of a group's dequantized values.
func (r Record) Sum(group int) int { return r.Scale() + 4 + 4*group }

// Seed is the offset of the integer that a group's dot products start from: −Zero × the sum of its values.
func (r Record) Seed(group int) int { return max(r.Sum(2), r.Step+r.SeedBytes) + group*r.SeedBytes }

// Signs is the offset of a split record's sign bytes.
func (r Record) Signs() int { return r.Seed(2) }

// Bytes is the size of a record.
func (r Record) Bytes() int {
	if r.Split {
		return r.Signs() + r.Step
	}
	return r.Seed(2)
}
