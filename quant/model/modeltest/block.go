package modeltest

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
)

// BlockDrafter returns a drafter of two layers for a target of that shape. DFlash reads the outputs of its first two layers, and has a
// block of 8 and a window of 40. DSpark reads its embeddings and its third layer, has a block of 7, and is mostly confident.
func BlockDrafter(t testing.TB, target Options, dspark bool) *checkpoint.Checkpoint {
	t.Helper()
	b := builder{Options: target.withDefaults(), rng: rand.New(rand.NewPCG(target.Seed, 1))}
	b.Architecture, b.Layers = checkpoint.BlockDrafter, 2
	b.meta = b.Options.meta()
	b.meta[checkpoint.BlockMask] = uint32(b.Vocab - 3)
	b.set("target_layers", []int32{1, 2})
	b.matrix("fc.weight", 2*b.Width, b.Width, 1)
	b.vector("enc.output_norm.weight", b.Width, 1)
	b.vector("output_norm.weight", b.Width, 1)
	for i := range b.Layers {
		b.attention(layerPrefix(i), true)
		b.feedForward(layerPrefix(i))
	}
	if dspark {
		b.dspark()
	} else {
		b.set("block_size", uint32(8))
		b.set("attention.sliding_window", uint32(40))
		b.set("attention.sliding_window_pattern", []bool{true, false})
	}
	return assemble(t, b.meta, b.tensors)
}

func (b *builder) dspark() {
	const rank = 256
	b.set("block_size", uint32(7))
	b.set("target_layers", []int32{0, 3})
	b.matrix("markov_w1.weight", rank, b.Vocab, 16)
	b.matrix("markov_w2.weight", rank, b.Vocab, 1)
	b.Format = quant.F32
	b.matrix("conf_proj.weight", b.Width+rank, 1, 1)
	b.vector("conf_proj.bias", 1, 1)
}

// WithPredictionHead returns a model whose last layer attends, with a multi-token prediction head after that.
func WithPredictionHead(t testing.TB, o Options) *checkpoint.Checkpoint {
	t.Helper()
	c := New(t, o)
	o.Seed++
	b := builder{Options: o.withDefaults(), rng: rand.New(rand.NewPCG(o.Seed, 1)), meta: c.Meta, tensors: c.Tensors}
	layers, _ := c.Meta.Int(b.Architecture + ".block_count")
	last, head := layerPrefix(int(layers)-1), layerPrefix(int(layers))
	for _, x := range New(t, o).Tensors {
		if part, ok := strings.CutPrefix(x.Name, last); ok {
			b.tensors = append(b.tensors, x.Renamed(head+part))
		}
	}
	b.matrix(head+"nextn.eh_proj.weight", 2*b.Width, b.Width, 1)
	for _, part := range []string{"enorm", "hnorm", "shared_head_norm"} {
		b.vector(head+"nextn."+part+".weight", b.Width, 1)
	}
	b.set("block_count", uint32(layers+1))
	b.set("nextn_predict_layers", uint32(1))
	return assemble(t, b.meta, b.tensors)
}

// Favouring returns a model with an untied head that mostly chooses among some tokens. So does any
// network that shares the head, and random drafts are often right.
func Favouring(t testing.TB, c *checkpoint.Checkpoint, tokens ...int) *checkpoint.Checkpoint {
	t.Helper()
	head := c.Tensor(checkpoint.Output)
	weights, err := head.Floats()
	if err != nil {
		t.Fatal(err)
	}
	for i := range weights {
		if slices.Contains(tokens, i/head.Cols()) {
			weights[i] *= 8
		}
	}
	data := make([]byte, head.Size())
	quant.Quantize(head.Format, data, weights)
	tensors := slices.Clone(c.Tensors)
	tensors[slices.Index(tensors, head)] = checkpoint.NewTensor(head.Name, head.Format, head.Shape, data)
	return assemble(t, c.Meta, tensors)
}

func assemble(t testing.TB, meta checkpoint.Meta, tensors []*checkpoint.Tensor) *checkpoint.Checkpoint {
	t.Helper()
	c, err := checkpoint.New(meta, tensors)
	if err != nil {
		t.Fatal(err)
	}
	return c
}
