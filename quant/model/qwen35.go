package model

import (
	"slices"
	"strings"

	"github.com/pipit/pipit/quant/checkpoint"
)

// describeQwen35 makes every few layers gated attention, and the others DeltaNet. The three axes
// of its rotation all have the same position in text, so it is an ordinary one.
func describeQwen35(r *configReader) {
	r.Predictors = r.count("nextn_predict_layers", len(r.Layers)-1)
	r.Layers = r.Layers[:len(r.Layers)-r.Predictors]
	recurrent := r.recurrentLayers()
	a, d := r.fullAttention(max(slices.Index(recurrent, false), 0), true, true), r.deltaNet()
	a.Gated = true
	r.setLayers(func(i int) Mixer {
		if recurrent[i] {
			return d
		}
		return a
	})
}

// recurrentLayers reads the list of DeltaNet layers, or else the interval between the others.
func (r *configReader) recurrentLayers() []bool {
	if listed := r.flags("attention.recurrent_layers"); listed != nil {
		return listed
	}
	interval, each := r.size("full_attention_interval", 4, maxLayers), make([]bool, len(r.Layers))
	for i := range each {
		each[i] = (i+1)%interval != 0
	}
	return each
}

func adaptQwen35(r *configReader, t *checkpoint.Tensor) []*checkpoint.Tensor {
	switch {
	case strings.HasPrefix(t.Name, "mtp."): // Ollama keeps the predictor in transformers' form
		return nil
	case strings.HasSuffix(t.Name, ".ssm_dt"): // and has this name
		t = t.Renamed(t.Name + ".bias")
	case strings.HasSuffix(t.Name, ".attn_q.weight"):
		dim := r.size("attention.key_length", 0, maxHeadDim)
		return r.split(t, max(1, t.Rows()/(2*dim)), piece{"attn_q", dim}, piece{"attn_gate", dim})
	}
	return []*checkpoint.Tensor{t.Renamed(strings.Replace(t.Name, "post_attention_norm", "ffn_norm", 1))}
}
