package modeltest

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/pipit/pipit/quant"
)

// scaleOffsets locates the F16 fields in a block: its scale and then, if it has one, that of its minimums.
var scaleOffsets = map[quant.Format][]int{
	quant.Q4_1: {0, 2}, quant.Q5_1: {0, 2}, quant.Q4_K: {0, 2}, quant.Q5_K: {0, 2}, quant.Q2_K: {80, 82},
	quant.Q3_K: {108}, quant.Q6_K: {208}, quant.TQ2_0: {64},
	quant.IQ4_NL: {0}, quant.IQ4_XS: {0}, quant.Q1_0: {0}, quant.Q2_0: {0},
}

// Weights returns n random weights, a whole number of blocks, packed in any supported format.
// Their mean is near 0 and their root mean square near rms.
func Weights(rng *rand.Rand, f quant.Format, n int, rms float64) []byte {
	if slices.Contains(quant.Writable(), f) {
		return quantized(rng, f, n, 0, rms)
	}
	data := make([]byte, f.Size(int64(n)))
	b := block{format: f, values: make([]float32, f.BlockWeights())}
	for b.data = range slices.Chunk(data, f.BlockBytes()) {
		b.randomize(rng)
		b.rescale(rng, rms*(0.75+rng.Float64()/2))
	}
	return data
}

func quantized(rng *rand.Rand, f quant.Format, n int, mean, deviation float64) []byte {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(mean + deviation*rng.NormFloat64())
	}
	data := make([]byte, f.Size(int64(n)))
	quant.Quantize(f, data, values)
	return data
}

// block is one block of a format that cannot be quantized to, so its codes are drawn directly.
type block struct {
	format quant.Format
	data   []byte
	values []float32
}

func (b block) randomize(rng *rand.Rand) {
	for i := range b.data {
		b.data[i] = byte(rng.Uint32())
		if b.format == quant.TQ2_0 {
			b.data[i] &^= b.data[i] & 0x55 << 1 // ternary: code 3 becomes 1
		}
	}
}

// rescale chooses the scales. Minimums cancel the codes' mean; without them, a random sign does.
func (b block) rescale(rng *rand.Rand, rms float64) {
	scale, minimum := float64(2*rng.IntN(2)-1), 0.0
	if len(scaleOffsets[b.format]) == 2 {
		ofCodes, _ := b.measure(1, 0)
		ofMinimums, _ := b.measure(0, 1)
		scale, minimum = 1, -ofCodes/ofMinimums
	}
	_, found := b.measure(scale, minimum)
	b.setScales(scale*rms/found, minimum*rms/found)
}

func (b block) setScales(scales ...float64) {
	for i, offset := range scaleOffsets[b.format] {
		binary.LittleEndian.PutUint16(b.data[offset:], quant.ToHalf(float32(scales[i])))
	}
}

// measure returns the mean and root mean square of the weights under the given scales.
func (b block) measure(scale, minimum float64) (mean, rms float64) {
	b.setScales(scale, minimum)
	quant.Dequantize(b.format, b.values, b.data)
	var sum, squares float64
	for _, v := range b.values {
		sum, squares = sum+float64(v), squares+float64(v*v)
	}
	n := float64(len(b.values))
	return sum / n, math.Sqrt(squares / n)
}
