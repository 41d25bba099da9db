package model

import "math"

// Attention is the shape of causal grouped-query attention.
type Attention struct {
	HeadShape
	Rope       *Rope // or nil; layers that turn alike have the same one
	QKVBias    bool  // attn_q, attn_k and attn_v have biases
	OutputBias bool  // attn_output has a bias
	QKNorm     bool  // each query and key head is normalized before it is rotated
	ValueNorm  bool  // each value head is normalized, without weights
	Gated      bool  // the output is multiplied by the sigmoid of attn_gate's, before attn_output
	Borrows    bool  // the keys and values are those of the last layer of this HeadShape that has its own
}

// HeadShape is what layers must have in common to share a cache.
type HeadShape struct {
	Heads, KVHeads, HeadDim int
	Window                  int     // positions that a token sees, its own included; 0 for all
	Scale                   float32 // from a query's product with a key to its score
}

// attention reads a layer's heads and biases. The keys for the heads' size end in suffix.
func (r *configReader) attention(layer int, suffix string) (a Attention) {
	a.Heads = r.sizeAt("attention.head_count", layer, 0, maxWidth/maxHeadDim)
	a.KVHeads = r.sizeAt("attention.head_count_kv", layer, a.Heads, a.Heads)
	a.HeadDim = r.size("attention.key_length"+suffix, r.Width/a.Heads, maxWidth)
	a.Scale = inverseRoot(a.HeadDim)
	name := layerNames("", layer)
	a.QKVBias, a.OutputBias = r.from.Tensor(name("attn_q.bias")) != nil, r.from.Tensor(name("attn_output.bias")) != nil
	switch valueDim := r.size("attention.value_length"+suffix, a.HeadDim, maxWidth); {
	case valueDim != a.HeadDim:
		r.refuse("keys of %d dimensions with values of %d are not supported", a.HeadDim, valueDim)
	case a.Heads%a.KVHeads != 0:
		r.refuse("%d query heads cannot share %d key heads equally", a.Heads, a.KVHeads)
	}
	r.checkHeadDim(a.HeadDim)
	r.whole("attention", a.Heads*a.HeadDim)
	return a
}

// window is 0 if the model has none.
func (r *configReader) window() int { return r.count("attention.sliding_window", math.MaxInt32) }

func inverseRoot(n int) float32 { return float32(1 / math.Sqrt(float64(n))) }

// sharers is the number of query heads for each key head.
func (h *HeadShape) sharers() int { return h.Heads / h.KVHeads }

// Oldest is the first position that a token sees.
func (h *HeadShape) Oldest(position int) int {
	if h.Window == 0 {
		return 0
	}
	return max(0, position+1-h.Window)
}

func (a Attention) list(s *shapes, c *Config, name namer) {
	q, kv := a.Heads*a.HeadDim, a.KVHeads*a.HeadDim
	s.need(name("attn_q.weight"), c.Width, q)
	s.needIf(a.QKVBias, name("attn_q.bias"), q)
	s.needIf(a.QKNorm, name("attn_q_norm.weight"), a.HeadDim)
	s.needIf(a.Gated, name("attn_gate.weight"), c.Width, q)
	s.need(name("attn_output.weight"), q, c.Width)
	s.needIf(a.OutputBias, name("attn_output.bias"), c.Width)
	if a.Rope != nil {
		for _, table := range a.Rope.tables {
			s.allow(table, len(a.Rope.Frequencies))
		}
	}
	own := s.needIf
	if a.Borrows {
		own = s.allowIf // some files keep them, unused
	}
	for _, part := range []string{"attn_k", "attn_v"} {
		own(true, name(part+".weight"), c.Width, kv)
		own(a.QKVBias, name(part+".bias"), kv)
	}
	own(a.QKNorm, name("attn_k_norm.weight"), a.HeadDim)
}

func (a Attention) layOut(l *loader, c *Config, name namer, before norm) mixer {
	out := &attention{Attention: a, queryNorm: l.norm(name("attn_q_norm"), c.NormEps)}
	matrices := []string{name("attn_q")}
	if a.Gated {
		matrices = append(matrices, name("attn_gate"))
	}
	out.asking = len(matrices)
	if !a.Borrows {
		matrices, out.keyNorm = append(matrices, name("attn_k"), name("attn_v")), l.norm(name("attn_k_norm"), c.NormEps)
	}
	if a.ValueNorm {
		out.valueNorm = l.plainNorm(a.HeadDim, c.NormEps)
	}
	out.qkv, out.output = l.projection(before, matrices...), l.projection(norm{}, name("attn_output"))
	out.output.after = l.norm(name("post_attention_norm"), c.NormEps)
	return out
}
