package kernel

import (
	"encoding/binary"
	"math"
	"unsafe"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/packing"
)

var native = binary.NativeEndian

// Matrix is a view of packed weights. Row r of it, times an input, is output r.
type Matrix struct {
	Rows, Cols int
	*Format
	data   []byte
	stride int // bytes between panels
	apart  int // bytes between the strips of a panel, if it has two
}

// Matrix lays a matrix over data, which the caller owns: f.Bytes(rows, cols) bytes that start as zeros.
func (f *Format) Matrix(data []byte, rows, cols int) Matrix {
	return f.Spread(data, int(f.Bytes(rows, cols))/f.Streams(), rows, cols)
}

// Streams is the number of equal parts, 1 or 2, that a matrix is read from at once.
func (f *Format) Streams() int {
	if f.packed.Narrow {
		return 1
	}
	return f.tier.streams
}

// Spread is Matrix with a second part, if there is one, that starts apart bytes into data.
func (f *Format) Spread(data []byte, apart, rows, cols int) Matrix {
	return Matrix{rows, cols, f, data, f.stripBytes(cols), apart * (f.Streams() - 1)}
}

// Slice returns count rows from first, which is a multiple of RowAlign, or as many as there are.
func (m Matrix) Slice(first, count int) Matrix {
	m.Rows, m.data = min(count, m.Rows-first), m.data[first/m.height*m.stride:]
	return m
}

// strip returns a row's strip, and the row's place in it.
func (m *Matrix) strip(row int) (data []byte, place int) {
	start := row/m.height*m.stride + row%m.height/m.stripRows*m.apart
	return m.data[start:][:m.stride], row % m.stripRows
}

// SetRows packs the rows from first on, which src holds as a file does. Both first and the number
// of rows are multiples of RowAlign, so the last may be padding. Ranges may be set at the same time.
func (m *Matrix) SetRows(first int, src []byte) {
	if m.packed.Narrow {
		m.packQ8(first, src, m.encoding.narrow.fromQ8)
		return
	}
	rowBytes, lanes := m.Cols/m.packed.Weights*m.packed.Bytes, m.tier.lanes
	for row := first; len(src) > 0; row, src = row+lanes, src[lanes*rowBytes:] {
		dst, place := m.strip(row)
		m.pack(unsafe.Pointer(&dst[4*place]), unsafe.Pointer(&dst[2*place]), span(src, lanes*rowBytes), m.Cols/m.columns, rowBytes)
	}
}

// SetRow makes a row of a Q8_0 or F16 matrix from a token of an input in the matrix's encoding.
func (m *Matrix) SetRow(row int, in *Input, token int) {
	dst, place := m.strip(row)
	if in.float {
		for col := range m.Cols {
			native.PutUint16(dst[2*(col*m.stripRows+place):], quant.ToHalf(floatAt(in.data, token*in.stride+4*col)))
		}
		return
	}
	for step := range m.Cols / packing.Step {
		words, scale := in.step(token, step)
		block := dst[step*m.blockBytes:]
		native.PutUint16(block[2*place:], quant.ToHalf(scale))
		for i, word := range words {
			native.PutUint32(block[(2+4*i)*m.stripRows+4*place:], word)
		}
	}
}

// SetColumn makes a column of a Values or F16 matrix from x, and returns
// the scale that the matching input must be multiplied by.
func (m *Matrix) SetColumn(col int, x []float32) (scale float32) {
	if m.packed.Float() {
		return m.setFloatColumn(col, x)
	}
	panels, mask := m.Rows/m.height, uint32(0xff)<<(col%4*8)
	dst := span(m.data[col/4*4*m.stripRows:], m.apart+(panels-1)*m.stride+4*m.stripRows)
	return m.tier.column(dst, span(x, m.Rows), panels, m.apart, m.stride, mask, ^mask)
}

// setFloatColumn stores only finite numbers, and reports any other by a NaN scale. Columns past
// a sequence's end are multiplied by zero, and one left infinite would spoil the next job too.
func (m *Matrix) setFloatColumn(col int, x []float32) (scale float32) {
	const exponent = 0x7c00
	scale = 1
	for row, v := range x[:m.Rows] {
		half := quant.ToHalf(v)
		if half&exponent == exponent {
			half, scale = 0, float32(math.NaN())
		}
		dst, place := m.strip(row)
		native.PutUint16(dst[2*(col*m.stripRows+place):], half)
	}
	return scale
}

// Row dequantizes one row into dst, unless the matrix is narrow. scratch is ScratchBytes long.
func (m *Matrix) Row(dst []float32, row int, scratch []byte) {
	for col := 0; col < m.Cols; col += m.slab * m.columns {
		blocks := min(m.slab, (m.Cols-col)/m.columns)
		src, place := m.data[row/m.height*m.stride+m.stripBytes(col):], row%m.height
		m.unpack(span(scratch, ScratchBytes), span(src, m.apart+blocks*m.blockBytes), blocks, m.apart)
		for step := range blocks * m.steps {
			m.readStep(dst[col+step*m.columns/m.steps:], scratch[step*m.stepBytes+4*place:])
		}
	}
}

// readStep dequantizes the row of an unpacked step whose first word starts words.
func (f *Format) readStep(dst []float32, words []byte) {
	stride := 4 * f.height
	if f.packed.Float() {
		for i := range packing.FloatBlock {
			dst[i] = floatAt(words, i*stride)
		}
		return
	}
	groups, factors := f.packed.Groups(), f.stepBytes/stride-packing.Step/4
	for g := range groups {
		scale, offset := floatAt(words, g*factors/groups*stride), float32(0)
		if factors > groups {
			offset = floatAt(words, (2*g+1)*stride)
		}
		for i := g * packing.Step / groups; i < (g+1)*packing.Step/groups; i++ {
			level := int(int8(words[(factors+i/4)*stride+i%4])) - f.encoding.zero
			dst[i] = float32(scale*float32(level)) + offset
		}
	}
}
