package checkpoint

import (
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/pipit/pipit/quant"
)

// fileTypes gives general.file_type for each format that is written.
var fileTypes = map[quant.Format]uint32{quant.F32: 0, quant.F16: 1, quant.Q4_0: 2, quant.Q8_0: 7, quant.Q5_0: 8, quant.BF16: 32}

// Quantized returns a view of c whose matrices are converted to f as they are read. Vectors and tables are F32,
// the head and a vision half keep at least 8 bits, and a matrix whose rows do not divide into blocks keeps its format.
// Reading a weight that is not finite is an error. So is a matrix that is already packed another way.
func (c *Checkpoint) Quantized(f quant.Format) (*Checkpoint, error) {
	if !slices.Contains(quant.Writable(), f) {
		return nil, fmt.Errorf("cannot quantize to %s: choose one of %v", f, quant.Writable())
	}
	tensors := slices.Clone(c.Tensors)
	for i, t := range tensors {
		target := c.targetFormat(t, f)
		if t.Name == RopeFactors && t.Format == target {
			continue // a pair that does not turn has a huge divisor
		}
		if t.Format.BlockWeights() == 1 {
			tensors[i] = t.converted(target)
		} else if t.Format != target && t.Format != f {
			return nil, fmt.Errorf("tensor %q is already packed as %s: quantize from an F32, F16 or BF16 model", t.Name, t.Format)
		}
	}
	view, err := c.With(tensors)
	if err == nil {
		view.Meta = maps.Clone(c.Meta)
		view.Meta[keyFileType], view.Meta["general.quantization_version"] = fileTypes[f], uint32(2)
	}
	return view, err
}

// Outline returns c with the formats that Quantized would give its float original. It is for
// sizing only: its matrices cannot be read.
func (c *Checkpoint) Outline(f quant.Format) *Checkpoint {
	outline := &Checkpoint{Meta: c.Meta, byName: map[string]*Tensor{}}
	for _, t := range c.Tensors {
		if len(t.Shape) > 1 {
			t = NewTensor(t.Name, c.targetFormat(t, f), t.Shape, nil)
		}
		outline.Tensors, outline.byName[t.Name] = append(outline.Tensors, t), t
	}
	return outline
}

func (c *Checkpoint) targetFormat(t *Tensor, f quant.Format) quant.Format {
	switch {
	case len(t.Shape) == 1 || isTable(t.Name):
		return quant.F32
	case t.Cols()%f.BlockWeights() != 0:
		return t.Format
	case (t == c.Head() || t.Name == "per_layer_model_proj.weight" || strings.HasPrefix(t.Name, "v.") || strings.HasPrefix(t.Name, "mm.")) && f.BlockWeights() > 1:
		return quant.Q8_0
	}
	return f
}

// converted returns a view in another format of a tensor of plain floats.
func (t *Tensor) converted(f quant.Format) *Tensor {
	return &Tensor{Name: t.Name, Format: f, Shape: t.Shape, data: converter{t.data, t.Format, f}}
}

// converter reads plain floats as another format.
type converter struct {
	source   io.ReaderAt
	from, to quant.Format
}

// runWeights is how many weights are converted at a time: few enough to stay in the L2 cache.
const runWeights = 16 << 10

type runBuffer struct {
	floats [runWeights]float32
	packed [4 * runWeights]byte
}

var runBuffers = sync.Pool{New: func() any { return new(runBuffer) }}

func (c converter) ReadAt(p []byte, off int64) (n int, err error) {
	buffer := runBuffers.Get().(*runBuffer)
	defer runBuffers.Put(buffer)
	blockBytes, blockWeights := int64(c.to.BlockBytes()), int64(c.to.BlockWeights())
	for n < len(p) {
		block, skip := (off+int64(n))/blockBytes, (off+int64(n))%blockBytes
		blocks := (skip + int64(len(p)-n) + blockBytes - 1) / blockBytes
		packed, err := c.convert(buffer, block*blockWeights, min(blocks*blockWeights, runWeights))
		if err != nil {
			return n, err
		}
		n += copy(p[n:], packed[skip:])
	}
	return n, nil
}

// convert returns count weights, starting at first, in the target format.
func (c converter) convert(buffer *runBuffer, first, count int64) ([]byte, error) {
	source, floats := buffer.packed[:c.from.Size(count)], buffer.floats[:count]
	if n, err := c.source.ReadAt(source, c.from.Size(first)); n < len(source) {
		return nil, err
	}
	quant.Dequantize(c.from, floats, source)
	if i := firstWild(floats); i >= 0 {
		return nil, fmt.Errorf("weight %d is %v, so the model is damaged: weights must be finite and within ±%d", first+int64(i), floats[i], maxHalf)
	}
	packed := buffer.packed[:c.to.Size(count)]
	quant.Quantize(c.to, packed, floats)
	return packed, nil
}

// maxHalf is the largest finite F16, the type of every block's scale.
const maxHalf = 65504

// firstWild returns the index of the first weight that is NaN or beyond maxHalf, or -1.
func firstWild(floats []float32) int {
	limit := math.Float32bits(maxHalf)
	for i, w := range floats {
		if math.Float32bits(w)&math.MaxInt32 > limit {
			return i
		}
	}
	return -1
}
