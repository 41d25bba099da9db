package checkpoint

import (
	"errors"
	"fmt"
)

// stackConfig is the shape of a transformer encoder in config.json.
type stackConfig struct {
	Layers     uint32  `json:"num_hidden_layers"`
	Width      uint32  `json:"hidden_size"`
	FFN        uint32  `json:"intermediate_size"`
	Heads      uint32  `json:"num_attention_heads"`
	NormEps    float32 `json:"layer_norm_eps"`
	Activation string  `json:"hidden_act"`
}

// describe adds the shape to meta, under keys that start with prefix.
func (s stackConfig) describe(meta Meta, prefix string) error {
	switch s.Activation {
	case "gelu":
		meta[prefix+"activation"] = "gelu"
	case "gelu_new", "gelu_fast", "gelu_pytorch_tanh":
		meta[prefix+"activation"] = "gelu_tanh"
	default:
		return fmt.Errorf("the activation %.100q is not supported, only gelu and its forms with tanh", s.Activation)
	}
	if min(s.Layers, s.Width, s.FFN, s.Heads) == 0 {
		return errors.New("the encoder's layers, width, feed-forward width and heads must all be positive")
	}
	meta[prefix+"block_count"], meta[prefix+"attention.head_count"] = s.Layers, s.Heads
	meta[prefix+"embedding_length"], meta[prefix+"feed_forward_length"] = s.Width, s.FFN
	meta[prefix+"attention.layer_norm_epsilon"] = s.NormEps
	return nil
}
