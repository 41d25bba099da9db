package selftest

import (
	"math"
	"slices"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/kernel"
)

// narrowSlack is several deviations of what rounding both sides of a narrow product costs it, or one
// rounding of values that are all alike. A sum that left int16 would be off by about 2.
const narrowSlack = 0.025

// narrow checks each way to fill a narrow matrix, in each block size.
func (tr *trial) narrow() {
	const rows = 32
	for _, cols := range []int{32, 64, 160, 1344} {
		weights, x := tr.aligned(rows, cols)
		m := tr.matrix(tr.Narrow(cols), rows, cols)

		file := tr.bytes(int(quant.Q8_0.Size(int64(len(weights)))))
		quant.Quantize(quant.Q8_0, file, weights)
		m.SetRows(0, file)
		tr.product(&m, m.Encoding(), weights, x, narrowSlack)

		factors, scaled := tr.normal(cols, 1), tr.floats(len(weights))
		for i, w := range weights {
			scaled[i] = w * factors[i%cols]
		}
		m = tr.matrix(tr.RotatedNarrow(cols), rows, cols)
		m.SetScaledRows(0, file, factors)
		tr.product(&m, m.Encoding(), scaled, x, narrowSlack)

		columns := tr.floats(len(weights))
		for i, w := range weights {
			columns[i%cols*rows+i/cols] = w
		}
		m = tr.matrix(tr.Narrow(cols), rows, cols)
		m.SetColumns(0, cols, kernel.Rows{Data: columns, Stride: rows})
		tr.product(&m, m.Encoding(), weights, x, narrowSlack)

		m.SetRotatedRows(0, rows, kernel.Rows{Data: weights, Stride: cols})
		rotated, gain := m.Encoding().Rotated()
		for i := range weights {
			weights[i] *= gain
		}
		tr.product(&m, rotated, weights, x, narrowSlack)
	}
	tr.narrowNaN()
}

// aligned returns weights, and activations that are mostly parallel to some row, which gives the largest sums that there can be.
func (tr *trial) aligned(rows, cols int) (weights, x []float32) {
	weights, x = tr.normal(rows*cols, 1), tr.normal(tokens*cols, 1)
	for row, pattern := range [][]float32{{1}, {-1}, {0}, {1, -1}, {1, 1, 0, 0}, {0, 0, -1, -1}, {1, 0, 0, 0, 0, 0, 0, 0}} {
		copy(weights[row*cols:], slices.Repeat(pattern, cols/len(pattern)))
	}
	copy(x[:10*cols], weights)
	return weights, x
}

func (tr *trial) narrowNaN() {
	const rows, cols = 16, 64
	for _, spoiled := range []int{0, 1} {
		sides := [2][]float32{tr.normal(rows*cols, 1), tr.normal(cols, 1)}
		sides[spoiled][2] = -float32(math.NaN())
		m, out := tr.matrix(tr.Narrow(cols), rows, cols), kernel.Rows{Data: tr.floats(rows), Stride: rows}
		m.SetColumns(0, cols, kernel.Rows{Data: sides[0], Stride: rows})
		in := m.Encoding().Input(tr.bytes(m.Encoding().Bytes(1, cols)), cols)
		in.Set(0, 0, sides[1])
		if m.Mul(out, kernel.Replace, &in, 1, tr.bytes(kernel.ScratchBytes)); !math.IsNaN(float64(out.Data[2])) {
			panic("a narrow product hides a NaN")
		}
	}
}
