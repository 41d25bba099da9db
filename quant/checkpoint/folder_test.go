package checkpoint_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
)

// patch replaces top-level members of one of a folder's JSON files.
func patch(t *testing.T, dir, name, members string) string {
	t.Helper()
	var object, changes map[string]json.RawMessage
	must(0, json.Unmarshal(must(os.ReadFile(filepath.Join(dir, name))), &object))
	must(0, json.Unmarshal([]byte("{"+members+"}"), &changes))
	maps.Copy(object, changes)
	save(t, dir, name, must(json.Marshal(object)))
	return dir
}

func TestBadConfigIsRefusedByName(t *testing.T) {
	for members, want := range map[string]string{
		`"model_type": "mamba"`:                                            `"mamba" is not supported, only [bert `,
		`"quantization_config": {"bits": 4}`:                               "quantization_config",
		`"hidden_act": "gelu"`:                                             `"gelu"`,
		`"use_sliding_window": true`:                                       "sliding-window",
		`"layer_types": ["sliding_attention"]`:                             "sliding-window",
		`"num_attention_heads": 0`:                                         "must all be positive",
		`"hidden_size": -1`:                                                "hidden_size",
		`"head_dim": 4000000000`:                                           "4000000000 dimensions",
		`"partial_rotary_factor": 0.5`:                                     "partial_rotary_factor",
		`"rope_scaling": {"type": "dynamic"}`:                              `"dynamic" is not supported`,
		`"rope_scaling": {"type": "llama3"}`:                               "not supported for qwen3",
		`"rope_scaling": {"type": "yarn"}`:                                 "needs a factor",
		`"tie_word_embeddings": false`:                                     "lm_head.weight is missing",
		`"model_type": "llama", "head_dim": 48`:                            "heads of 48",
		`"rope_scaling": {"type": "yarn", "factor": 2, "truncate": false}`: "truncate",
	} {
		wantRefused(t, patch(t, copyFolder(t, "qwen3"), "config.json", members), want)
	}
}

func TestBadShardIsRefusedByName(t *testing.T) {
	shard := func(header string) []byte { return append(fields(header), make([]byte, 64)...) }
	entry := func(shape, offsets string) string {
		return `{"dtype": "F32", "shape": ` + shape + `, "data_offsets": ` + offsets + `}`
	}
	small := entry("[2]", "[0, 8]")
	for want, file := range map[string][]byte{
		"Git LFS pointer":             []byte("version https://git-lfs.github.com/spec/v1\n"),
		"not a safetensors file":      []byte("GGUF"),
		"claims a header of 461168":   fields(uint64(1<<62), []byte("{}")),
		"header is corrupt":           shard(`{"a"`),
		`"F8_E4M3", is not supported`: shard(`{"a": {"dtype": "F8_E4M3"}}`),
		"absurdly large":              shard(`{"a": ` + entry("[4294967296, 4294967296]", "[0, 0]") + `}`),
		"5 dimensions":                shard(`{"a": ` + entry("[1, 1, 1, 1, 1]", "[0, 4]") + `}`),
		"shape needs 8 bytes":         shard(`{"a": ` + entry("[2]", "[8, 0]") + `}`),
		"truncated":                   shard(`{"a": ` + entry("[2]", "[60, 68]") + `}`),
		"overlaps":                    shard(`{"a": ` + small + `, "b": ` + entry("[2]", "[4, 12]") + `}`),
		"appears twice":               shard(`{"model.norm.weight": ` + small + `, "model.norm.weight": ` + entry("[2]", "[8, 16]") + `}`),
		`"mlp.experts.weight" is no`:  shard(`{"mlp.experts.weight": ` + small + `}`),
		"embed_tokens.weight is miss": shard(`{"model.norm.weight": ` + small + `}`),
	} {
		dir := copyFolder(t, "qwen3")
		save(t, dir, "model.safetensors", file)
		wantRefused(t, dir, want)
	}
}

func TestMissingFileIsNamed(t *testing.T) {
	for _, name := range []string{"config.json", "tokenizer.json", "model.safetensors.index.json", "model-00002-of-00007.safetensors"} {
		dir := copyFolder(t, "llama3-sharded")
		must(0, os.Remove(filepath.Join(dir, name)))
		wantRefused(t, dir, name)
	}
}

func TestIndexCannotLeaveTheFolder(t *testing.T) {
	other := filepath.Join(copyFolder(t, "qwen3"), "model.safetensors")
	dir := copyFolder(t, "llama3-sharded")
	for _, name := range []string{other, must(filepath.Rel(dir, other))} {
		wantRefused(t, patch(t, dir, "model.safetensors.index.json", `"weight_map": {"a": "`+name+`"}`), "outside the folder")
	}
}

func TestFilesSavedOnWindows(t *testing.T) {
	dir := copyFolder(t, "llama3-sharded")
	for _, path := range must(filepath.Glob(filepath.Join(dir, "*.json"))) {
		save(t, dir, filepath.Base(path), []byte("\ufeff"+strings.ReplaceAll(string(must(os.ReadFile(path))), "\n", "\r\n")))
	}
	wantSame(t, open(t, dir), open(t, tinyFolder("llama3-sharded")))
}

func TestTiedHeadIsStoredOnce(t *testing.T) {
	c := open(t, patch(t, copyFolder(t, "llama3-sharded"), "config.json", `"tie_word_embeddings": true`))
	if c.Head().Name != checkpoint.Embedding {
		t.Errorf("the head is %s", c.Head().Name)
	}
}

func openFilesIn(t *testing.T, dir string) int {
	descriptors := must(filepath.Glob("/proc/self/fd/*"))
	if len(descriptors) == 0 {
		t.Skip("this system does not list open files in /proc")
	}
	return len(slices.DeleteFunc(descriptors, func(fd string) bool {
		target, _ := os.Readlink(fd)
		return filepath.Dir(target) != dir
	}))
}

func TestOpenShardsAreBounded(t *testing.T) {
	dir := must(filepath.EvalSymlinks(copyFolder(t, "llama3-sharded")))
	wantOpenFiles(t, dir, open(t, dir), 4)
	wantOpenFiles(t, dir, must(must(checkpoint.OpenBounded(dir, 1)).Quantized(quant.Q8_0)), 1)
	wantOpenFiles(t, dir, must(checkpoint.OpenBounded(dir, 6)), 6)
	_, err := checkpoint.OpenBounded(dir, 0)
	wantError(t, err, "0 files")
}

func wantOpenFiles(t *testing.T, dir string, c *checkpoint.Checkpoint, limit int) {
	var readers sync.WaitGroup
	for _, tensor := range c.Tensors {
		want := packed(tensor)
		readers.Go(func() {
			for range 50 {
				if !bytes.Equal(packed(tensor), want) {
					t.Errorf("%s changed", tensor.Name)
				}
			}
		})
	}
	readers.Wait()
	during := openFilesIn(t, dir)
	_ = c.Close()
	if after := openFilesIn(t, dir); during != limit || after != 0 {
		t.Errorf("%d files were open, and %d after Close", during, after)
	}
}

func TestReplacedShardIsNoticed(t *testing.T) {
	dir := copyFolder(t, "llama3-sharded")
	c := open(t, dir)
	must(0, os.Rename(filepath.Join(dir, "model-00002-of-00007.safetensors"), filepath.Join(dir, "model-00001-of-00007.safetensors")))
	wantError(t, c.WriteGGUF(&bytes.Buffer{}), "changed while in use")
}
