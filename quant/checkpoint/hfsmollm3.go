package checkpoint

import "fmt"

type smolLM3Config struct {
	modelConfig
	Rotates []int `json:"no_rope_layers"` // 1 for a layer that does
	Period  int   `json:"no_rope_layer_interval"`
}

func newSmolLM3Config() architecture {
	return &smolLM3Config{modelConfig: modelConfig{KVHeads: 4, NormEps: 1e-6, Activation: "silu", Tied: true}, Period: 4}
}

func (s *smolLM3Config) describe(meta Meta) ([]*Tensor, error) {
	if s.Layers > maxLayers || s.Period < 1 || s.Rotates != nil && len(s.Rotates) < int(s.Layers) {
		return nil, fmt.Errorf("no_rope_layers or no_rope_layer_interval must cover each layer, of at most %d", maxLayers)
	}
	skips := make([]bool, s.Layers)
	for i := range skips {
		if skips[i] = (i+1)%s.Period == 0; s.Rotates != nil {
			skips[i] = s.Rotates[i] == 0
		}
	}
	meta["smollm3.rope.skipped_layers"] = skips // our own key: llama.cpp always skips every fourth
	if s.Theta == 0 && (s.RopeParameters == nil || s.RopeParameters.Theta == 0) {
		s.Theta = 2e6
	}
	return s.modelConfig.describe(meta)
}
