package checkpoint_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
)

func TestBadEncoderFolderIsRefusedByName(t *testing.T) {
	for _, c := range [][4]string{
		{"bert", "config.json", `"position_embedding_type": "relative_key"`, "absolute positions"},
		{"bert", "config.json", `"hidden_act": "relu"`, `"relu"`},
		{"bert", "1_Pooling/config.json", `"pooling_mode_mean_tokens": true`, "only by one of"},
		{"bert", "1_Pooling/config.json", `"pooling_mode": "max"`, `["max"]`},
		{"bert", "tokenizer.json", `"normalizer": {"type": "NFKC"}`, "NFKC"},
		{"bert", "tokenizer.json", `"model": {"type": "BPE"}`, "only WordPiece"},
		{"bert", "tokenizer.json", `"model": {"continuing_subword_prefix": "@@"}`, "prefix ##"},
		{"vit", "config.json", `"num_channels": 1`, "1 channels"},
		{"vit", "preprocessor_config.json", `"do_center_crop": true`, "do_center_crop"},
		{"smolvlm", "config.json", `"text_config": {"model_type": "mistral"}`, `"mistral"`},
	} {
		_, err := checkpoint.Open(patch(t, copyFolder(t, c[0]), c[1], c[2]))
		wantError(t, err, c[3])
	}
}

func TestSentenceTransformersFiles(t *testing.T) {
	dir := copyFolder(t, "bert")
	expect := func(pooling uint32, normalize bool, longest uint32) {
		t.Helper()
		if m := open(t, dir).Meta; m["bert.pooling_type"] != pooling || m["bert.normalize"] != normalize || m["bert.max_text_length"] != longest {
			t.Errorf("got %v", m)
		}
	}
	expect(2, true, 160)
	save(t, dir, "1_Pooling/config.json", []byte("\ufeff{\"pooling_mode\": \"lasttoken\"}\r\n"))
	save(t, dir, "sentence_bert_config.json", []byte(`{"max_seq_length": 100}`))
	expect(3, true, 100)
	for modules, want := range map[string]string{
		`[{"path": "2_Dense", "type": "sentence_transformers.models.Dense"}]`: "models.Dense",
		`[{"path": "../x", "type": "sentence_transformers.models.Pooling"}]`:  "within the folder",
		`[{"path": "gone", "type": "sentence_transformers.models.Pooling"}]`:  "gone/config.json",
	} {
		save(t, dir, "modules.json", []byte(modules))
		_, err := checkpoint.Open(dir)
		wantError(t, err, want)
	}
	if err := os.Remove(filepath.Join(dir, "modules.json")); err != nil {
		t.Fatal(err)
	}
	expect(1, false, 100)
}

func TestEncodersKeepTheirPreciseTensors(t *testing.T) {
	for folder, formats := range map[string]map[string]quant.Format{
		"bert":    {"position_embd": quant.F32, "token_types": quant.F32, "token_embd": quant.Q8_0, "blk.0.ffn_up": quant.Q4_0},
		"vit":     {"class_embd": quant.F32, "patch_embd": quant.F16, "output": quant.Q8_0, "blk.1.attn_q": quant.Q4_0},
		"smolvlm": {"v.position_embd": quant.F32, "v.blk.0.ffn_up": quant.Q8_0, "mm.connector": quant.Q8_0, "blk.0.ffn_up": quant.Q4_0},
	} {
		c := must(open(t, tinyFolder(folder)).Quantized(quant.Q4_0))
		for name, want := range formats {
			if got := c.Tensor(name + ".weight").Format; got != want || c.Quantization() != "Q4_0" {
				t.Errorf("%s's %s is %v, want %v; the model is %s", folder, name, got, want, c.Quantization())
			}
		}
	}
}

// One of an encoder's JSON files is replaced at a time.
func FuzzEncoderFolders(f *testing.F) {
	var paths [][2]string
	for _, name := range []string{"bert", "vit", "smolvlm"} {
		dir := copyFolder(f, name)
		for _, path := range append(must(filepath.Glob(dir+"/*.json")), must(filepath.Glob(dir+"/*/*.json"))...) {
			f.Add(uint8(len(paths)), must(os.ReadFile(path)))
			paths = append(paths, [2]string{dir, must(filepath.Rel(dir, path))})
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, content []byte) {
		dir, name := paths[int(which)%len(paths)][0], paths[int(which)%len(paths)][1]
		defer save(t, dir, name, must(os.ReadFile(filepath.Join(dir, name))))
		save(t, dir, name, content)
		exercise(t, dir)
	})
}
