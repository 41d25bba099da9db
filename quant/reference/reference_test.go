package reference_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/pipit/pipit/hal/testenv"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/quant/reference"
)

func open(t *testing.T, path string) *checkpoint.Checkpoint {
	t.Helper()
	c, err := checkpoint.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// compare checks logits against those that testdata/make_goldens.py had from transformers.
func compare(t *testing.T, c *checkpoint.Checkpoint, name string, tolerance float64) {
	t.Helper()
	var golden struct {
		Tokens []int32
		Logits []map[int]float64
	}
	text, err := os.ReadFile(filepath.Join("testdata", name+".json"))
	if err := errors.Join(err, json.Unmarshal(text, &golden)); err != nil {
		t.Fatal(err)
	}
	logits, err := reference.Logits(c, golden.Tokens)
	if err != nil || len(logits) != len(golden.Logits) {
		t.Fatalf("%d rows, want %d: %v", len(logits), len(golden.Logits), err)
	}
	worst := 0.0
	for p, row := range golden.Logits {
		for id, want := range row {
			worst = max(worst, math.Abs(float64(logits[p][id])-want))
		}
	}
	t.Logf("largest difference: %.2g", worst)
	if math.IsNaN(worst) || worst > tolerance {
		t.Errorf("the tolerance is %g", tolerance)
	}
}

func asGGUF(t *testing.T, c *checkpoint.Checkpoint) *checkpoint.Checkpoint {
	t.Helper()
	var file bytes.Buffer
	path := filepath.Join(t.TempDir(), "model.gguf")
	if err := errors.Join(c.WriteGGUF(&file), os.WriteFile(path, file.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}
	return open(t, path)
}

func TestTinyModelsMatchTransformers(t *testing.T) {
	for _, name := range []string{"llama3-sharded", "llama-linear-biases", "qwen2", "qwen3", "qwen3-yarn", "qwen3-yarn-tuned"} {
		t.Run(name, func(t *testing.T) {
			folder := open(t, filepath.Join("testdata", name))
			compare(t, folder, name, 1e-4)
			compare(t, asGGUF(t, folder), name, 1e-4)
		})
	}
}

func TestRealModelMatchesTransformers(t *testing.T) {
	compare(t, open(t, testenv.Model(t)), "smollm2", 1e-3)
}

func TestTokenOutsideVocabulary(t *testing.T) {
	c := modeltest.New(t, modeltest.Options{Vocab: 300})
	for _, id := range []int32{-1, 300} {
		if _, err := reference.Logits(c, []int32{299, id}); err == nil {
			t.Errorf("token %d was accepted", id)
		}
	}
}

func TestFailedReadIsReported(t *testing.T) {
	c := open(t, modeltest.Write(t, modeltest.Options{}))
	_ = c.Close()
	if _, err := reference.Logits(c, []int32{1}); !errors.Is(err, os.ErrClosed) {
		t.Errorf("got %v", err)
	}
}
