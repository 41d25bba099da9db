package model

func describeLlama(r *configReader) { r.uniform(false, false) }

func describeQwen2(r *configReader) { r.uniform(true, false) }

func describeQwen3(r *configReader) { r.uniform(true, true) }

// uniform gives every layer the same attention over the whole sequence.
func (r *configReader) uniform(splitRope, qkNorm bool) {
	a := r.fullAttention(0, splitRope, qkNorm)
	r.setLayers(func(int) Mixer { return a })
}

// fullAttention reads a layer that attends to the whole sequence.
func (r *configReader) fullAttention(layer int, splitRope, qkNorm bool) Attention {
	if window := r.window(); window > 0 && window < r.Context {
		r.refuse("sliding-window attention is not supported for %s, and this model has a window of %d", r.Architecture, window)
	}
	a := r.attention(layer, "")
	a.Rope, a.QKNorm = r.rope(a.HeadDim, splitRope), qkNorm
	return a
}
