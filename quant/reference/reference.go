// Package reference runs a model in plain float32, one step after another, as the papers describe it.
// It is slow, and it is the oracle for the fast code.
package reference

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/model"
)

// sequence holds one vector for each position.
type sequence = [][]float32

// Logits returns, for each position of tokens, the logits of the token that follows it.
// It keeps one tensor in memory at a time.
func Logits(c *checkpoint.Checkpoint, tokens []int32) ([][]float32, error) {
	config, err := model.ReadConfig(c)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(tokens, func(id int32) bool { return id < 0 || int(id) >= config.Vocab }); i >= 0 {
		return nil, fmt.Errorf("token %d is outside the vocabulary of %d", tokens[i], config.Vocab)
	}
	m := &transformer{Config: config, weights: c}
	logits := m.forward(tokens)
	if m.err != nil {
		return nil, m.err
	}
	return logits, nil
}

type transformer struct {
	model.Config
	weights *checkpoint.Checkpoint
	err     error // from the first read that failed
}

func (m *transformer) forward(tokens []int32) sequence {
	x := m.embed(tokens)
	for i := range m.Layers {
		layer := fmt.Sprintf("blk.%d.", i)
		x = combine(x, m.attention(layer, m.norm(layer+"attn_norm", x)), add)
		x = combine(x, m.feedForward(layer, m.norm(layer+"ffn_norm", x)), add)
	}
	return multiply(m.read(m.weights.Head()), m.norm("output_norm", x))
}

func (m *transformer) embed(tokens []int32) sequence {
	table := m.read(m.weights.Tensor(checkpoint.Embedding))
	x := make(sequence, len(tokens))
	for p, id := range tokens {
		x[p] = slices.Clone(table[int(id)*m.Width:][:m.Width])
	}
	return x
}

// attention is causal grouped-query attention with rotary positions.
func (m *transformer) attention(layer string, x sequence) sequence {
	q, k, v := m.linear(layer+"attn_q", x), m.linear(layer+"attn_k", x), m.linear(layer+"attn_v", x)
	if m.QKNorm {
		q, k = m.norm(layer+"attn_q_norm", q), m.norm(layer+"attn_k_norm", k)
	}
	m.rotate(q)
	m.rotate(k)
	out := make(sequence, len(x))
	for h := range m.Heads {
		shared := h / (m.Heads / m.KVHeads)
		keys, values := m.head(k, shared), m.head(v, shared)
		for p, query := range m.head(q, h) {
			out[p] = append(out[p], attend(query, keys[:p+1], values[:p+1])...)
		}
	}
	return m.linear(layer+"attn_output", out)
}

// feedForward is SwiGLU.
func (m *transformer) feedForward(layer string, x sequence) sequence {
	gate, up := m.linear(layer+"ffn_gate", x), m.linear(layer+"ffn_up", x)
	return m.linear(layer+"ffn_down", combine(gate, up, func(g, u float32) float32 { return silu(g) * u }))
}

// head returns the part of each vector that belongs to head h.
func (m *transformer) head(x sequence, h int) sequence {
	return each(x, func(v []float32) []float32 { return v[h*m.HeadDim:][:m.HeadDim] })
}

// rotate turns, in place, every pair of every head by an angle in proportion to its position.
func (m *transformer) rotate(x sequence) {
	for p, vector := range x {
		for i, frequency := range m.Rope.Frequencies {
			angle := float64(p) * frequency
			sin, cos := float32(m.Rope.Gain*math.Sin(angle)), float32(m.Rope.Gain*math.Cos(angle))
			a, b := 2*i, 2*i+1
			if m.Rope.Split {
				a, b = i, i+m.HeadDim/2
			}
			for head := range slices.Chunk(vector, m.HeadDim) {
				head[a], head[b] = head[a]*cos-head[b]*sin, head[a]*sin+head[b]*cos
			}
		}
	}
}

// norm is RMSNorm over each run as long as its weights: the whole vector, or one head.
func (m *transformer) norm(name string, x sequence) sequence {
	weights := m.read(m.weights.Tensor(name + ".weight"))
	return each(x, func(vector []float32) (out []float32) {
		for run := range slices.Chunk(vector, len(weights)) {
			rms := float32(math.Sqrt(float64(dot(run, run)/float32(len(run)) + m.NormEps)))
			for i, v := range run {
				out = append(out, v/rms*weights[i])
			}
		}
		return out
	})
}

func (m *transformer) linear(name string, x sequence) sequence {
	y := multiply(m.read(m.weights.Tensor(name+".weight")), x)
	if bias := m.weights.Tensor(name + ".bias"); bias != nil {
		return combine(y, slices.Repeat(sequence{m.read(bias)}, len(y)), add)
	}
	return y
}

// read returns a tensor's weights, or zeros after recording why it could not.
func (m *transformer) read(t *checkpoint.Tensor) []float32 {
	weights, err := t.Floats()
	if err != nil {
		m.err = cmp.Or(m.err, err)
		return make([]float32, t.Rows()*t.Cols())
	}
	return weights
}
