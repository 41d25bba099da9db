package checkpoint_test

import (
	"bytes"
	"os"
	"slices"
	"testing"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/model/modeltest"
)

func TestTensorOffsetsPointAtTheTensors(t *testing.T) {
	path, c := modeltest.Write(t, modeltest.Options{}), modeltest.New(t, modeltest.Options{})
	file, _ := os.ReadFile(path)
	offsets, err := checkpoint.TensorOffsets(path)
	if err != nil || len(offsets) != len(c.Tensors) {
		t.Fatal(offsets, err)
	}
	for i, tensor := range c.Tensors {
		want := make([]byte, tensor.Size())
		if _, _ = tensor.ReadAt(want, 0); !bytes.HasPrefix(file[offsets[i]:], want) {
			t.Errorf("%s is not at %d", tensor.Name, offsets[i])
		}
	}
}

func FuzzFromSketch(f *testing.F) {
	c := modeltest.New(f, modeltest.Options{Layers: 1})
	sketch, _ := c.Sketch(checkpoint.Meta{})
	f.Add(sketch)
	f.Add(sketch[:len(sketch)/2])
	f.Fuzz(func(t *testing.T, data []byte) {
		read, err := checkpoint.FromSketch(data)
		same := func(a, b *checkpoint.Tensor) bool {
			return a.Name == b.Name && a.Format == b.Format && slices.Equal(a.Shape, b.Shape)
		}
		if bytes.Equal(data, sketch) && (err != nil || !slices.EqualFunc(read.Tensors, c.Tensors, same)) {
			t.Errorf("the sketch has other tensors: %v", err)
		}
	})
}
