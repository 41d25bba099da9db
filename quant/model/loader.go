package model

import (
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
)

const (
	// readBytes are read at a time, and packed while they are still in the cache.
	// The file is never mapped, so it and its packed copy are not both resident.
	readBytes = 128 << 10
	// readsPerPiece reads in a row go to one thread, so that two seldom wait for the same huge page.
	readsPerPiece = 32
)

// loader gives tensors their place in an arena, and later reads them into it.
type loader struct {
	from     *checkpoint.Checkpoint
	tier     *kernel.Tier
	arena    *kernel.Arena
	formats  map[quant.Format]*kernel.Format
	pieces   []func(buffer []byte) error
	rounding rounding
	largest  int // bytes in one read
}

func newLoader(c *checkpoint.Checkpoint, tier *kernel.Tier, arena *kernel.Arena) *loader {
	return &loader{from: c, tier: tier, arena: arena, formats: map[quant.Format]*kernel.Format{}}
}

// floats gives all of a tensor, row after row, or nil if the checkpoint lacks it. It has room for padding to kernel.RowAlign.
func (l *loader) floats(name string) []float32 {
	t := l.from.Tensor(name)
	if t == nil {
		return nil
	}
	cols, rowBytes := t.Cols(), int(t.Format.Size(int64(t.Cols())))
	dst := l.arena.Floats(kernel.RoundUp(t.Rows()*cols, kernel.RowAlign))
	l.largest = max(l.largest, rowBytes)
	l.pieces = append(l.pieces, func(buffer []byte) error {
		for row := range t.Rows() {
			if _, err := t.ReadAt(buffer[:rowBytes], int64(row)*int64(rowBytes)); err != nil {
				return err
			}
			quant.Dequantize(t.Format, dst[row*cols:][:cols], buffer[:rowBytes])
		}
		return nil
	})
	return dst
}

func (l *loader) format(t *checkpoint.Tensor, b *balance) *kernel.Format {
	switch {
	case b != nil:
		return l.tier.RotatedNarrow(t.Cols())
	case l.rounding == narrowed && t.Format == quant.Q8_0:
		return l.tier.Narrow(t.Cols())
	case l.formats[t.Format] == nil:
		l.formats[t.Format] = l.tier.Format(t.Format)
	}
	return l.formats[t.Format]
}

func (l *loader) matrix(name string) kernel.Matrix { return l.balancedMatrix(name, nil) }

// balancedMatrix scales the matrix's columns by b, unless that is nil.
func (l *loader) balancedMatrix(name string, b *balance) kernel.Matrix {
	t := l.from.Tensor(name)
	f := l.format(t, b)
	m := f.Matrix(l.arena.Bytes(f.Bytes(t.Rows(), t.Cols())), t.Rows(), t.Cols())

	rowBytes := int(t.Format.Size(int64(t.Cols())))
	rows := kernel.RoundUp(max(1, readBytes/rowBytes), kernel.RowAlign)
	l.largest = max(l.largest, rows*rowBytes)
	for start := 0; start < m.Rows; start += rows * readsPerPiece {
		l.pieces = append(l.pieces, func(buffer []byte) error {
			for first := start; first < min(m.Rows, start+rows*readsPerPiece); first += rows {
				count := min(rows, m.Rows-first)
				src := buffer[:kernel.RoundUp(count, kernel.RowAlign)*rowBytes]
				clear(src[count*rowBytes:])
				if _, err := t.ReadAt(src[:count*rowBytes], int64(first)*int64(rowBytes)); err != nil {
					return fmt.Errorf("read tensor %s: %w", name, err)
				}
				if err := b.setRows(&m, first, src); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return m
}

func (l *loader) bufferBytes(threads int) int64 { return int64(threads) * int64(l.largest) }

// read fills in every tensor. It stays off the pool, which a slow disk would keep from other models.
func (l *loader) read(threads int) error {
	var group errgroup.Group
	var taken atomic.Int32
	for range threads {
		group.Go(func() error {
			buffer := make([]byte, l.largest)
			for i := int(taken.Add(1)); i <= len(l.pieces); i = int(taken.Add(1)) {
				if err := l.pieces[i-1](buffer); err != nil {
					taken.Store(int32(len(l.pieces)))
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}
