package measure

import (
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pipit/pipit/hal/testenv"
	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/tokenizer"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// The wanted figures are llama-perplexity's (llama.cpp b9222) on the same GGUF, with -c and
// --chunks as below, on this text: tail -c +20000 Isaac.Newton-Opticks.txt | head -c 120000.
func TestRealPerplexityMatchesLlamaCpp(t *testing.T) {
	folder := must(checkpoint.Open(testenv.Model(t)))
	t.Cleanup(func() { _ = folder.Close() })
	text := must(os.ReadFile(filepath.Join(strings.TrimSpace(string(must(exec.Command("go", "env", "GOROOT").Output()))), "src", "testdata", "Isaac.Newton-Opticks.txt")))
	tokens := must(tokenizer.New(folder.Meta)).Encode(string(text[19999:][:120000]))
	pool := kernel.NewPool(0)
	defer pool.Close()

	for _, c := range []struct {
		context, chunks int
		want            float64
	}{{512, 8, 15.5489}, {4096, 1, 12.0917}} {
		m := must(model.Load(must(folder.Quantized(quant.Q8_0)), kernel.Tiers()[0], pool, model.Options{Context: c.context, Sequences: 1}))
		got := must(Perplexity(t.Context(), m, tokens[:c.context*c.chunks], -1, func(int, int) {}))
		m.Close()
		if !(math.Abs(got.Perplexity/c.want-1) < 0.01) {
			t.Errorf("at a context of %d, perplexity is %.4f and llama.cpp's is %.4f", c.context, got.Perplexity, c.want)
		}
	}
}
