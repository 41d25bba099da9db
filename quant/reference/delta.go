package reference

import (
	"math"
	"slices"

	"github.com/pipit/pipit/quant/model"
)

// deltaNet is linear attention by the gated delta rule.
func (m *transformer) deltaNet(layer string, d model.DeltaNet, x sequence) sequence {
	mixed := m.convolve(layer+"ssm_conv1d", m.linear(layer+"attn_qkv", x))
	mixed = combine(mixed, mixed, func(v, _ float32) float32 { return silu(v) })
	steps, strengths := m.linear(layer+"ssm_alpha", x), m.linear(layer+"ssm_beta", x)
	rates, biases := m.read(m.weights.Tensor(layer+"ssm_a")), m.read(m.weights.Tensor(layer+"ssm_dt.bias"))
	out := make(sequence, len(x))
	for h := range d.ValueHeads {
		queries := each(head(mixed, h%d.KeyHeads, d.HeadDim), unit)
		keys := each(head(mixed, d.KeyHeads+h%d.KeyHeads, d.HeadDim), unit)
		state := make([]float32, d.HeadDim*d.HeadDim)
		for p, value := range head(mixed, 2*d.KeyHeads+h, d.HeadDim) {
			decay := exp(rates[h] * float32(math.Log1p(math.Exp(float64(steps[p][h]+biases[h])))))
			remember(state, keys[p], value, decay, 1/(1+exp(-strengths[p][h])))
			for row := range slices.Chunk(state, d.HeadDim) {
				out[p] = append(out[p], dot(row, queries[p])/float32(math.Sqrt(float64(d.HeadDim))))
			}
		}
	}
	gated := combine(m.norm(layer+"ssm_norm", out), m.linear(layer+"attn_gate", x), func(v, gate float32) float32 { return v * silu(gate) })
	return m.linear(layer+"ssm_out", gated)
}

// remember decays a matrix, and then moves its product with key some of the way to value.
func remember(state, key, value []float32, decay, strength float32) {
	for i, v := range value {
		row := state[i*len(key):][:len(key)]
		change := strength * (v - decay*dot(row, key))
		for j, k := range key {
			row[j] = decay*row[j] + change*k
		}
	}
}

func unit(x []float32) (out []float32) {
	length := float32(math.Sqrt(float64(dot(x, x) + model.UnitEpsilon)))
	for _, v := range x {
		out = append(out, v/length)
	}
	return out
}
