package packing

import (
	"fmt"
	"math"

	"github.com/pipit/pipit/quant"
)

// NarrowSteps lists the block sizes of the narrow formats, the fastest first.
var NarrowSteps = [...]int{2 * Step, Step}

// Narrow returns a format for products that arithmetic bounds, rather than memory. No file holds it.
//
// Its dot products never leave int16, which saves half of an 8-bit product's instructions. Each half of a
// block (the first two columns of every four, or the last two) is summed on its own, and is no more than the
// product of its two sides' lengths. Both sides choose their scales to keep those lengths within [Format.Limits].
//
// Weights and activations have a scale for every step columns. The weights lie unpacked, as 7-bit
// codes plus zero: 64 on a tier whose multiply needs an unsigned operand, and otherwise 0.
func Narrow(step, zero int) Format {
	return Format{Narrow: true, Layout: &quant.Layout{
		Name: fmt.Sprint("Narrow", step), Weights: step, Bytes: 4 + step, Group: step, Code: quant.Number{Zero: zero},
	}}
}

// Limit bounds the rounded values of a narrow block: each one's magnitude, and each half's Euclidean length.
type Limit struct{ Peak, Length int }

// Limits gives a narrow format's bounds. The weights' length is about what normally distributed ones have at that peak.
func (f Format) Limits() (weights, activations Limit) {
	length := map[int]int{Step: 128, 2 * Step: 156}[f.Weights]
	return Limit{63, length}, Limit{127, math.MaxInt16 / length}
}
