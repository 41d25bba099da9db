package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
)

// maxLayers bounds the lists that are made with a value for each layer.
const maxLayers = 1 << 10

// modelConfig is the config.json of llama, qwen2 and qwen3. Its model_type is also the GGUF architecture.
type modelConfig struct {
	Type       string  `json:"model_type"`
	Layers     uint32  `json:"num_hidden_layers"`
	Width      uint32  `json:"hidden_size"`
	FFN        uint32  `json:"intermediate_size"`
	Heads      uint32  `json:"num_attention_heads"`
	KVHeads    uint32  `json:"num_key_value_heads"`
	HeadDim    uint32  `json:"head_dim"`
	Context    uint32  `json:"max_position_embeddings"`
	NormEps    float32 `json:"rms_norm_eps"`
	Activation string  `json:"hidden_act"`
	Tied       bool    `json:"tie_word_embeddings"`

	Sliding    bool     `json:"use_sliding_window"`
	LayerTypes []string `json:"layer_types"`

	// Transformers 5 keeps all of these in rope_parameters.
	Theta          float64     `json:"rope_theta"`
	Partial        float64     `json:"partial_rotary_factor"`
	RopeScaling    *ropeConfig `json:"rope_scaling"`
	RopeParameters *ropeConfig `json:"rope_parameters"`

	tokenIDs
}

type ropeConfig struct {
	Type     string  `json:"rope_type"`
	OldType  string  `json:"type"`
	Theta    float64 `json:"rope_theta"`
	Partial  float64 `json:"partial_rotary_factor"`
	Factor   float64 `json:"factor"`
	Original uint32  `json:"original_max_position_embeddings"`

	Low  float64 `json:"low_freq_factor"`
	High float64 `json:"high_freq_factor"`

	Attention float64 `json:"attention_factor"`
	BetaFast  float32 `json:"beta_fast"`
	BetaSlow  float32 `json:"beta_slow"`
	MScaleAll float64 `json:"mscale_all_dim"`
	Truncate  *bool   `json:"truncate"`

	Short []float32 `json:"short_factor"`
	Long  []float32 `json:"long_factor"`
}

func newModelConfig() architecture { return &modelConfig{NormEps: 1e-6, Activation: "silu"} }

func (m *modelConfig) describe(meta Meta) ([]*Tensor, error) {
	m.KVHeads = cmp.Or(m.KVHeads, m.Heads)
	if m.Type == "qwen3" {
		m.HeadDim = cmp.Or(m.HeadDim, 128)
	}
	m.HeadDim = cmp.Or(m.HeadDim, m.Width/max(m.Heads, 1))
	if err := m.check(); err != nil {
		return nil, err
	}
	maps.Copy(meta, m.meta())
	return m.describeRope(meta)
}

// check refuses what GGUF's metadata would not show.
func (m *modelConfig) check() error {
	switch {
	case m.Activation != "silu":
		return fmt.Errorf("hidden_act %.100q is not supported, only silu", m.Activation)
	case m.Sliding || slices.Contains(m.LayerTypes, "sliding_attention"):
		return errors.New("sliding-window attention is not supported")
	case min(m.Layers, m.Width, m.FFN, m.Heads, m.Context) == 0:
		return errors.New("num_hidden_layers, hidden_size, intermediate_size, num_attention_heads and max_position_embeddings must all be positive")
	case m.HeadDim == 0 || m.HeadDim%2 != 0 || m.HeadDim > math.MaxUint16:
		return fmt.Errorf("a head cannot have %d dimensions", m.HeadDim)
	}
	return nil
}

func (m *modelConfig) meta() Meta {
	return Meta{
		keyArchitecture:                              m.Type,
		m.Type + ".block_count":                      m.Layers,
		m.Type + ".context_length":                   m.Context,
		m.Type + ".embedding_length":                 m.Width,
		m.Type + ".feed_forward_length":              m.FFN,
		m.Type + ".attention.head_count":             m.Heads,
		m.Type + ".attention.head_count_kv":          m.KVHeads,
		m.Type + ".attention.key_length":             m.HeadDim,
		m.Type + ".attention.value_length":           m.HeadDim,
		m.Type + ".attention.layer_norm_rms_epsilon": m.NormEps,
		m.Type + ".rope.dimension_count":             m.HeadDim,
	}
}

// describeRope adds the rotary embedding to meta, and returns the tensors that its scaling needs.
func (m *modelConfig) describeRope(meta Meta) ([]*Tensor, error) {
	r := *cmp.Or(m.RopeScaling, m.RopeParameters, &ropeConfig{})
	r.Theta = cmp.Or(r.Theta, m.Theta, cmp.Or(m.RopeParameters, &r).Theta, 10000)
	r.Original = cmp.Or(r.Original, m.Context)
	meta[m.Type+".rope.freq_base"] = float32(r.Theta)
	switch kind := cmp.Or(r.Type, r.OldType, "default"); {
	case cmp.Or(r.Partial, m.Partial, 1) != 1:
		return nil, errors.New("partial_rotary_factor is not supported")
	case kind == "default":
		return nil, nil
	case kind != "linear" && kind != "yarn" && (kind != "llama3" || m.Type != "llama"):
		return nil, fmt.Errorf("RoPE type %.100q is not supported for %s", kind, m.Type)
	case r.Factor < 1:
		return nil, fmt.Errorf("RoPE type %s needs a factor of at least 1", kind)
	case kind == "llama3":
		return r.llama3Factors(int(m.HeadDim))
	default:
		meta[m.Type+".rope.scaling.type"], meta[m.Type+".rope.scaling.factor"] = kind, float32(r.Factor)
		if kind == "yarn" {
			return nil, m.describeYarn(meta, r)
		}
		return nil, nil
	}
}

func (m *modelConfig) describeYarn(meta Meta, r ropeConfig) error {
	if r.MScaleAll != 0 || r.Truncate != nil && !*r.Truncate {
		return errors.New("YaRN with mscale_all_dim, or with truncate off, is not supported")
	}
	prefix := m.Type + ".rope.scaling."
	meta[m.Type+".context_length"] = max(m.Context, uint32(min(r.Factor*float64(r.Original), math.MaxInt32)))
	meta[prefix+"original_context_length"] = r.Original
	meta[prefix+"yarn_beta_fast"], meta[prefix+"yarn_beta_slow"] = cmp.Or(r.BetaFast, 32), cmp.Or(r.BetaSlow, 1)
	if r.Attention != 0 {
		// In GGUF this multiplies YaRN's own gain; in config.json it replaces it.
		meta[prefix+"attn_factor"] = float32(r.Attention / (1 + 0.1*math.Log(r.Factor)))
	}
	return nil
}

// llama3Factors returns Llama 3's divisors: 1 for the pairs that turn often within the original context,
// Factor for those that turn seldom, and a blend between.
func (r ropeConfig) llama3Factors(headDim int) ([]*Tensor, error) {
	if r.Low <= 0 || r.High < r.Low {
		return nil, errors.New("RoPE type llama3 needs 0 < low_freq_factor <= high_freq_factor")
	}
	factors := make([]float32, headDim/2)
	for i := range factors {
		turns := float64(r.Original) * math.Pow(r.Theta, -2*float64(i)/float64(headDim)) / (2 * math.Pi)
		kept := min(max((turns-r.Low)/(r.High-r.Low), 0), 1)
		factors[i] = float32(1 / (kept + (1-kept)/r.Factor))
	}
	return []*Tensor{vector(RopeFactors, factors)}, nil
}
