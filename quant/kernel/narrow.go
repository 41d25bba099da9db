package kernel

import (
	"slices"
	"unsafe"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/packing"
)

// narrowRoutines is one block size of packing.Narrow.
type narrowRoutines struct {
	formatRoutines
	step, zero                    int
	quantize, quantizeRotated     quantizeRoutine
	fromQ8, fromRows, fromColumns narrowPackRoutine
	fromQ8Rotated                 func(dst, src, by unsafe.Pointer, blocks, stride int)
}

type narrowPackRoutine func(dst, src unsafe.Pointer, blocks, stride int)

// Narrow prepares the fastest [packing.Narrow] format whose blocks divide cols, a multiple of 32.
// [Matrix.SetRows] takes Q8_0 for it, and rounds that again.
func (t *Tier) Narrow(cols int) *Format {
	r := &t.narrow[slices.IndexFunc(packing.NarrowSteps[:], func(step int) bool { return cols%step == 0 })]
	f := t.newFormat(packing.Narrow(r.step, r.zero), r)
	f.formatRoutines = r.formatRoutines
	return f
}

// RotatedNarrow is Narrow with a rotated encoding, for [Matrix.SetScaledRows].
func (t *Tier) RotatedNarrow(cols int) *Format {
	f := t.Narrow(cols)
	f.encoding.rotated = true
	return f
}

// SetScaledRows is SetRows for a [Tier.RotatedNarrow] matrix. It multiplies each column by its factor.
func (m *Matrix) SetScaledRows(first int, src []byte, factors []float32) {
	m.packQ8(first, src, func(dst, src unsafe.Pointer, blocks, stride int) {
		m.encoding.narrow.fromQ8Rotated(dst, src, span(factors, m.Cols), blocks, stride)
	})
}

func (m *Matrix) packQ8(first int, src []byte, pack narrowPackRoutine) {
	rowBytes := int(quant.Q8_0.Size(int64(m.Cols)))
	for row, lanes := first, m.tier.lanes; len(src) > 0; row, src = row+lanes, src[lanes*rowBytes:] {
		pack(m.blocksAt(row, 0, m.Cols), span(src, lanes*rowBytes), m.Cols/m.columns, rowBytes)
	}
}

// SetRotatedRows makes count rows of a narrow matrix, from first on, out of as many of x. Both numbers
// are multiples of RowAlign. The matrix's inputs then need the [Encoding.Rotated] encoding.
func (m *Matrix) SetRotatedRows(first, count int, x Rows) {
	for row, lanes := 0, m.tier.lanes; row < count; row += lanes {
		src := span(x.Data[row*x.Stride:], (lanes-1)*x.Stride+m.Cols)
		m.encoding.narrow.fromRows(m.blocksAt(first+row, 0, m.Cols), src, m.Cols/m.columns, 4*x.Stride)
	}
}

// SetColumns makes count columns of a narrow matrix, from first on, out of as many rows of x. They are whole blocks.
func (m *Matrix) SetColumns(first, count int, x Rows) {
	for row, lanes := 0, m.tier.lanes; row < m.Rows; row += lanes {
		src := span(x.Data[row:], (count-1)*x.Stride+lanes)
		m.encoding.narrow.fromColumns(m.blocksAt(row, first, count), src, count/m.columns, 4*x.Stride)
	}
}

// blocksAt returns where a vector of rows has its first word, in the blocks of some columns.
func (m *Matrix) blocksAt(row, first, count int) unsafe.Pointer {
	panel, place := m.strip(row)
	return unsafe.Add(span(panel[m.stripBytes(first):], m.stripBytes(count)), 4*place)
}
