package model

import (
	"math"

	"github.com/pipit/pipit/quant/checkpoint"
)

func describeGemma3(r *configReader) {
	windowed, a := r.gemma(), r.attention(0, "")
	a.QKNorm, a.Scale = true, inverseRoot(checkpoint.Gemma3ScoreDivisor(len(r.Layers), r.Width, a.Heads, a.HeadDim))
	local := a
	local.Window, local.Rope = r.window(), r.plainRope(a.HeadDim, "", r.ropeBase("_swa"), true)
	a.Rope = r.rope(a.HeadDim, true)
	r.setLayers(func(i int) Mixer {
		if windowed(i) {
			return local
		}
		return a
	})
}

// describeGemma4 has larger heads in the layers without a window. The last layers have no keys and values of their own.
func describeGemma4(r *configReader) {
	windowed, owners := r.gemma(), len(r.Layers)-r.count("attention.shared_kv_layers", len(r.Layers))
	r.LayerInput, r.LayerGains = r.whole("per-layer input", r.count("embedding_length_per_layer_input", maxWidth/len(r.Layers))), true
	global := r.rope(r.attention(0, "").HeadDim, true)
	local := r.plainRope(r.attention(0, "_swa").HeadDim, "_swa", r.ropeBase("_swa"), true)
	cached := map[HeadShape]bool{}
	r.setLayers(func(i int) Mixer {
		a := r.attention(i, "")
		if a.Rope = global; windowed(i) {
			a = r.attention(i, "_swa")
			a.Window, a.Rope = r.window(), local
		}
		a.Scale, a.QKNorm, a.ValueNorm, a.Borrows = 1, true, true, i >= owners
		if a.Borrows && !cached[a.HeadShape] {
			r.refuse("layer %d shares keys and values, and no earlier layer of its shape has any", i)
		}
		cached[a.HeadShape] = true
		return a
	})
	if r.from.Tensor(checkpoint.RopeFactors) == nil {
		r.refuse("tensor %s is missing", checkpoint.RopeFactors)
	}
}

// gemma reads what both have, and returns which layers have a window.
func (r *configReader) gemma() (windowed func(layer int) bool) {
	r.EmbeddingScale, r.GeGLU, r.PostNorms = float32(math.Sqrt(float64(r.Width))), true, true
	if limit, _ := r.meta.Float(r.prefix + "final_logit_softcapping"); limit != 0 {
		r.SoftCap = float32(r.number("final_logit_softcapping", 0))
	}
	const key = "attention.sliding_window_pattern"
	if each := r.flags(key); each != nil {
		return func(layer int) bool { return each[layer] }
	}
	period, some := r.size(key, 6, maxLayers), r.window() > 0
	return func(layer int) bool { return some && (layer+1)%period != 0 }
}
