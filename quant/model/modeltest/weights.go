package modeltest

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/pipit/pipit/quant"
)

// Weights returns n random weights, a whole number of blocks, packed in any supported format.
// Their mean is near 0 and their root mean square near rms.
func Weights(rng *rand.Rand, f quant.Format, n int, rms float64) []byte {
	if slices.Contains(quant.Writable(), f) {
		return quantized(rng, f, n, 0, rms)
	}
	data := randomBlocks(rng, f, n)
	mean, _ := measure(f, data, 1, 0)
	minimum := 0.0 // chosen to cancel the codes' mean; formats without one get a random sign instead
	if ofMinimums, _ := measure(f, data, 0, 1); ofMinimums != 0 {
		minimum = -mean / ofMinimums
	}
	_, found := measure(f, data, 1, minimum)
	for block := range slices.Chunk(data, f.BlockBytes()) {
		scale := rms / found * (0.75 + rng.Float64()/2)
		if minimum == 0 && rng.IntN(2) == 0 {
			scale = -scale
		}
		setScales(f, block, scale, scale*minimum)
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

// randomBlocks draws codes directly, for a format that cannot be quantized to.
func randomBlocks(rng *rand.Rand, f quant.Format, n int) []byte {
	data := make([]byte, f.Size(int64(n)))
	for i := range data {
		data[i] = byte(rng.Uint32())
		if f == quant.TQ2_0 {
			data[i] &^= data[i] & 0x55 << 1 // ternary: code 3 becomes 1
		}
	}
	return data
}

func setScales(f quant.Format, block []byte, scale, minimum float64) {
	layout := f.Layout()
	binary.LittleEndian.PutUint16(block[layout.D:], quant.ToHalf(float32(scale)))
	if layout.M != 0 {
		binary.LittleEndian.PutUint16(block[layout.M:], quant.ToHalf(float32(minimum)))
	}
}

// measure gives the first blocks these scales, and returns the mean and root mean square of their weights.
func measure(f quant.Format, data []byte, scale, minimum float64) (mean, rms float64) {
	sample := data[:min(len(data), int(f.Size(16<<10)))]
	for block := range slices.Chunk(sample, f.BlockBytes()) {
		setScales(f, block, scale, minimum)
	}
	values := make([]float32, len(sample)/f.BlockBytes()*f.BlockWeights())
	quant.Dequantize(f, values, sample)
	var sum, squares float64
	for _, v := range values {
		sum, squares = sum+float64(v), squares+float64(v*v)
	}
	n := float64(len(values))
	return sum / n, math.Sqrt(squares / n)
}
