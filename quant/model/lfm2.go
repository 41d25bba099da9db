package model

import (
	"slices"
	"strings"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
)

// describeLFM2 makes a short convolution of each layer that has no key heads.
func describeLFM2(r *configReader) {
	kvHeads, _ := r.meta.Ints(r.prefix + "attention.head_count_kv")
	first := slices.IndexFunc(kvHeads, func(n int32) bool { return n > 0 })
	if len(kvHeads) != len(r.Layers) || first < 0 {
		r.fail("attention.head_count_kv", "a number for each layer, not all of them 0")
		return
	}
	a, conv := r.fullAttention(first, true, true), ShortConv{Taps: r.size("shortconv.l_cache", 0, kernel.Taps)}
	r.setLayers(func(i int) Mixer {
		if kvHeads[i] > 0 {
			return a
		}
		return conv
	})
	// Ollama's files state the width from before the model's own rule cuts it by a third.
	if rows := rowsOf(r.from, "blk.0.ffn_gate.weight"); rows > 0 && rows < r.Layers[0].FFN {
		for i := range r.Layers {
			r.Layers[i].FFN = r.whole("feed-forward", rows)
		}
	}
}

// adaptLFM2 renames the last norm, which despite its name has nothing to do with the embedding.
func adaptLFM2(_ *configReader, t *checkpoint.Tensor) []*checkpoint.Tensor {
	return []*checkpoint.Tensor{t.Renamed(strings.Replace(t.Name, "token_embd_norm", "output_norm", 1))}
}
