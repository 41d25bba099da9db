package reference

import (
	"fmt"
	"math"
	"slices"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/model"
)

// Embed returns a bert model's vector for a text.
func Embed(c *checkpoint.Checkpoint, tokens []int32) ([]float32, error) {
	config, err := model.ReadEmbedderConfig(c)
	if err != nil {
		return nil, err
	}
	m := newEncoder(c, config.StackConfig)
	x := combine(m.embed(tokens), slices.Repeat(m.table("token_types")[:1], len(tokens)), add)
	x = m.postNorm(m.normalize("token_embd_norm", combine(x, m.table("position_embd"), add)))
	vector := map[model.Pooling][]float32{model.PoolMean: mean(x), model.PoolFirst: x[0], model.PoolLast: x[len(x)-1]}[config.Pooling]
	if length := float32(math.Sqrt(float64(dot(vector, vector)))); config.Normalize {
		for i := range vector {
			vector[i] /= length
		}
	}
	return vector, m.err
}

// Classify returns a vit model's logits for pixel values of the shape [3, size, size].
func Classify(c *checkpoint.Checkpoint, pixels []float32) ([]float32, error) {
	config, err := model.ReadClassifierConfig(c)
	if err != nil {
		return nil, err
	}
	m := newEncoder(c, config.StackConfig)
	x := append(m.table("class_embd"), m.linear("patch_embd", patches(config.TowerConfig, pixels))...)
	x = m.preNorm(combine(x, m.table("position_embd"), add))
	return m.linear("output", x[:1])[0], m.err
}

// See returns a smolvlm model's embeddings of a tile, one after another.
func See(c *checkpoint.Checkpoint, pixels []float32) ([]float32, error) {
	config, err := model.ReadVisionConfig(c)
	if err != nil {
		return nil, err
	}
	m, side, by := newEncoder(c, config.StackConfig), config.Side(), config.Merge
	x := m.preNorm(combine(m.linear("v.patch_embd", patches(config.TowerConfig, pixels)), m.table("v.position_embd"), add))
	merged := make(sequence, config.Embeddings())
	for p, vector := range x {
		square := p/side/by*(side/by) + p%side/by
		merged[square] = append(merged[square], vector...)
	}
	return slices.Concat(m.linear("mm.connector", merged)...), m.err
}

// patches cuts an image into squares, row by row. Pixels past the last whole square are left out.
func patches(c model.TowerConfig, pixels []float32) sequence {
	size, side := c.Image.Size, c.Side()
	x := make(sequence, side*side)
	for i, value := range pixels {
		if row, col := i/size%size/c.Patch, i%size/c.Patch; row < side && col < side {
			x[row*side+col] = append(x[row*side+col], value)
		}
	}
	return x
}

type encoder struct {
	transformer
	shape model.StackConfig
}

func newEncoder(c *checkpoint.Checkpoint, s model.StackConfig) *encoder {
	return &encoder{transformer{Config: model.Config{Width: s.Width}, weights: c}, s}
}

func (m *encoder) head(x sequence, h int) sequence { return head(x, h, m.Width/m.shape.Heads) }

func (m *encoder) layer(i int) string { return fmt.Sprintf("%sblk.%d.", m.shape.Prefix, i) }

func (m *encoder) preNorm(x sequence) sequence {
	for i := range m.shape.Layers {
		x = combine(x, m.attendAll(m.layer(i), m.normalize(m.layer(i)+"attn_norm", x)), add)
		x = combine(x, m.perceptron(m.layer(i), m.normalize(m.layer(i)+"ffn_norm", x)), add)
	}
	return m.normalize(m.shape.Prefix+"output_norm", x)
}

func (m *encoder) postNorm(x sequence) sequence {
	for i := range m.shape.Layers {
		x = m.normalize(m.layer(i)+"attn_output_norm", combine(x, m.attendAll(m.layer(i), x), add))
		x = m.normalize(m.layer(i)+"layer_output_norm", combine(x, m.perceptron(m.layer(i), x), add))
	}
	return x
}

// attendAll is attention in both directions.
func (m *encoder) attendAll(layer string, x sequence) sequence {
	q, k, v := m.linear(layer+"attn_q", x), m.linear(layer+"attn_k", x), m.linear(layer+"attn_v", x)
	out := make(sequence, len(x))
	for h := range m.shape.Heads {
		keys, values := m.head(k, h), m.head(v, h)
		for p, query := range m.head(q, h) {
			out[p] = append(out[p], attend(query, keys, values)...)
		}
	}
	return m.linear(layer+"attn_output", out)
}

func (m *encoder) perceptron(layer string, x sequence) sequence {
	up := m.linear(layer+"ffn_up", x)
	for _, vector := range up {
		for i, v := range vector {
			vector[i] = activate(m.shape.Activation, float64(v))
		}
	}
	return m.linear(layer+"ffn_down", up)
}

func activate(a kernel.Activation, x float64) float32 {
	if a == kernel.GELUTanh {
		return float32(x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))))
	}
	return float32(x / 2 * (1 + math.Erf(x/math.Sqrt2)))
}

// normalize is LayerNorm.
func (m *encoder) normalize(name string, x sequence) sequence {
	weight, bias := m.table(name)[0], m.read(m.weights.Tensor(name+".bias"))
	return each(x, func(vector []float32) (out []float32) {
		var sum, squares float32
		n := float32(len(vector))
		for _, v := range vector {
			sum += v
		}
		for _, v := range vector {
			squares += (v - sum/n) * (v - sum/n)
		}
		deviation := float32(math.Sqrt(float64(squares/n + m.shape.NormEps)))
		for i, v := range vector {
			out = append(out, (v-sum/n)/deviation*weight[i]+bias[i])
		}
		return out
	})
}

func (m *encoder) table(name string) sequence {
	return slices.Collect(slices.Chunk(m.read(m.weights.Tensor(name+".weight")), m.Width))
}

func mean(x sequence) []float32 {
	out := make([]float32, len(x[0]))
	for _, vector := range x {
		for i, v := range vector {
			out[i] += v / float32(len(x))
		}
	}
	return out
}
