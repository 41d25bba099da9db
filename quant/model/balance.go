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

// sampledRows of each matrix show the sizes of its columns well enough.
const sampledRows = 32

// balance is the factors of the matrices that share an input.
type balance struct {
	input   []float32                 // filled in by the first call of columns
	columns func() ([]float32, error) // the inverses
}

// balance returns nil unless the named matrices are to be balanced.
func (l *loader) balance(names []string) *balance {
	var tensors []*checkpoint.Tensor
	for _, name := range names {
		tensors = append(tensors, l.from.Tensor(name+".weight"))
	}
	if l.rounding != balanced || slices.ContainsFunc(tensors, func(t *checkpoint.Tensor) bool { return t.Format != quant.Q8_0 }) {
		return nil
	}
	input := l.arena.Floats(tensors[0].Cols())
	return &balance{input, sync.OnceValues(func() ([]float32, error) {
		const most = 4 // that a column is scaled by, either way
		shares, err := columnShares(tensors)
		for i, share := range shares {
			input[i] = min(max(float32(math.Sqrt(math.Sqrt(float64(share)))), 1.0/most), most)
			shares[i] = 1 / input[i]
		}
		return shares, err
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

// columnShares estimates each column's mean square, as a multiple of its matrix's, averaged over the matrices.
func columnShares(tensors []*checkpoint.Tensor) ([]float32, error) {
	cols := tensors[0].Cols()
	shares, row, packed := make([]float32, cols), make([]float32, cols), make([]byte, quant.Q8_0.Size(int64(cols)))
	for _, t := range tensors {
		squares, total := make([]float32, cols), float32(math.SmallestNonzeroFloat32)
		for i := range sampledRows {
			// An odd stride reaches every place within a head.
			if _, err := t.ReadAt(packed, int64(i*(t.Rows()/sampledRows|1)%t.Rows())*int64(len(packed))); err != nil {
				return nil, err
			}
			quant.Dequantize(quant.Q8_0, row, packed)
			for col, w := range row {
				squares[col], total = squares[col]+w*w, total+w*w
			}
		}
		for col, square := range squares {
			shares[col] += square / total * float32(cols) / float32(len(tensors))
		}
	}
	return shares, nil
}
