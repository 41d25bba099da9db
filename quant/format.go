// Package quant describes the number formats that model weights are stored in.
//
// Each block format is described once, as a [Layout]. Dequantization, the code
// that packs weights for the kernels and the kernels themselves all follow from it.
package quant

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Format is a tensor's type, numbered as in GGUF files.
type Format uint32

// The supported formats, under their GGML names.
const (
	F32    Format = 0
	F16    Format = 1
	Q4_0   Format = 2
	Q4_1   Format = 3
	Q5_0   Format = 6
	Q5_1   Format = 7
	Q8_0   Format = 8
	Q2_K   Format = 10
	Q3_K   Format = 11
	Q4_K   Format = 12
	Q5_K   Format = 13
	Q6_K   Format = 14
	IQ4_NL Format = 20
	IQ4_XS Format = 23
	BF16   Format = 30
	TQ2_0  Format = 35
	Q1_0   Format = 41
	Q2_0   Format = 42
)

// unsupported names GGML's other types, so that a refusal can say what it met.
var unsupported = map[Format]string{
	9: "Q8_1", 15: "Q8_K", 16: "IQ2_XXS", 17: "IQ2_XS", 18: "IQ3_XXS", 19: "IQ1_S", 21: "IQ3_S", 22: "IQ2_S",
	24: "I8", 25: "I16", 26: "I32", 27: "I64", 28: "F64", 29: "IQ1_M", 34: "TQ1_0", 39: "MXFP4", 40: "NVFP4",
}

// Formats lists the supported formats in the order of their numbers.
func Formats() []Format { return slices.Sorted(maps.Keys(layouts)) }

// ParseFormat finds a supported format by its name, in any case.
func ParseFormat(name string) (Format, error) {
	for f, l := range layouts {
		if strings.EqualFold(l.Name, name) {
			return f, nil
		}
	}
	return 0, fmt.Errorf("unknown format %q; the known ones are %v", name, Formats())
}

// String returns GGML's name for the format, supported or not.
func (f Format) String() string {
	if l := layouts[f]; l != nil {
		return l.Name
	}
	if name, ok := unsupported[f]; ok {
		return name
	}
	return fmt.Sprintf("type %d", uint32(f))
}

// Supported reports whether pipit can run the format. The methods below need one that it can.
func (f Format) Supported() bool { return layouts[f] != nil }

// Layout returns the format's description, which the caller must not change.
func (f Format) Layout() *Layout { return layouts[f] }

// BlockWeights is the number of weights in a block: 1 for the float formats.
func (f Format) BlockWeights() int { return layouts[f].Weights }

// BlockBytes is the size of a block.
func (f Format) BlockBytes() int { return layouts[f].Bytes }

// Size is the number of bytes that a whole number of blocks of weights takes.
func (f Format) Size(weights int64) int64 {
	return weights / int64(f.BlockWeights()) * int64(f.BlockBytes())
}
