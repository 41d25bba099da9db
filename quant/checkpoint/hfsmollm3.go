package checkpoint

import "fmt"

// SmolLM3Period layers of SmolLM3 end with one that does not rotate. GGUF has no key for another pattern.
const SmolLM3Period = 4

type smolLM3Config struct {
	modelConfig
	Rotates []int `json:"no_rope_layers"` // 1 for a layer that does
	Period  int   `json:"no_rope_layer_interval"`
}

func newSmolLM3Config() architecture {
	return &smolLM3Config{modelConfig: modelConfig{KVHeads: 4, NormEps: 1e-6, Activation: "silu", Tied: true}, Period: SmolLM3Period}
}

func (s *smolLM3Config) describe(meta Meta) ([]*Tensor, error) {
	usual := s.Rotates != nil || s.Period == SmolLM3Period
	for i, rotates := range s.Rotates {
		usual = usual && (rotates == 0) == ((i+1)%SmolLM3Period == 0)
	}
	if !usual {
		return nil, fmt.Errorf("no_rope_layers must leave out every %dth layer, and no other", SmolLM3Period)
	}
	if s.Theta == 0 && (s.RopeParameters == nil || s.RopeParameters.Theta == 0) {
		s.Theta = 2e6
	}
	return s.modelConfig.describe(meta)
}
