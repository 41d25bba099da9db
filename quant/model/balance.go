package model

import (
	"math"
	"slices"
	"sync"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
)

// rounding is what a loader does with Q8_0 matrices.
type rounding int

const (
	asStored rounding = iota
	// narrowed matrices are faster for many tokens, and have about a bit less.
	narrowed
	// balanced matrices are narrow, for inputs with a few huge channels, as post-norm networks have.
	// Training gives those channels small weights, which rounding would drown. So each column is scaled
	// halfway to the usual size, its input the other way, and both then go through a Hadamard transform.
	balanced
)

// sampledRows of a matrix show the sizes of its columns well enough.
const sampledRows = 32

// balance is the factors of the matrices that share an input.
type balance struct {
	input   []float32                 // filled in by the first call of columns
	columns func() ([]float32, error) // the inverses
}

// balance returns nil unless the named matrices are to be balanced. The last one's
// columns decide: of queries, keys and values, only the values' rounding shows in the result.
func (l *loader) balance(names []string) *balance {
	tensor := func(name string) *checkpoint.Tensor { return l.from.Tensor(name + ".weight") }
	if l.rounding != balanced || slices.ContainsFunc(names, func(name string) bool { return tensor(name).Format != quant.Q8_0 }) {
		return nil
	}
	last := tensor(names[len(names)-1])
	input := l.arena.Floats(last.Cols())
	return &balance{input, sync.OnceValues(func() ([]float32, error) {
		const most = 4 // that a column is scaled by, either way
		factors, err := columnSizes(last)
		for i, size := range factors {
			input[i] = min(max(float32(math.Sqrt(float64(size))), 1.0/most), most)
			factors[i] = 1 / input[i]
		}
		return factors, err
	})}
}

// setRows is m.SetRows, with the columns scaled unless b is nil.
func (b *balance) setRows(m *kernel.Matrix, first int, src []byte) error {
	if b == nil {
		m.SetRows(first, src)
		return nil
	}
	factors, err := b.columns()
	if err == nil {
		m.SetScaledRows(first, src, factors)
	}
	return err
}

// columnSizes estimates each column's root mean square, as a multiple of the matrix's.
func columnSizes(t *checkpoint.Tensor) ([]float32, error) {
	sizes, row, packed := make([]float32, t.Cols()), make([]float32, t.Cols()), make([]byte, t.Size()/int64(t.Rows()))
	total := float32(math.SmallestNonzeroFloat32)
	for i := range sampledRows {
		// An odd stride reaches every place within a head.
		if _, err := t.ReadAt(packed, int64(i*(t.Rows()/sampledRows|1)%t.Rows())*int64(len(packed))); err != nil {
			return nil, err
		}
		quant.Dequantize(t.Format, row, packed)
		for col, w := range row {
			sizes[col], total = sizes[col]+w*w, total+w*w
		}
	}
	for col, squares := range sizes {
		sizes[col] = float32(math.Sqrt(float64(squares / total * float32(len(sizes)))))
	}
	return sizes, nil
}
