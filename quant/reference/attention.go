package reference

import (
	"math"
	"slices"

	"github.com/pipit/pipit/quant/model"
)

// attention is causal grouped-query attention.
func (m *transformer) attention(layer string, a model.Attention, x sequence) sequence {
	if !a.Borrows {
		m.cached[a.HeadShape] = [2]sequence{m.positioned(layer+"attn_k", a, x), m.values(layer, a, x)}
	}
	q, kv := m.positioned(layer+"attn_q", a, x), m.cached[a.HeadShape]
	out := make(sequence, len(x))
	for h := range a.Heads {
		shared := h / (a.Heads / a.KVHeads)
		keys, values := head(kv[0], shared, a.HeadDim), head(kv[1], shared, a.HeadDim)
		for p, query := range head(q, h, a.HeadDim) {
			first, end := a.Oldest(p), max(p, m.horizon)+1
			out[p] = append(out[p], attendScaled(query, keys[first:end], values[first:end], a.Scale)...)
		}
	}
	if a.Gated {
		out = combine(out, m.linear(layer+"attn_gate", x), func(v, gate float32) float32 { return v / (1 + exp(-gate)) })
	}
	return m.linear(layer+"attn_output", out)
}

// positioned returns the queries or the keys.
func (m *transformer) positioned(name string, a model.Attention, x sequence) sequence {
	x = m.linear(name, x)
	if a.QKNorm {
		x = m.norm(name+"_norm", x)
	}
	if a.Rope != nil {
		rotate(x, a.Rope.For(len(x)), a.HeadDim)
	}
	return x
}

func (m *transformer) values(layer string, a model.Attention, x sequence) sequence {
	x = m.linear(layer+"attn_v", x)
	if a.ValueNorm {
		return m.normWith(slices.Repeat([]float32{1}, a.HeadDim), x)
	}
	return x
}

// head returns the part of each vector that belongs to head h.
func head(x sequence, h, dim int) sequence {
	return each(x, func(v []float32) []float32 { return v[h*dim:][:dim] })
}

// rotate turns, in place, the pairs of every head by an angle in proportion to its position.
func rotate(x sequence, rope *model.Rope, headDim int) {
	for p, vector := range x {
		for i, frequency := range rope.Frequencies {
			angle := float64(p) * frequency
			sin, cos := float32(rope.Gain*math.Sin(angle)), float32(rope.Gain*math.Cos(angle))
			a, b := 2*i, 2*i+1
			if rope.Split {
				a, b = i, i+len(rope.Frequencies)
			}
			for head := range slices.Chunk(vector, headDim) {
				head[a], head[b] = head[a]*cos-head[b]*sin, head[a]*sin+head[b]*cos
			}
		}
	}
}
