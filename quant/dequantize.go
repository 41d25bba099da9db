package quant

import (
	"encoding/binary"
	"math"
)

// Dequantize fills dst, a whole number of blocks, with the weights that src holds.
// It follows the layout literally, which makes it the oracle for the kernels.
func Dequantize(f Format, dst []float32, src []byte) {
	switch f {
	case F32:
		for i := range dst {
			dst[i] = math.Float32frombits(binary.LittleEndian.Uint32(src[4*i:]))
		}
	case F16:
		for i := range dst {
			dst[i] = halfAt(src, 2*i)
		}
	case BF16:
		for i := range dst {
			dst[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(src[2*i:])) << 16)
		}
	default:
		f.Layout().dequantize(dst, src)
	}
}

func (l *Layout) dequantize(dst []float32, src []byte) {
	groups := l.Weights / l.Group
	code, scale, low := l.Code.reader(l.Weights), l.Scale.reader(groups), l.Min.reader(groups)
	for ; len(dst) > 0; dst, src = dst[l.Weights:], src[l.Bytes:] {
		for g := range groups {
			factor, offset := halfAt(src, l.D)*float32(scale(src, g)), float32(0)
			if l.M != 0 {
				offset = halfAt(src, l.M) * float32(low(src, g))
			}
			for i := g * l.Group; i < (g+1)*l.Group; i++ {
				level := code(src, i)
				if l.Table != nil {
					level = int(l.Table[level])
				}
				dst[i] = float32(factor*float32(level)) + offset
			}
		}
	}
}

// reader returns a function that reads any of a block's first count numbers.
func (n Number) reader(count int) func(block []byte, index int) int {
	if n.Field == nil {
		return func([]byte, int) int { return 1 }
	}
	fields := make([]Field, count)
	for i := range fields {
		fields[i] = n.Field(i)
	}
	return func(block []byte, index int) int {
		value, width := 0, 0
		for _, run := range fields[index] {
			value |= int(block[run.Byte]) >> run.Shift & (1<<run.Count - 1) << width
			width += run.Count
		}
		if n.Signed && value >= 1<<(width-1) {
			value -= 1 << width
		}
		return n.Factor()*value - n.Zero
	}
}

func halfAt(b []byte, offset int) float32 { return FromHalf(binary.LittleEndian.Uint16(b[offset:])) }
