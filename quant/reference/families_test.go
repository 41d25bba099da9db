package reference_test

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/model"
)

var exported = flag.String("gguf", "", "`folder` to write the tiny models to, for testdata/check_llama_cpp.py")

func TestFamiliesMatchTransformers(t *testing.T) {
	for _, name := range []string{
		"qwen35", "qwen35-multimodal", "lfm2", "lfm2-old",
		"gemma3", "gemma3-multimodal", "gemma4", "gemma4-multimodal", "smollm3", "phi3", "phi3-long", "phi3-window",
		"qwen35-odd", "gemma3-odd", "smollm3-odd",
	} {
		t.Run(name, func(t *testing.T) {
			folder := open(t, filepath.Join("testdata", name))
			compare(t, folder, name, 2e-4)
			floats, err := folder.Quantized(quant.F32)
			if err != nil {
				t.Fatal(err)
			}
			compare(t, asGGUF(t, floats), name, 2e-4)
			packed, err := folder.Quantized(quant.Q4_0)
			if err == nil {
				_, err = model.ReadConfig(asGGUF(t, packed))
			}
			if err == nil && *exported != "" {
				var file *os.File
				if file, err = os.Create(filepath.Join(*exported, name+".gguf")); err == nil {
					err = errors.Join(floats.WriteGGUF(file), file.Close())
				}
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
}
