package checkpoint

import (
	"io"

	"github.com/pipit/pipit/quant"
)

// Renamed returns a view of t under another name.
func (t *Tensor) Renamed(name string) *Tensor {
	view := *t
	view.Name = name
	return &view
}

// Stripes returns a view of a matrix that has, of every period rows, count from first on.
func (t *Tensor) Stripes(name string, first, count, period int) *Tensor {
	rowBytes := t.Format.Size(int64(t.Cols()))
	return &Tensor{Name: name, Format: t.Format, Shape: []int{t.Cols(), t.Rows() / period * count},
		data: stripes{t.data, int64(first) * rowBytes, int64(count) * rowBytes, int64(period) * rowBytes}}
}

// stripes has its sizes in bytes.
type stripes struct {
	source              io.ReaderAt
	first, size, period int64
}

func (s stripes) ReadAt(p []byte, off int64) (n int, err error) {
	for n < len(p) && err == nil {
		stripe, skip := (off+int64(n))/s.size, (off+int64(n))%s.size
		var read int
		read, err = s.source.ReadAt(p[n:][:min(int64(len(p)-n), s.size-skip)], stripe*s.period+s.first+skip)
		n += read
	}
	return n, err
}

// mapped returns a float32 view of a small tensor, with f applied to each weight.
func (t *Tensor) mapped(f func(float32) float32) *Tensor {
	return &Tensor{Name: t.Name, Format: quant.F32, Shape: t.Shape, data: mapper{t, f}}
}

type mapper struct {
	source *Tensor
	f      func(float32) float32
}

func (m mapper) ReadAt(p []byte, off int64) (int, error) {
	weights, err := m.source.Floats()
	if err != nil {
		return 0, err
	}
	for i, w := range weights {
		weights[i] = m.f(w)
	}
	return vector(m.source.Name, weights).ReadAt(p, off)
}

// vector returns a float32 tensor of one row.
func vector(name string, values []float32) *Tensor {
	packed := make([]byte, 4*len(values))
	quant.Quantize(quant.F32, packed, values)
	return NewTensor(name, quant.F32, []int{len(values)}, packed)
}
