package checkpoint_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
)

func TestQuantizingKeepsTapsAsFloatsAndThePredictor(t *testing.T) {
	for folder, formats := range map[string]map[string]quant.Format{
		"lfm2": {"blk.0.shortconv.conv.weight": quant.F32, "blk.0.shortconv.in_proj.weight": quant.Q4_0},
		"qwen35-multimodal": {
			"blk.0.ssm_conv1d.weight": quant.F32, "blk.0.ssm_a": quant.F32, "blk.0.ssm_dt.bias": quant.F32,
			"blk.2.nextn.eh_proj.weight": quant.Q4_0, "blk.2.attn_q.weight": quant.Q4_0, "blk.2.nextn.hnorm.weight": quant.F32,
		},
	} {
		c, err := checkpoint.Open(filepath.Join("..", "reference", "testdata", folder))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = c.Close() })
		packed, err := c.Quantized(quant.Q4_0)
		if err != nil {
			t.Fatal(err)
		}
		for name, want := range formats {
			if got := packed.Tensor(name); got == nil || got.Format != want {
				t.Errorf("%s of %s is %+v, want %s", name, folder, got, want)
			}
		}
	}
}

func TestOddRecurrentConfigsAreRefused(t *testing.T) {
	const sizes = `{"num_hidden_layers": 3, "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 8, "max_position_embeddings": 9, `
	for cause, rest := range map[string]string{
		"must divide":     `"model_type": "qwen3_5_text", "linear_num_key_heads": 3}`,
		"be positive":     `"model_type": "qwen3_5", "text_config": {"linear_num_key_heads": 0}}`,
		"for each layer":  `"model_type": "qwen3_5_text", "layer_types": ["linear_attention", "full_attention"]}`,
		"qwen3_5_moe":     `"model_type": "qwen3_5_moe"}`,
		"conv_bias":       `"model_type": "lfm2", "conv_bias": true}`,
		"as many entries": `"model_type": "lfm2", "layer_types": ["conv"]}`,
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "config.json"), []byte(sizes+rest), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := checkpoint.CheckConfig(dir); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%v does not name %q", err, cause)
		}
	}
}
