package model

import (
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
)

type weights struct {
	embedding kernel.Matrix
	layers    []layer
	head      projection
}

type layer struct {
	block
	queryNorm, keyNorm norm
}

// decoder lays out the weights of llama, qwen2 and qwen3, which differ only in the tensors
// that they have. The order is the order of use, so that prefetching runs on from one to the next.
func (l *loader) decoder(c Config) (w weights) {
	for i := range c.Layers {
		name := layerNames("", i)
		rms := func(part string) norm { return l.norm(name(part), c.NormEps) }
		w.layers = append(w.layers, layer{queryNorm: rms("attn_q_norm"), keyNorm: rms("attn_k_norm"), block: block{
			qkv:    l.projection(rms("attn_norm"), name("attn_q"), name("attn_k"), name("attn_v")),
			output: l.projection(norm{}, name("attn_output")),
			ffn:    l.feedForward(rms("ffn_norm"), name, 0),
		}})
	}
	if last := l.norm("output_norm", c.NormEps); l.from.Tensor(checkpoint.Output) == nil {
		w.head = l.projection(last, "token_embd")
		w.embedding = w.head.parts[0].Matrix
	} else {
		w.head = l.projection(last, "output")
		w.embedding = l.matrix(checkpoint.Embedding)
	}
	return w
}

// shapes lists a decoder's tensors.
func (c Config) shapes() *shapes {
	s, q, kv := newShapes(), c.Heads*c.HeadDim, c.KVHeads*c.HeadDim
	s.need(checkpoint.Embedding, c.Width, c.Vocab)
	s.need("output_norm.weight", c.Width)
	s.allow(checkpoint.Output, c.Width, c.Vocab)
	s.allow(checkpoint.RopeFactors, c.HeadDim/2)
	for i := range c.Layers {
		need := func(wanted bool, part string, shape ...int) {
			if wanted {
				s.need(layerNames("", i)(part), shape...)
			}
		}
		need(true, "attn_norm.weight", c.Width)
		need(true, "ffn_norm.weight", c.Width)
		for part, rows := range map[string]int{"attn_q": q, "attn_k": kv, "attn_v": kv} {
			need(true, part+".weight", c.Width, rows)
			need(c.QKVBias, part+".bias", rows)
		}
		need(c.QKNorm, "attn_q_norm.weight", c.HeadDim)
		need(c.QKNorm, "attn_k_norm.weight", c.HeadDim)
		need(true, "attn_output.weight", q, c.Width)
		need(c.OutputBias, "attn_output.bias", c.Width)
		need(true, "ffn_gate.weight", c.Width, c.FFN)
		need(true, "ffn_up.weight", c.Width, c.FFN)
		need(true, "ffn_down.weight", c.FFN, c.Width)
	}
	return s
}
