package reference

import (
	"math"

	"github.com/pipit/pipit/quant/checkpoint"
)

// layerInputs returns Gemma 4's embeddings of the tokens for all layers, side by side, or nil.
func (m *transformer) layerInputs(tokens []int32, embedded sequence) sequence {
	if m.LayerInput == 0 {
		return nil
	}
	table, rows := m.weights.Tensor(checkpoint.LayerEmbedding), make(sequence, len(tokens))
	for p, id := range tokens {
		rows[p] = m.read(table.Stripes(table.Name, int(id), 1, table.Rows()))
	}
	projected := m.norm("per_layer_proj_norm", scale(m.linear("per_layer_model_proj", embedded), 1/root(m.Width)))
	return scale(combine(projected, scale(rows, root(m.LayerInput)), add), 1/root(2))
}

// admit adds a layer's input to the stream, gated by the stream.
func (m *transformer) admit(layer string, x, input sequence) sequence {
	return m.join(x, layer+"post_norm", m.linear(layer+"proj", combine(m.linear(layer+"inp_gate", x), input, m.gate)))
}

func root(n int) float32 { return float32(math.Sqrt(float64(n))) }
