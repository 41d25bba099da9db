package reference_test

import (
	"encoding/json"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/reference"
)

// expectBlocks checks a drafter against what testdata/make_drafters.py had from PyTorch.
func expectBlocks(t *testing.T, name string, size int, draft func(tokens []int32) (reference.Block, error)) {
	t.Helper()
	var goldens []struct {
		Tokens []int32
		reference.Block
	}
	text, err := os.ReadFile(filepath.Join("testdata", name+".json"))
	if err := errors.Join(err, json.Unmarshal(text, &goldens)); err != nil || len(goldens) == 0 {
		t.Fatal(err)
	}
	numbers := func(b reference.Block) []float32 {
		return slices.Concat(slices.Concat(b.Logits...), slices.Concat(b.Hidden...), b.Confidence)
	}
	for _, want := range goldens {
		got, err := draft(want.Tokens)
		if err != nil || !slices.Equal(got.IDs, want.IDs) || got.Input != want.Tokens[len(want.Tokens)-1] || got.Size != size {
			t.Fatalf("%v after %d in a block of %d, want %v: %v", got.IDs, got.Input, got.Size, want.IDs, err)
		}
		if !slices.EqualFunc(numbers(got), numbers(want.Block), func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-4 }) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

// inForkNames spells a drafter as ik_llama.cpp's converter does.
func inForkNames(t *testing.T, c *checkpoint.Checkpoint) *checkpoint.Checkpoint {
	meta := checkpoint.Meta{"general.architecture": "dflash-draft", "dflash-draft.dflash.mask_token_id": c.Meta[checkpoint.BlockMask]}
	for key, value := range c.Meta {
		switch rest, own := strings.CutPrefix(key, "dflash."); {
		case rest == "target_layers":
			inputs := value.([]int32)
			meta["dflash-draft.dflash.target_layer_ids"] = []int32{inputs[0] - 1, inputs[1] - 1}
		case rest == "block_size":
			meta["dflash-draft.dflash.block_size"] = value
		case own && rest != "sample_from_anchor":
			meta["dflash-draft."+rest] = value
		}
	}
	meta["dflash-draft.attention.causal"] = false
	rename := strings.NewReplacer("fc.", "dflash_fc.", "enc.output_norm", "dflash_hidden_norm", "ffn_norm", "post_attention_norm")
	var tensors []*checkpoint.Tensor
	for _, x := range c.Tensors {
		if x = x.Renamed(rename.Replace(x.Name)); x.Name == "conf_proj.weight" {
			x.Shape = []int{x.Cols(), 1}
		}
		tensors = append(tensors, x)
	}
	fork, err := checkpoint.New(meta, tensors)
	if err != nil {
		t.Fatal(err)
	}
	return fork
}

func TestBlockDraftersMatchPyTorch(t *testing.T) {
	for _, test := range []struct {
		name, target string
		size         int
	}{{"dflash", "llama3-sharded", 6}, {"dspark", "qwen3", 5}} {
		t.Run(test.name, func(t *testing.T) {
			folder, target := open(t, filepath.Join("testdata", test.name)), open(t, filepath.Join("testdata", test.target))
			for _, c := range []*checkpoint.Checkpoint{folder, asGGUF(t, folder), asGGUF(t, inForkNames(t, folder))} {
				expectBlocks(t, test.name, test.size, func(tokens []int32) (reference.Block, error) { return reference.DraftBlock(c, target, tokens) })
			}
		})
	}
}

func TestThePredictionHeadMatchesTransformers(t *testing.T) {
	folder := open(t, filepath.Join("testdata", "qwen35-head"))
	for _, c := range []*checkpoint.Checkpoint{folder, asGGUF(t, folder)} {
		expectBlocks(t, "qwen35-head", 3, func(tokens []int32) (reference.Block, error) { return reference.DraftAhead(c, tokens, 3) })
	}
}

func TestABlockIsKeptUpToItsFirstDoubt(t *testing.T) {
	b := reference.Block{IDs: []int32{9, 1, 2, 3, 4}}
	if got := b.Kept(); len(got) != 4 {
		t.Errorf("with no confidence: %v", got)
	}
	if b.Confidence = []float32{3, 0, -0.01, 5}; !slices.Equal(b.Kept(), []int32{1, 2}) {
		t.Errorf("kept %v", b.Kept())
	}
}
