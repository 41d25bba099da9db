package checkpoint

import (
	"fmt"
	"strings"
)

// smolVLMConfig is the config.json of SmolVLM, whose model_type is idefics3 or smolvlm.
type smolVLMConfig struct {
	Text   modelConfig `json:"text_config"`
	Vision towerConfig `json:"vision_config"`
	Merge  uint32      `json:"scale_factor"`
	Token  uint32      `json:"image_token_id"`
	Tied   bool        `json:"tie_word_embeddings"`
}

func newSmolVLMConfig() architecture {
	return &smolVLMConfig{
		Text:   modelConfig{Type: "llama", Layers: 32, Width: 4096, FFN: 11008, Heads: 32, Context: 2048, NormEps: 1e-6, Activation: "silu"},
		Vision: towerConfig{stackConfig{12, 1152, 3072, 16, 1e-6, "gelu_pytorch_tanh"}, 224, 32, 3},
		Merge:  2,
	}
}

func (s *smolVLMConfig) describe(meta Meta) ([]*Tensor, error) {
	if s.Text.Type != "llama" {
		return nil, fmt.Errorf("a text model of type %.100q is not supported, only llama", s.Text.Type)
	}
	s.Text.Tied = s.Tied
	text := Meta{}
	tensors, err := s.Text.describe(text)
	if err != nil {
		return nil, err
	}
	for key, value := range text {
		meta[strings.Replace(key, "llama.", "smolvlm.", 1)] = value
	}
	meta[keyArchitecture], meta["smolvlm.vision.scale_factor"], meta["smolvlm.vision.image.token_id"] = "smolvlm", s.Merge, s.Token
	return tensors, s.Vision.describe(meta, "smolvlm.vision.")
}

var smolVLMNames = names{
	"vision_model.embeddings.patch_embedding":          "v.patch_embd",
	"vision_model.embeddings.position_embedding":       "v.position_embd",
	"vision_model.encoder.layers.N.layer_norm1":        "v.blk.N.attn_norm",
	"vision_model.encoder.layers.N.self_attn.q_proj":   "v.blk.N.attn_q",
	"vision_model.encoder.layers.N.self_attn.k_proj":   "v.blk.N.attn_k",
	"vision_model.encoder.layers.N.self_attn.v_proj":   "v.blk.N.attn_v",
	"vision_model.encoder.layers.N.self_attn.out_proj": "v.blk.N.attn_output",
	"vision_model.encoder.layers.N.layer_norm2":        "v.blk.N.ffn_norm",
	"vision_model.encoder.layers.N.mlp.fc1":            "v.blk.N.ffn_up",
	"vision_model.encoder.layers.N.mlp.fc2":            "v.blk.N.ffn_down",
	"vision_model.post_layernorm":                      "v.output_norm",
	"connector.modality_projection.proj":               "mm.connector",
}

func (s *smolVLMConfig) translate(t *Tensor) (*Tensor, error) {
	if name, text := strings.CutPrefix(t.Name, "model.text_model."); text || name == "lm_head.weight" {
		t.Name = name
		return s.Text.translate(t)
	}
	return smolVLMNames.translate(t, "model.")
}

func (s *smolVLMConfig) finish(c *Checkpoint, dir string) error {
	image := struct {
		imageConfig
		Split bool `json:"do_image_splitting"`
		Size  struct {
			Longest uint32 `json:"longest_edge"`
		} `json:"size"`
	}{imageConfig: newImageConfig(lanczos), Split: true}
	image.Size.Longest = 4 * s.Vision.Size
	if err := optional(readJSON(dir, "preprocessor_config.json", &image)); err != nil {
		return err
	}
	c.Meta["smolvlm.vision.image.split"], c.Meta["smolvlm.vision.image.longest_edge"] = image.Split, image.Size.Longest
	if err := image.describe(c.Meta, "smolvlm.vision."); err != nil {
		return err
	}
	return s.Text.finish(c, dir)
}
