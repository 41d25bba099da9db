package model

import (
	"fmt"
	"slices"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
)

type weights struct {
	embedding kernel.Matrix
	layers    []layer
	head      projection
}

type layer struct {
	qkv                projection
	queryNorm, keyNorm []float32 // nil in a model without them
	output             projection
	gateUp             projection
	down               kernel.Matrix
}

// projection is one or more matrices that read the same input, and write side by side.
type projection struct {
	norm      []float32 // applied to the input first, unless nil
	parts     []linear
	encodings []kernel.Encoding // that the parts need, each once
}

type linear struct {
	kernel.Matrix
	bias  []float32 // or nil
	input int       // index into the projection's encodings
	col   int       // where its output starts
}

// decoder lays out the weights of llama, qwen2 and qwen3, which differ only in the tensors
// that they have. The order is the order of use, so that prefetching runs on from one to the next.
func (l *loader) decoder(c Config) (w weights) {
	for i := range c.Layers {
		name := func(part string) string { return fmt.Sprintf("blk.%d.%s", i, part) }
		w.layers = append(w.layers, layer{
			queryNorm: l.vector(name("attn_q_norm.weight")),
			keyNorm:   l.vector(name("attn_k_norm.weight")),
			qkv:       l.projection(name("attn_norm"), name("attn_q"), name("attn_k"), name("attn_v")),
			output:    l.projection("", name("attn_output")),
			gateUp:    l.projection(name("ffn_norm"), name("ffn_gate"), name("ffn_up")),
			down:      l.matrix(name("ffn_down.weight")),
		})
	}
	if l.from.Tensor("output.weight") == nil {
		w.head = l.projection("output_norm", "token_embd")
		w.embedding = w.head.parts[0].Matrix
	} else {
		w.head = l.projection("output_norm", "output")
		w.embedding = l.matrix(checkpoint.Embedding)
	}
	return w
}

func (l *loader) projection(norm string, matrices ...string) projection {
	p, col := projection{norm: l.vector(norm + ".weight")}, 0
	for _, name := range matrices {
		part := linear{bias: l.vector(name + ".bias"), Matrix: l.matrix(name + ".weight"), col: col}
		if !slices.Contains(p.encodings, part.Encoding()) {
			p.encodings = append(p.encodings, part.Encoding())
		}
		part.input = slices.Index(p.encodings, part.Encoding())
		p.parts, col = append(p.parts, part), col+part.Rows
	}
	return p
}
