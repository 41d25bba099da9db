package model

import (
	"github.com/pipit/pipit/quant/kernel"
)

// StackConfig is the shape of a transformer encoder.
type StackConfig struct {
	Prefix                    string // of its tensors' names
	Layers, Width, FFN, Heads int
	NormEps                   float32
	Activation                kernel.Activation
	// PostNorm normalizes the stream itself, after each addition, as BERT does.
	// Otherwise only what attention and the feed-forward layer read is normalized.
	PostNorm bool
}

// readStack reads a pre-norm stack's keys. An error stays in keys.
func readStack(keys *keyReader, prefix string) StackConfig {
	c := StackConfig{
		Prefix:  prefix,
		Layers:  keys.size("block_count", 0, maxLayers),
		Width:   keys.size("embedding_length", 0, maxWidth),
		FFN:     keys.size("feed_forward_length", 0, maxWidth),
		Heads:   keys.size("attention.head_count", 0, maxWidth/maxHeadDim),
		NormEps: float32(keys.number("attention.layer_norm_epsilon", 0)),
	}
	switch name, _ := keys.meta.String(keys.prefix + "activation"); name {
	case "", "gelu":
		c.Activation = kernel.GELU
	case "gelu_tanh":
		c.Activation = kernel.GELUTanh
	default:
		keys.fail("activation", "gelu or gelu_tanh")
	}
	if c.Width%c.Heads != 0 {
		keys.refuse("a width of %d does not divide into %d heads", c.Width, c.Heads)
	}
	keys.checkHeadDim(keys.whole("model", c.Width) / c.Heads)
	keys.whole("feed-forward", c.FFN)
	return c
}

func (c StackConfig) names(layer int) func(part string) string { return layerNames(c.Prefix, layer) }

// NormBefore names the norm that comes just before a layer's "attn" or "ffn". The last
// norm is the one before the "attn" of a layer past the end.
func (c StackConfig) NormBefore(layer int, part string) string {
	switch {
	case !c.PostNorm && layer == c.Layers:
		return c.Prefix + "output_norm"
	case !c.PostNorm:
		return c.names(layer)(part + "_norm")
	case part == "ffn":
		return c.names(layer)("attn_output_norm")
	case layer == 0:
		return c.Prefix + "token_embd_norm"
	}
	return c.names(layer - 1)("layer_output_norm")
}

// addTo lists the stack's tensors.
func (c StackConfig) addTo(s *shapes) {
	for i := range c.Layers {
		name := c.names(i)
		s.layerNorm(c.NormBefore(i, "attn"), c.Width)
		s.layerNorm(c.NormBefore(i, "ffn"), c.Width)
		for _, part := range []string{"attn_q", "attn_k", "attn_v", "attn_output"} {
			s.linear(name(part), c.Width, c.Width)
		}
		s.linear(name("ffn_up"), c.Width, c.FFN)
		s.linear(name("ffn_down"), c.FFN, c.Width)
	}
	s.layerNorm(c.NormBefore(c.Layers, "attn"), c.Width)
}
