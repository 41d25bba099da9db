package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
)

// gemmaConfig is what Gemma 3 and 4 have in common. Its fields hide those of modelConfig that have the same key.
type gemmaConfig struct {
	modelConfig
	Activation    string   `json:"hidden_activation"`
	Unused        any      `json:"hidden_act"`
	LayerTypes    []string `json:"layer_types"`
	Period        int      `json:"sliding_window_pattern"`
	Window        uint32   `json:"sliding_window"`
	SoftCap       float32  `json:"final_logit_softcapping"`
	Bidirectional any      `json:"use_bidirectional_attention"`
	LocalTheta    float64  `json:"rope_local_base_freq"`
	Ropes         struct {
		Global *ropeConfig `json:"full_attention"`
		Local  ropeConfig  `json:"sliding_attention"`
	} `json:"rope_parameters"`
}

// newGemmaConfig has the sizes too, since multimodal checkpoints state only those that differ.
func newGemmaConfig(layers, window uint32) gemmaConfig {
	return gemmaConfig{
		modelConfig: modelConfig{Layers: layers, Width: 2304, FFN: 9216, Heads: 8, KVHeads: 4, HeadDim: 256,
			Context: 131072, NormEps: 1e-6, Activation: "silu", Tied: true, Theta: 1e6},
		Activation: "gelu_pytorch_tanh", Period: 6, Window: window, LocalTheta: 10000,
	}
}

var gemmaNames = names{
	"layers.N.post_attention_layernorm":   "blk.N.post_attention_norm",
	"layers.N.pre_feedforward_layernorm":  "blk.N.ffn_norm",
	"layers.N.post_feedforward_layernorm": "blk.N.post_ffw_norm",

	// Gemma 4 only.
	"embed_tokens_per_layer": "per_layer_token_embd", "per_layer_model_projection": "per_layer_model_proj",
	"per_layer_projection_norm": "per_layer_proj_norm", "layers.N.layer_scalar": "blk.N.layer_output_scale",
	"layers.N.per_layer_input_gate": "blk.N.inp_gate", "layers.N.per_layer_projection": "blk.N.proj",
	"layers.N.post_per_layer_input_norm": "blk.N.post_norm",
}

func (g *gemmaConfig) translate(t *Tensor) (*Tensor, error) { return g.translateWith(gemmaNames, t) }

// describeAs rotates the layers without a window as modelConfig says, and does not read Ropes.Global.
func (g *gemmaConfig) describeAs(name string, meta Meta) ([]*Tensor, error) {
	g.Type = name
	switch local := g.Ropes.Local; {
	case g.Activation != "gelu_pytorch_tanh":
		return nil, fmt.Errorf("hidden_activation %.100q is not supported, only gelu_pytorch_tanh", g.Activation)
	case g.Bidirectional == true || g.Bidirectional == "all":
		return nil, errors.New("use_bidirectional_attention is not supported")
	case cmp.Or(local.Type, "default") != "default":
		return nil, fmt.Errorf("RoPE type %.100q is not supported for sliding_attention", local.Type)
	case g.Layers > maxLayers || g.Period < 1 || g.LayerTypes != nil && len(g.LayerTypes) != int(g.Layers):
		return nil, fmt.Errorf("layer_types or sliding_window_pattern must give a type to each layer, of at most %d", maxLayers)
	}
	meta[name+".attention.sliding_window"], meta[name+".attention.sliding_window_pattern"] = g.Window, g.windowed()
	meta[name+".rope.freq_base_swa"] = float32(cmp.Or(g.Ropes.Local.Theta, g.LocalTheta))
	if g.SoftCap != 0 {
		meta[name+".final_logit_softcapping"] = g.SoftCap
	}
	return g.describe(meta)
}

func (g *gemmaConfig) windowed() []bool {
	each := make([]bool, g.Layers)
	for i := range each {
		if each[i] = (i+1)%g.Period != 0; g.LayerTypes != nil {
			each[i] = g.LayerTypes[i] == "sliding_attention"
		}
	}
	return each
}

type gemma3Config struct {
	gemmaConfig
	ScoreDivisor float64 `json:"query_pre_attn_scalar"`
}

func newGemma3Config() architecture { return &gemma3Config{newGemmaConfig(26, 4096), 256} }

// Gemma3ScoreDivisor is the number by whose square root Gemma 3 divides its scores. GGUF has
// no key for it: it is the size of a head, but for the 27B model, which its layers give away.
func Gemma3ScoreDivisor(layers, width, heads, headDim int) int {
	if layers == 62 {
		return width / heads
	}
	return headDim
}

func (g *gemma3Config) describe(meta Meta) ([]*Tensor, error) {
	if global := g.Ropes.Global; global != nil {
		g.RopeParameters, g.Theta = global, cmp.Or(global.Theta, g.Theta)
	}
	if g.ScoreDivisor <= 0 {
		return nil, fmt.Errorf("query_pre_attn_scalar is %v, and must be positive", g.ScoreDivisor)
	}
	return g.describeAs("gemma3", meta)
}

// translate adds 1 to the norms, which Gemma 3 stores as offsets. The queries' norms
// also make up for a divisor of scores that is not the one GGUF implies.
func (g *gemma3Config) translate(t *Tensor) (*Tensor, error) {
	t, err := g.gemmaConfig.translate(t)
	if t == nil || len(t.Shape) != 1 || !strings.HasSuffix(t.Name, "norm.weight") {
		return t, err
	}
	gain := float32(1)
	if strings.HasSuffix(t.Name, ".attn_q_norm.weight") {
		implied := Gemma3ScoreDivisor(int(g.Layers), int(g.Width), int(g.Heads), int(g.HeadDim))
		gain = float32(math.Sqrt(float64(implied) / g.ScoreDivisor))
	}
	return t.mapped(func(w float32) float32 { return (w + 1) * gain }), err
}

type gemma4Config struct {
	gemmaConfig
	GlobalHeadDim uint32 `json:"global_head_dim"`
	ByLayer       map[string]struct {
		HeadDim uint32 `json:"head_dim"`
	} `json:"per_layer_config"` // transformers 5 saves GlobalHeadDim here
	LayerInput    uint32 `json:"hidden_size_per_layer_input"`
	Sharing       uint32 `json:"num_kv_shared_layers"`
	DoubleWide    bool   `json:"use_double_wide_mlp"`
	KeysAreValues bool   `json:"attention_k_eq_v"`
	Experts       bool   `json:"enable_moe_block"`
}

func newGemma4Config() architecture {
	return &gemma4Config{gemmaConfig: newGemmaConfig(30, 512), GlobalHeadDim: 512, LayerInput: 256}
}

func (g *gemma4Config) describe(meta Meta) ([]*Tensor, error) {
	r := *cmp.Or(g.Ropes.Global, &ropeConfig{Type: "proportional", Partial: 0.25})
	switch {
	case g.Experts || g.KeysAreValues:
		return nil, errors.New("enable_moe_block and attention_k_eq_v are not supported: use Gemma 4 E2B or E4B")
	case r.Type != "proportional":
		return nil, fmt.Errorf("RoPE type %.100q is not supported for full_attention, only proportional", r.Type)
	}
	local := g.HeadDim
	g.Theta, g.HeadDim = cmp.Or(r.Theta, g.Theta), g.globalHeadDim()
	if _, err := g.describeAs("gemma4", meta); err != nil {
		return nil, err
	}
	meta["gemma4.attention.sliding_window_pattern"].([]bool)[g.Layers-1] = false // as transformers has it, whatever layer_types says
	meta["gemma4.attention.key_length_swa"], meta["gemma4.attention.value_length_swa"], meta["gemma4.rope.dimension_count_swa"] = local, local, local
	meta["gemma4.attention.shared_kv_layers"], meta["gemma4.embedding_length_per_layer_input"] = g.Sharing, g.LayerInput
	meta["gemma4.feed_forward_length"] = g.feedForwardWidths()
	return []*Tensor{r.proportionalFactors(int(g.HeadDim))}, nil
}

func (g *gemma4Config) globalHeadDim() (dim uint32) {
	if g.ByLayer == nil {
		return g.GlobalHeadDim
	}
	for _, layer := range g.ByLayer {
		dim = max(dim, layer.HeadDim)
	}
	return cmp.Or(dim, g.HeadDim)
}

func (g *gemma4Config) feedForwardWidths() []uint32 {
	widths := slices.Repeat([]uint32{g.FFN}, int(g.Layers))
	for i := g.Layers - min(g.Sharing, g.Layers); g.DoubleWide && i < g.Layers; i++ {
		widths[i] *= 2
	}
	return widths
}

// proportionalFactors returns divisors that stop all but the first pairs from turning.
func (r ropeConfig) proportionalFactors(headDim int) *Tensor {
	factors := slices.Repeat([]float32{1e30}, headDim/2)
	for i := range int(min(cmp.Or(r.Partial, 1), 1) * float64(headDim) / 2) {
		factors[i] = float32(cmp.Or(r.Factor, 1))
	}
	return vector(RopeFactors, factors)
}
