// Package reference runs a model in plain float32, one step after another, as the papers describe it.
// It is slow, and it is the oracle for the fast code.
package reference

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/model"
)

// sequence holds one vector for each position.
type sequence = [][]float32

// Logits returns, for each position of tokens, the logits of the token that follows it.
// It keeps one tensor in memory at a time.
func Logits(c *checkpoint.Checkpoint, tokens []int32) ([][]float32, error) {
	m, err := newTransformer(c, tokens)
	if err != nil {
		return nil, err
	}
	logits := m.forward(tokens)
	if m.err != nil {
		return nil, m.err
	}
	return logits, nil
}

// newTransformer checks a model, and that it has the tokens.
func newTransformer(c *checkpoint.Checkpoint, tokens []int32) (*transformer, error) {
	config, err := model.ReadConfig(c)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(tokens, func(id int32) bool { return id < 0 || int(id) >= config.Vocab }); i >= 0 {
		return nil, fmt.Errorf("token %d is outside the vocabulary of %d", tokens[i], config.Vocab)
	}
	if c, err = model.Canonical(c); err != nil {
		return nil, err
	}
	return &transformer{Config: config, weights: c, cached: map[model.HeadShape][2]sequence{}}, nil
}

type transformer struct {
	model.Config
	weights *checkpoint.Checkpoint
	cached  map[model.HeadShape][2]sequence // the latest keys and values
	horizon int                             // a position that earlier ones see too, as in a drafter's block
	err     error                           // from the first read that failed
}

func (m *transformer) forward(tokens []int32) sequence {
	streams := m.streams(tokens)
	logits := multiply(m.read(m.weights.Head()), m.norm("output_norm", streams[len(streams)-1]))
	if m.SoftCap == 0 {
		return logits
	}
	return combine(logits, logits, func(x, _ float32) float32 { return m.SoftCap * float32(math.Tanh(float64(x/m.SoftCap))) })
}

// streams returns the residual stream after each layer.
func (m *transformer) streams(tokens []int32) (after []sequence) {
	x := scale(m.embed(tokens), cmp.Or(m.EmbeddingScale, 1))
	inputs := m.layerInputs(tokens, x)
	for i, shape := range m.Layers {
		layer := fmt.Sprintf("blk.%d.", i)
		x = m.block(layer, shape, x)
		if inputs != nil {
			x = m.admit(layer, x, head(inputs, i, m.LayerInput))
		}
		if gain := m.weights.Tensor(layer + "layer_output_scale.weight"); gain != nil {
			x = scale(x, m.read(gain)[0])
		}
		after = append(after, x)
	}
	return after
}

func (m *transformer) block(layer string, shape model.Layer, x sequence) sequence {
	x = m.join(x, layer+"post_attention_norm", m.mix(layer, shape.Mixer, m.norm(layer+"attn_norm", x)))
	return m.join(x, layer+"post_ffw_norm", m.feedForward(layer, m.norm(layer+"ffn_norm", x)))
}

// join adds a branch to the stream, through a norm if the model has such.
func (m *transformer) join(x sequence, norm string, branch sequence) sequence {
	if m.PostNorms {
		branch = m.norm(norm, branch)
	}
	return combine(x, branch, add)
}

func (m *transformer) mix(layer string, mixer model.Mixer, x sequence) sequence {
	switch shape := mixer.(type) {
	case model.Attention:
		return m.attention(layer, shape, x)
	case model.DeltaNet:
		return m.deltaNet(layer, shape, x)
	case model.ShortConv:
		return m.shortConv(layer, x)
	default:
		panic(fmt.Sprintf("reference: no definition of %T", shape))
	}
}

func (m *transformer) embed(tokens []int32) sequence {
	table := m.read(m.weights.Tensor(checkpoint.Embedding))
	x := make(sequence, len(tokens))
	for p, id := range tokens {
		x[p] = slices.Clone(table[int(id)*m.Width:][:m.Width])
	}
	return x
}

// feedForward is SwiGLU or GeGLU.
func (m *transformer) feedForward(layer string, x sequence) sequence {
	gate, up := m.linear(layer+"ffn_gate", x), m.linear(layer+"ffn_up", x)
	return m.linear(layer+"ffn_down", combine(gate, up, m.gate))
}

func (m *transformer) gate(gate, up float32) float32 {
	if m.GeGLU {
		return activate(kernel.GELUTanh, float64(gate)) * up
	}
	return silu(gate) * up
}

// norm is RMSNorm over each run as long as its weights: the whole vector, or one head.
func (m *transformer) norm(name string, x sequence) sequence {
	return m.normWith(m.read(m.weights.Tensor(name+".weight")), x)
}

func (m *transformer) normWith(weights []float32, x sequence) sequence {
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
