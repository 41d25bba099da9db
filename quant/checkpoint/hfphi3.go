package checkpoint

import (
	"cmp"
	"fmt"
	"math"
)

type phi3Config struct {
	modelConfig
	Window   uint32 `json:"sliding_window"`
	Original uint32 `json:"original_max_position_embeddings"`
}

func newPhi3Config() architecture {
	return &phi3Config{modelConfig: modelConfig{NormEps: 1e-5, Activation: "silu"}, Original: 4096}
}

var phi3Names = names{"layers.N.self_attn.qkv_proj": "blk.N.attn_qkv", "layers.N.mlp.gate_up_proj": "blk.N.ffn_up"}

func (p *phi3Config) translate(t *Tensor) (*Tensor, error) { return p.translateWith(phi3Names, t) }

func (p *phi3Config) describe(meta Meta) ([]*Tensor, error) {
	r := *cmp.Or(p.RopeScaling, p.RopeParameters, &ropeConfig{})
	share := cmp.Or(r.Partial, p.Partial, 1)
	p.Theta, p.Partial, p.RopeScaling, p.RopeParameters = cmp.Or(r.Theta, p.Theta), 0, nil, nil
	if _, err := p.modelConfig.describe(meta); err != nil {
		return nil, err
	}
	rotated := uint32(min(max(share, 0), 1) * float64(p.HeadDim))
	meta["phi3.rope.dimension_count"], meta["phi3.attention.sliding_window"] = rotated, p.Window
	meta["phi3.rope.scaling.original_context_length"] = p.Original
	switch kind := cmp.Or(r.Type, r.OldType, "default"); {
	case kind == "default":
		return nil, nil
	case kind != "longrope" && kind != "su":
		return nil, fmt.Errorf("RoPE type %.100q is not supported for phi3", kind)
	case len(r.Short) == 0 || len(r.Short) != int(rotated/2) || len(r.Long) != len(r.Short) || p.Original < 2:
		return nil, fmt.Errorf("LongRoPE needs an original context, and %d values in each of short_factor and long_factor", rotated/2)
	}
	stretch := max(cmp.Or(r.Factor, float64(p.Context)/float64(p.Original)), 1)
	meta["phi3.rope.scaling.attn_factor"] = float32(cmp.Or(r.Attention, math.Sqrt(1+math.Log(stretch)/math.Log(float64(p.Original)))))
	return []*Tensor{vector(LongRopeFactors, r.Long), vector(ShortRopeFactors, r.Short)}, nil
}
