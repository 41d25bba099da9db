package reference_test

import (
	"math"
	"slices"
	"testing"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/quant/reference"
	"github.com/pipit/pipit/quant/tokenizer"
)

// eachForm runs a test on a tiny encoder's folder, and on the GGUF file that is written from it.
func eachForm(t *testing.T, name string, test func(*checkpoint.Checkpoint, modeltest.Golden)) {
	folder := open(t, modeltest.Folder(t, name))
	test(folder, modeltest.ReadGolden(t, name))
	test(asGGUF(t, folder), modeltest.ReadGolden(t, name))
}

func expectRow(t *testing.T, got, want []float32, err error) {
	t.Helper()
	same := func(a, b float32) bool { return math.Abs(float64(a-b)) <= 1e-4 }
	if err != nil || !slices.EqualFunc(got, want, same) {
		t.Fatalf("got %v, %v\nwant %v", got, err, want)
	}
}

func TestBERTMatchesTransformers(t *testing.T) {
	eachForm(t, "bert", func(c *checkpoint.Checkpoint, golden modeltest.Golden) {
		words, err := tokenizer.New(c.Meta)
		if err != nil {
			t.Fatal(err)
		}
		for i, text := range golden.Texts {
			vector, err := reference.Embed(c, words.EncodeText(text))
			expectRow(t, vector, golden.Rows[i], err)
		}
	})
}

func TestViTMatchesTransformers(t *testing.T) {
	eachForm(t, "vit", func(c *checkpoint.Checkpoint, golden modeltest.Golden) {
		logits, err := reference.Classify(c, modeltest.Photo(t, 48))
		expectRow(t, logits, golden.Rows[0], err)
	})
}

func TestSmolVLMMatchesTransformers(t *testing.T) {
	eachForm(t, "smolvlm", func(c *checkpoint.Checkpoint, golden modeltest.Golden) {
		embeddings, err := reference.See(c, modeltest.Photo(t, 144))
		for i, want := range golden.Rows {
			expectRow(t, embeddings[9*i*len(want):][:len(want)], want, err)
		}
	})
}
