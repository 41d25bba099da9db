package checkpoint_test

import (
	"bytes"
	"errors"
	"io"
	"math"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/pipit/pipit/hal/testenv"
	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/model/modeltest"
)

func TestQuantizedEqualsQuantizingWholeTensors(t *testing.T) {
	source := modeltest.New(t, modeltest.Options{Format: quant.BF16, Layers: 1, Vocab: 2500})
	for _, f := range quant.Writable() {
		stored := open(t, save(t, t.TempDir(), "m.gguf", encode(t, must(source.Quantized(f)))))
		if stored.Quantization() != f.String() {
			t.Errorf("Quantization is %s, want %s", stored.Quantization(), f)
		}
		for _, tensor := range stored.Tensors {
			want := make([]byte, tensor.Size())
			quant.Quantize(tensor.Format, want, must(source.Tensor(tensor.Name).Floats()))
			if !bytes.Equal(packed(tensor), want) {
				t.Errorf("%s: %s differs", f, tensor.Name)
			}
		}
	}
}

func TestQuantizedChoosesFormats(t *testing.T) {
	tied := must(modeltest.New(t, modeltest.Options{FFN: 48}).Quantized(quant.Q4_0))
	untied := must(modeltest.New(t, modeltest.Options{Untied: true}).Quantized(quant.Q4_0))
	for tensor, want := range map[*checkpoint.Tensor]quant.Format{
		tied.Tensor(checkpoint.Embedding):     quant.Q8_0,
		tied.Tensor("blk.0.ffn_up.weight"):    quant.Q4_0,
		tied.Tensor("blk.0.ffn_down.weight"):  quant.F32,
		tied.Tensor("blk.0.attn_norm.weight"): quant.F32,
		untied.Tensor(checkpoint.Embedding):   quant.Q4_0,
		untied.Tensor(checkpoint.Output):      quant.Q8_0,
	} {
		if tensor.Format != want {
			t.Errorf("%s is %s, want %s", tensor.Name, tensor.Format, want)
		}
	}
	wantSame(t, must(tied.Quantized(quant.Q4_0)), tied)
	_, err := tied.Quantized(quant.Q8_0)
	wantError(t, err, "already packed as Q4_0")
	_, err = tied.Quantized(quant.Q4_K)
	wantError(t, err, "cannot quantize to Q4_K")
}

func TestQuantizationNamesRecipes(t *testing.T) {
	c := smallModel(t)
	c.Meta["general.file_type"] = uint32(15)
	if got := c.Quantization(); got != "Q4_K_M" {
		t.Error(got)
	}
}

// The folder's views stack: rows are reordered, then quantized.
func TestViewsReadAtAnyOffset(t *testing.T) {
	folder := open(t, tinyFolder("llama-linear-biases"))
	tensors := slices.Concat(must(folder.Quantized(quant.Q5_0)).Tensors, folder.Tensors)
	rapid.Check(t, func(t *rapid.T) {
		tensor := tensors[rapid.IntRange(0, len(tensors)-1).Draw(t, "tensor")]
		whole := packed(tensor)
		from := rapid.IntRange(0, len(whole)).Draw(t, "from")
		part := make([]byte, rapid.IntRange(0, len(whole)-from).Draw(t, "length"))
		if n, err := tensor.ReadAt(part, int64(from)); n != len(part) || err != nil || !bytes.HasPrefix(whole[from:], part) {
			t.Fatalf("%s: read %d: %v", tensor.Name, n, err)
		}
	})
}

func TestWildWeightsAreAnError(t *testing.T) {
	for text, wild := range map[string]float64{"NaN": math.NaN(), "-Inf": math.Inf(-1), "70000": 70000} {
		weights := make([]float32, 32*1000)
		weights[20000] = float32(wild)
		tensor := checkpoint.NewTensor("w", quant.F32, []int{32, 1000}, fields(weights))
		c := must(checkpoint.New(checkpoint.Meta{}, append(smallModel(t).Tensors, tensor)))
		wantError(t, must(c.Quantized(quant.Q4_0)).WriteGGUF(io.Discard), `tensor "w": weight 20000 is `+text)
	}
}

// fullDisk fails once, after taking so many bytes.
type fullDisk int

func (d *fullDisk) Write(p []byte) (int, error) {
	if before := *d; before >= 0 {
		if *d -= fullDisk(len(p)); *d < 0 {
			return int(before), os.ErrInvalid
		}
	}
	return len(p), nil
}

func TestWriteReportsEveryFailure(t *testing.T) {
	c := smallModel(t)
	for room := c.GGUFSize() - 1; room >= 0; room -= 100 {
		if err := c.WriteGGUF(new(fullDisk(room))); !errors.Is(err, os.ErrInvalid) {
			t.Fatalf("with room for %d bytes: %v", room, err)
		}
	}
}

func BenchmarkConvertRealModel(b *testing.B) {
	dir := testenv.Model(b)
	for _, f := range []quant.Format{quant.Q8_0, quant.Q4_0} {
		b.Run(f.String(), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				must(0, must(open(b, dir).Quantized(f)).WriteGGUF(io.Discard))
			}
		})
	}
}
