package selftest

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/packing"
)

// tokens is enough for the unpacking kernels, with some left over for the streaming ones.
const tokens = 15

// extremes are bytes that make every code of a format its least or its greatest.
var extremes = []byte{0x00, 0xff, 0x80, 0x7f}

func (tr *trial) matrices(f quant.Format) {
	unit := max(f.BlockWeights(), packing.Step)
	for _, shape := range [][2]int{{1, unit}, {21, 1024 + unit}} {
		rows, cols := shape[0], shape[1]
		file, weights := tr.weights(f, kernel.RoundUp(rows, kernel.RowAlign), cols), make([]float32, rows*cols)
		quant.Dequantize(f, weights, file)
		m := tr.matrix(tr.Format(f), rows, cols)
		m.SetRows(0, file)

		got, scratch := tr.floats(cols), tr.bytes(kernel.ScratchBytes)
		for row := range rows {
			m.Row(got, row, scratch)
			for col, want := range weights[row*cols:][:cols] {
				expect("unpacked row", col, got[col], float64(want), 0)
			}
		}
		tr.product(&m, m.Encoding(), weights, tr.activations(cols, -127), 0)
	}
}

func (tr *trial) matrix(f *kernel.Format, rows, cols int) kernel.Matrix {
	return f.Matrix(tr.bytes(int(f.Bytes(rows, cols))), rows, cols)
}

// weights returns rows as a file holds them: random, but for a few made of extremes.
func (tr *trial) weights(f quant.Format, rows, cols int) []byte {
	l, file := f.Layout(), tr.bytes(int(f.Size(int64(rows*cols))))
	if l.Float() {
		quant.Quantize(f, file, tr.normal(rows*cols, 1))
		return file
	}
	for i := range file {
		file[i] = byte(tr.Uint32())
		if row := i / (len(file) / rows); row%5 == 1 {
			file[i] = extremes[row/5%len(extremes)]
		}
	}
	for block := range slices.Chunk(file, l.Bytes) {
		for _, offset := range (packing.Format{Layout: l}).Halves() {
			binary.LittleEndian.PutUint16(block[offset:], quant.ToHalf(float32(tr.NormFloat64()/64)))
		}
	}
	return file
}

// activations returns rows that int8 holds exactly, so that products can be checked tightly. The first
// token is all of the greatest level, the second all of the least, and the third is zero.
func (tr *trial) activations(cols, least int) []float32 {
	x := tr.floats(tokens * cols)
	for start := 0; start < len(x); start += packing.Step {
		step, scale := x[start:][:packing.Step], float32(math.Exp(tr.NormFloat64()))
		for i := range step {
			step[i] = scale * float32(least+tr.IntN(128-least))
		}
		step[tr.IntN(len(step))] = scale * 127
		if token := start / cols; token < 3 {
			for i := range step {
				step[i] = scale * float32([]int{127, least, 0}[token])
			}
		}
	}
	return x
}

// product checks m × x against the weights that m should hold, allowing a share slack of the operands'
// lengths for their rounding. Every size of batch must then give the same bits.
func (tr *trial) product(m *kernel.Matrix, e kernel.Encoding, weights, x []float32, slack float64) {
	in, scratch := e.Input(tr.bytes(e.Bytes(tokens, m.Cols)), m.Cols), tr.bytes(kernel.ScratchBytes)
	for token := range tokens {
		in.Set(token, 0, x[token*m.Cols:][:m.Cols])
	}
	stride := kernel.RoundUp(m.Rows, kernel.RowAlign)
	multiply := func(start []float32, mode kernel.Mode, batch int) []float32 {
		out := kernel.Rows{Data: tr.floats(len(start)), Stride: stride}
		copy(out.Data, start)
		for first := 0; first < tokens; first += batch {
			m.Mul(out.From(first, 0), mode, new(in.From(first)), min(batch, tokens-first), scratch)
		}
		return out.Data
	}

	start := tr.normal(tokens*stride, 100)
	replaced, added := multiply(start, kernel.Replace, tokens), multiply(start, kernel.Add, tokens)
	for token := range tokens {
		for row := range m.Rows {
			want, size := dot(weights[row*m.Cols:][:m.Cols], x[token*m.Cols:][:m.Cols])
			i, tolerance := token*stride+row, (1e-5+slack)*size
			expect("product", i, replaced[i], want, tolerance)
			expect("added product", i, added[i], want+float64(start[i]), tolerance+1e-3)
		}
	}
	for batch := 1; batch <= packing.Tile; batch++ {
		for i, got := range multiply(start, kernel.Add, batch) {
			expect(fmt.Sprint("product in batches of ", batch), i, got, float64(added[i]), 0)
		}
	}
}

// dot returns the dot product, and the product of the lengths.
func dot(a, b []float32) (sum, size float64) {
	var aa, bb float64
	for i := range a {
		x, y := float64(a[i]), float64(b[i])
		sum, aa, bb = sum+x*y, aa+x*x, bb+y*y
	}
	return sum, math.Sqrt(aa * bb)
}

// cacheSlack is several deviations of what rounding to eight bits costs a product.
const cacheSlack = 0.006

// keys checks rows that are set one at a time, rotated, with an outlier as real keys have.
func (tr *trial) keys() {
	const rows, cols = 19, 96
	for _, f := range []quant.Format{quant.Q8_0, quant.F16} {
		m, weights := tr.matrix(tr.Format(f), rows, cols), tr.normal(rows*cols, 1)
		e, gain := m.Encoding().Rotated()
		in := e.Input(tr.bytes(e.Bytes(1, cols)), cols)
		for row := range rows {
			key := weights[row*cols:][:cols]
			key[row] *= 10
			in.Set(0, 0, key)
			m.SetRow(row, &in, 0)
			for i := range key {
				key[i] *= gain
			}
		}
		tr.product(&m, e, weights, tr.normal(tokens*cols, 1), cacheSlack)
	}
}

// values checks columns that are set one at a time, each over an older one.
func (tr *trial) values() {
	const rows, cols = 48, 96
	for _, f := range []*kernel.Format{tr.Values(), tr.Format(quant.F16)} {
		m, weights := tr.matrix(f, rows, cols), make([]float32, rows*cols)
		for _, col := range slices.Concat(tr.Perm(cols), tr.Perm(cols)) {
			value := tr.normal(rows, 3)
			scale := m.SetColumn(col, value)
			for row, v := range value {
				weights[row*cols+col] = v / scale
			}
		}
		tr.product(&m, m.Encoding(), weights, tr.activations(cols, 0), cacheSlack)
	}
}
