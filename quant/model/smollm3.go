package model

import "github.com/pipit/pipit/quant/checkpoint"

// describeSmolLM3 is llama, but for some layers that have no positions at all.
func describeSmolLM3(r *configReader) {
	describeLlama(r)
	for i := checkpoint.SmolLM3Period - 1; i < len(r.Layers); i += checkpoint.SmolLM3Period {
		a := r.Layers[i].Mixer.(Attention)
		a.Rope = nil
		r.Layers[i].Mixer = a
	}
}
