package checkpoint

import (
	"bytes"
	"fmt"
	"io"
	"math"

	"github.com/pipit/pipit/quant"
)

const (
	maxDimensions = 4
	maxWeights    = 1 << 40 // per tensor; keeps every size far from overflow
)

// Tensor is an array of weights, stored row after row.
type Tensor struct {
	Name   string
	Format quant.Format
	Shape  []int // in GGUF order: the row width comes first

	data io.ReaderAt
}

// NewTensor returns a tensor whose packed bytes are data.
func NewTensor(name string, f quant.Format, shape []int, data []byte) *Tensor {
	return &Tensor{Name: name, Format: f, Shape: shape, data: bytes.NewReader(data)}
}

// Cols returns the number of weights in a row.
func (t *Tensor) Cols() int { return t.Shape[0] }

// Rows returns the number of rows, which is 1 for a vector.
func (t *Tensor) Rows() int {
	rows := 1
	for _, n := range t.Shape[1:] {
		rows *= n
	}
	return rows
}

// Size returns the number of packed bytes.
func (t *Tensor) Size() int64 { return t.Format.Size(t.weights()) }

func (t *Tensor) weights() int64 { return int64(t.Rows()) * int64(t.Cols()) }

// ReadAt reads packed bytes as io.ReaderAt specifies. It is safe for concurrent use.
func (t *Tensor) ReadAt(p []byte, off int64) (int, error) {
	if off < 0 {
		return 0, fmt.Errorf("tensor %q: negative offset %d", t.Name, off)
	}
	want := int(min(int64(len(p)), max(t.Size()-off, 0)))
	if n, err := t.data.ReadAt(p[:want], off); n < want {
		return n, fmt.Errorf("tensor %q: %w", t.Name, err)
	}
	if want < len(p) {
		return want, io.EOF
	}
	return want, nil
}

// Floats reads and dequantizes the whole tensor.
func (t *Tensor) Floats() ([]float32, error) {
	if t.weights() > math.MaxInt/4 {
		return nil, fmt.Errorf("tensor %q is too large for a 32-bit system", t.Name)
	}
	packed := make([]byte, t.Size())
	if _, err := t.ReadAt(packed, 0); err != nil {
		return nil, err
	}
	floats := make([]float32, t.weights())
	quant.Dequantize(t.Format, floats, packed)
	return floats, nil
}

// checkedShape converts dimensions from a file, so that Cols and Rows fit an int on every system.
func checkedShape(dims []uint64) ([]int, error) {
	if len(dims) == 0 {
		return []int{1}, nil // a scalar
	}
	shape := make([]int, len(dims))
	weights := 1.0
	for i, n := range dims {
		weights *= float64(n)
		if n == 0 || n > math.MaxInt32 || weights > maxWeights || weights/float64(dims[0]) > math.MaxInt32 {
			return nil, fmt.Errorf("its shape %v is empty or absurdly large", dims)
		}
		shape[i] = int(n)
	}
	return shape, nil
}
