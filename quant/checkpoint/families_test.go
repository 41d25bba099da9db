package checkpoint_test

import (
	"maps"
	"reflect"
	"slices"
	"testing"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/model/modeltest"
)

func TestVariantsOfFamiliesAreRefusedByName(t *testing.T) {
	for _, c := range [][3]string{
		{"gemma3", `"query_pre_attn_scalar": 0`, "query_pre_attn_scalar is 0"},
		{"gemma3", `"use_bidirectional_attention": true`, "use_bidirectional_attention"},
		{"gemma3", `"hidden_activation": "relu"`, `"relu"`},
		{"gemma3", `"layer_types": ["full_attention"]`, "a type to each layer"},
		{"gemma3", `"layer_types": null, "sliding_window_pattern": 0`, "a type to each layer"},
		{"gemma3", `"layer_types": null, "num_hidden_layers": 4000000000`, "at most 1024"},
		{"gemma3", `"rope_parameters": {"sliding_attention": {"rope_type": "yarn"}}`, "for sliding_attention"},
		{"gemma4", `"enable_moe_block": true`, "enable_moe_block"},
		{"gemma4", `"layer_types": null, "num_hidden_layers": 0`, "must all be positive"},
		{"gemma4", `"rope_parameters": {"full_attention": {"rope_type": "yarn"}}`, "only proportional"},
		{"smollm3", `"no_rope_layers": [1, 0, 1]`, "no_rope_layers"},
		{"phi3", `"rope_scaling": {"type": "longrope", "short_factor": [1]}`, "16 values in each"},
		{"phi3", `"rope_scaling": {"type": "dynamic"}`, `"dynamic"`},
	} {
		wantRefused(t, patch(t, copyFolder(t, c[0]), "config.json", c[1]), c[2])
	}
}

func TestOllamasGemma3IsMended(t *testing.T) {
	for layers, factor := range map[int]any{26: nil, 34: float32(8)} {
		usual := modeltest.New(t, modeltest.Options{Architecture: "gemma3", Layers: layers, Width: 32, FFN: 32, Heads: 2, HeadDim: 16})
		meta := maps.Clone(usual.Meta)
		meta["gemma3.rope.global.freq_base"], meta["gemma3.rope.local.freq_base"] = meta["gemma3.rope.freq_base"], meta["gemma3.rope.freq_base_swa"]
		for _, key := range []string{"rope.freq_base", "rope.freq_base_swa", "attention.layer_norm_rms_epsilon"} {
			delete(meta, "gemma3."+key)
		}
		if layers == 26 {
			meta["gemma3.final_logit_softcapping"] = float32(30)
		}
		meta["tokenizer.ggml.tokens"] = slices.Concat(meta["tokenizer.ggml.tokens"].([]string), []string{"<image_soft_token>"})
		theirs := open(t, modeltest.Save(t, must(checkpoint.New(meta, usual.Tensors))))

		usual.Meta["gemma3.attention.layer_norm_rms_epsilon"], usual.Meta["gemma3.rope.scaling.factor"] = float32(1e-6), factor
		if got, err := model.ReadConfig(theirs); err != nil || !reflect.DeepEqual(got, must(model.ReadConfig(usual))) {
			t.Errorf("%d layers: got %+v, %v", layers, got, err)
		}
	}
}
