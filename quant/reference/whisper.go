package reference

import (
	"cmp"
	"slices"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/model"
)

// Whisper returns the encoder's output for a window of levels, which lie a frame
// after another, and the decoder's logits of the token that follows each of tokens.
func Whisper(c *checkpoint.Checkpoint, levels []float32, tokens []int32) (encoded []float32, logits [][]float32, err error) {
	config, err := model.ReadWhisperConfig(c)
	if err != nil {
		return nil, nil, err
	}
	e, d := newEncoder(c, config.Encoder), newEncoder(c, config.Decoder)
	x := e.convolve("a.conv2", e.convolve("a.conv1", slices.Collect(slices.Chunk(levels, config.Mels)), 1), 2)
	heard := e.preNorm(combine(x, e.table("a.position_embd"), add))
	return slices.Concat(heard...), d.transcribe(heard, tokens), cmp.Or(e.err, d.err)
}

// convolve takes every stride-th frame with its two neighbours through a matrix and GELU.
func (m *encoder) convolve(name string, x sequence, stride int) (out sequence) {
	edge := sequence{make([]float32, len(x[0]))}
	padded := slices.Concat(edge, x, edge)
	for p := 0; p < len(x); p += stride {
		out = append(out, slices.Concat(padded[p:p+3]...))
	}
	out = m.linear(name, out)
	return combine(out, out, func(v, _ float32) float32 { return activate(kernel.GELU, float64(v)) })
}

func (m *encoder) transcribe(heard sequence, tokens []int32) sequence {
	x := combine(m.embed(tokens), m.table("position_embd"), add)
	for i := range m.shape.Layers {
		self, cross := m.layer(i)+"attn", m.layer(i)+"cross_attn"
		normed := m.normalize(self+"_norm", x)
		x = combine(x, m.attendTo(self, normed, normed, func(p int) int { return p + 1 }), add)
		x = combine(x, m.attendTo(cross, m.normalize(cross+"_norm", x), heard, func(int) int { return len(heard) }), add)
		x = combine(x, m.perceptron(m.layer(i), m.normalize(m.layer(i)+"ffn_norm", x)), add)
	}
	return multiply(m.read(m.weights.Head()), m.normalize("output_norm", x))
}

// attendTo has each position of x attend to as much of source as it sees.
func (m *encoder) attendTo(name string, x, source sequence, sees func(position int) int) sequence {
	q, k, v := m.linear(name+"_q", x), m.linear(name+"_k", source), m.linear(name+"_v", source)
	out := make(sequence, len(x))
	for h := range m.shape.Heads {
		keys, values := m.head(k, h), m.head(v, h)
		for p, query := range m.head(q, h) {
			out[p] = append(out[p], attend(query, keys[:sees(p)], values[:sees(p)])...)
		}
	}
	return m.linear(name+"_output", out)
}
