package checkpoint_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pipit/pipit/quant/checkpoint"
)

func TestOtherDraftersAreRefusedBeforeTheirWeights(t *testing.T) {
	for want, config := range map[string]string{
		"DFlash2DraftModel": `{"model_type":"qwen3","architectures":["DFlash2DraftModel"]}`,
		"markov_head_type":  `{"model_type":"qwen3","architectures":["Qwen3DSparkModel"],"markov_head_type":"rnn"}`,
		"target_layer_ids":  `{"model_type":"qwen3","architectures":["DFlashDraftModel"],"dflash_config":{"mask_token_id":1}}`,
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := checkpoint.CheckConfig(dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
