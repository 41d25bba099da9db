package checkpoint

import (
	"errors"
	"fmt"
	"slices"

	"github.com/pipit/pipit/quant"
)

// lfm2Config is the config.json of LFM2's dense models.
type lfm2Config struct {
	modelConfig
	Eps          float32 `json:"norm_eps"`
	Taps         uint32  `json:"conv_L_cache"`
	ConvBias     bool    `json:"conv_bias"`
	Attending    []int   `json:"full_attn_idxs"` // in place of layer_types
	TieEmbedding *bool   `json:"tie_embedding"`
}

func newLFM2Config() architecture {
	return &lfm2Config{modelConfig: modelConfig{Activation: "silu", FFN: 12288, KVHeads: 8, Theta: 1e6, Tied: true}, Eps: 1e-5, Taps: 3}
}

func (m *lfm2Config) describe(meta Meta) ([]*Tensor, error) {
	switch {
	case m.ConvBias:
		return nil, errors.New("conv_bias is not supported")
	case m.Layers > maxLayers || m.LayerTypes != nil && len(m.LayerTypes) != int(m.Layers):
		return nil, fmt.Errorf("num_hidden_layers must be at most %d, and layer_types must have as many entries", maxLayers)
	case m.TieEmbedding != nil:
		m.Tied = *m.TieEmbedding
	}
	m.NormEps = m.Eps
	tensors, err := m.modelConfig.describe(meta)
	kvHeads := make([]int32, m.Layers)
	for i := range kvHeads {
		if m.attends(i) {
			kvHeads[i] = int32(m.KVHeads)
		}
	}
	meta["lfm2.attention.head_count_kv"], meta["lfm2.shortconv.l_cache"] = kvHeads, m.Taps
	return tensors, err
}

func (m *lfm2Config) attends(layer int) bool {
	if m.LayerTypes != nil {
		return m.LayerTypes[layer] != "conv"
	}
	return m.Attending == nil || slices.Contains(m.Attending, layer)
}

var lfm2Names = names{
	"embedding_norm": "token_embd_norm", "layers.N.operator_norm": "blk.N.attn_norm", "layers.N.ffn_norm": "blk.N.ffn_norm",
	"layers.N.self_attn.q_layernorm": "blk.N.attn_q_norm", "layers.N.self_attn.k_layernorm": "blk.N.attn_k_norm",
	"layers.N.self_attn.out_proj": "blk.N.attn_output", "layers.N.conv.conv": "blk.N.shortconv.conv",
	"layers.N.conv.in_proj": "blk.N.shortconv.in_proj", "layers.N.conv.out_proj": "blk.N.shortconv.out_proj",
	"layers.N.feed_forward.w1": "blk.N.ffn_gate", "layers.N.feed_forward.w3": "blk.N.ffn_up", "layers.N.feed_forward.w2": "blk.N.ffn_down",
}

func (m *lfm2Config) translate(t *Tensor) (*Tensor, error) {
	t, err := m.translateWith(lfm2Names, t)
	if t != nil && isTable(t.Name) {
		t = t.converted(quant.F32)
	}
	return t, err
}

// finish takes the feed-forward width from the weights, since config.json has only the inputs of a rule for it.
func (m *lfm2Config) finish(c *Checkpoint, dir string) error {
	if gate := c.Tensor("blk.0.ffn_gate.weight"); gate != nil {
		c.Meta["lfm2.feed_forward_length"] = uint32(gate.Rows())
	}
	return m.modelConfig.finish(c, dir)
}
