package model_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/quant/reference"
)

// edited returns a random model whose tensors have passed through change.
func edited(t *testing.T, o modeltest.Options, change func(x *checkpoint.Tensor, data []byte) (quant.Format, []byte)) *checkpoint.Checkpoint {
	t.Helper()
	from := modeltest.New(t, o)
	var tensors []*checkpoint.Tensor
	for _, x := range from.Tensors {
		data := make([]byte, x.Size())
		if _, err := x.ReadAt(data, 0); err != nil {
			t.Fatal(err)
		}
		format, data := change(x, data)
		tensors = append(tensors, checkpoint.NewTensor(x.Name, format, x.Shape, data))
	}
	c, err := checkpoint.New(from.Meta, tensors)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// spoiled returns an F32 model with one bad weight.
func spoiled(t *testing.T, tensor string, row int, weight float64) *checkpoint.Checkpoint {
	o := modeltest.Options{Width: 32, FFN: 32, Heads: 1, HeadDim: 32, Untied: true}
	return edited(t, o, func(x *checkpoint.Tensor, data []byte) (quant.Format, []byte) {
		if x.Name == tensor {
			binary.LittleEndian.PutUint32(data[4*row*x.Cols():], math.Float32bits(float32(weight)))
		}
		return x.Format, data
	})
}

func TestMixedFormatsAtOddShapes(t *testing.T) {
	for i, heads := range [][3]int{{2, 1, 80}, {8, 1, 96}, {1, 1, 256}, {34, 1, 16}, {6, 3, 48}, {7, 1, 32}} {
		rng := rand.New(rand.NewPCG(uint64(i), 7))
		o := modeltest.Options{Architecture: []string{"llama", "qwen2", "qwen3"}[i%3], Width: []int{256, 96}[i%2], FFN: []int{32, 256, 160}[i%3],
			Heads: heads[0], KVHeads: heads[1], HeadDim: heads[2], Vocab: 289 + i, Untied: i < 3}
		c := edited(t, o, func(x *checkpoint.Tensor, data []byte) (quant.Format, []byte) {
			for len(x.Shape) == 2 {
				if f := quant.Formats()[rng.IntN(len(quant.Formats()))]; x.Cols()%f.BlockWeights() == 0 {
					return f, modeltest.Weights(rng, f, x.Cols()*x.Rows(), 1/math.Sqrt(float64(x.Cols())))
				}
			}
			return x.Format, data
		})
		tokens := randomTokens(1, []int{17, 1, 5}[i%3])
		want, err := reference.Logits(c, tokens)
		if err != nil {
			t.Fatal(err)
		}
		eachTier(t, func(t *testing.T, tier *kernel.Tier) {
			alone := inBatches(load(t, c, tier, 1, model.Options{Context: len(tokens), Sequences: 1}), tokens, len(tokens))
			if e := worstError(alone, want); !(e <= int8Tolerance) {
				t.Errorf("%+v: logits are %.2g of their length from the reference", o, e)
			}
			var spans []model.Span
			for sequence := range 21 {
				spans = append(spans, model.Span{Sequence: sequence, Tokens: tokens[:1]})
			}
			crowd := forward(load(t, c, tier, 3, model.Options{Context: 1, Sequences: len(spans)}), spans...)
			expectSameBits(t, fmt.Sprintf("%+v", o), crowd, slices.Repeat(alone[:1], len(spans)))
		})
	}
}

func TestANaNWeightReachesTheLogits(t *testing.T) {
	eachTier(t, func(t *testing.T, tier *kernel.Tier) {
		for _, name := range []string{"ffn_up", "attn_q", "attn_k", "attn_v"} {
			for row := range 32 {
				c := spoiled(t, "blk.0."+name+".weight", row, math.NaN())
				m := load(t, c, tier, 1, model.Options{Context: 3, Sequences: 1, FloatCache: row%2 == 0})
				if logit := inBatches(m, []int32{1, 2, 3}, 3)[2][0]; !math.IsNaN(float64(logit)) {
					t.Fatalf("a NaN in row %d of %s gave a logit of %g", row, name, logit)
				}
			}
		}
	})
}

func TestABadJobDoesNotSpoilTheNext(t *testing.T) {
	const badToken, length = 300, 40
	eachTier(t, func(t *testing.T, tier *kernel.Tier) {
		for i, weight := range []float64{math.NaN(), math.NaN(), math.Inf(1), math.Inf(1)} {
			c := spoiled(t, checkpoint.Embedding, badToken, weight)
			m, tokens := load(t, c, tier, 2, model.Options{Context: length, Sequences: 1, FloatCache: i%2 == 0}), randomTokens(1, length)
			want := inBatches(m, tokens, length)
			inBatches(m, slices.Repeat([]int32{badToken}, length), length)
			expectSameBits(t, fmt.Sprint("after ", weight), inBatches(m, tokens, 3), want)
		}
	})
}

func TestMisuseIsAnOrdinaryPanic(t *testing.T) {
	one := model.Span{Tokens: []int32{1}}
	for name, misuse := range map[string]func(*model.Model){
		"two spans of a sequence": func(m *model.Model) { m.Forward([]model.Span{one, one}) },
		"past the context":        func(m *model.Model) { m.Forward([]model.Span{{Position: 3, Tokens: one.Tokens}}) },
		"an unknown token":        func(m *model.Model) { m.Forward([]model.Span{{Tokens: []int32{1 << 20}}}) },
		"after Close":             func(m *model.Model) { m.Close(); m.Forward([]model.Span{one}) },
	} {
		t.Run(name, func(t *testing.T) {
			m := load(t, modeltest.New(t, batchShapes[0]), kernel.Tiers()[0], 1, model.Options{Context: 3, Sequences: 1})
			defer func() {
				if recover() == nil {
					t.Error("no panic")
				}
			}()
			misuse(m)
		})
	}
}
