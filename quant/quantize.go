package quant

import (
	"encoding/binary"
	"math"
)

// Writable returns the formats that Quantize writes.
func Writable() []Format {
	return []Format{Q8_0, Q5_0, Q4_0, F16, BF16, F32}
}

// Quantize packs src, a whole number of blocks of finite weights, into dst, giving the same bytes as
// llama-quantize without an importance matrix. It panics if f is not Writable.
func Quantize(f Format, dst []byte, src []float32) {
	switch f {
	case F32:
		for i, w := range src {
			binary.LittleEndian.PutUint32(dst[4*i:], math.Float32bits(w))
		}
	case F16:
		for i, w := range src {
			binary.LittleEndian.PutUint16(dst[2*i:], ToHalf(w))
		}
	case BF16:
		for i, w := range src {
			binary.LittleEndian.PutUint16(dst[2*i:], toBrainFloat(w))
		}
	case Q8_0:
		packBlocks(dst, src, f.BlockBytes(), packQ8)
	case Q5_0:
		packBlocks(dst, src, f.BlockBytes(), packQ5)
	case Q4_0:
		packBlocks(dst, src, f.BlockBytes(), packQ4)
	default:
		panic("quant: cannot quantize to " + f.String())
	}
}

// toBrainFloat keeps the top 16 bits, rounding to nearest even.
func toBrainFloat(w float32) uint16 {
	bits := math.Float32bits(w)
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

func packBlocks(dst []byte, src []float32, size int, pack func([]byte, *[32]float32)) {
	for ; len(src) > 0; dst, src = dst[size:], src[32:] {
		pack(dst[:size], (*[32]float32)(src))
	}
}

func packQ8(dst []byte, block *[32]float32) {
	inverse := putScale(dst, math.Float32frombits(largestMagnitude(block))/127)
	codes := (*[32]byte)(dst[2:])
	for i, w := range block {
		// Truncating twice the value and halving that rounds ties away from zero, exactly and with no branch.
		twice := int32(2 * float32(w*inverse))
		codes[i] = byte(twice - twice/2)
	}
}

func packQ4(dst []byte, block *[32]float32) {
	codes := offsetCodes(dst, block, 8)
	putNibbles(dst[2:], &codes)
}

func packQ5(dst []byte, block *[32]float32) {
	codes := offsetCodes(dst, block, 16)
	var fifthBits uint32
	for i, code := range codes {
		fifthBits |= uint32(code>>4) << i
	}
	binary.LittleEndian.PutUint32(dst[2:], fifthBits)
	putNibbles(dst[6:], &codes)
}

// offsetCodes writes the scale that gives the extreme weight code 0, and returns codes in [0, 2*zero).
func offsetCodes(dst []byte, block *[32]float32, zero int32) (codes [32]byte) {
	inverse := putScale(dst, extremeWeight(block)/float32(-zero))
	offset := float32(zero) + 0.5
	for i, w := range block {
		// The conversion forbids a fused multiply-add, so every CPU writes the same file.
		codes[i] = byte(min(int32(float32(w*inverse)+offset), 2*zero-1))
	}
	return codes
}

func putNibbles(dst []byte, codes *[32]byte) {
	for i := range 16 {
		dst[i] = codes[i]&15 | codes[i+16]<<4
	}
}

// putScale stores a block's scale and returns its inverse, or 0 if that is not finite.
func putScale(dst []byte, scale float32) float32 {
	binary.LittleEndian.PutUint16(dst, ToHalf(scale))
	inverse := 1 / scale
	if math.IsInf(float64(inverse), 0) {
		return 0
	}
	return inverse
}

// largestMagnitude returns the bits of the largest absolute value. Magnitudes order as their bits do.
func largestMagnitude(block *[32]float32) (bits uint32) {
	for _, w := range block {
		bits = max(bits, math.Float32bits(w)&math.MaxInt32)
	}
	return bits
}

// extremeWeight returns the first weight of the largest magnitude.
func extremeWeight(block *[32]float32) float32 {
	largest := largestMagnitude(block)
	for _, w := range block {
		if largest != 0 && math.Float32bits(w)&math.MaxInt32 == largest {
			return w
		}
	}
	return 0
}
