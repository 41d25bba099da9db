package hub

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for address, want := range map[string]Ref{
		"hf://a/b":                {"a/b", ""},
		"hf://A-1/b_2.5/":         {"A-1/b_2.5", ""},
		"hf://a/b/q4/m #1?%.gguf": {"a/b", "q4/m #1?%.gguf"},
	} {
		if got, err := Parse(address); err != nil || got != want {
			t.Errorf("%s: got %+v, %v", address, got, err)
		}
	}
	for _, address := range []string{"", "a/b", "hf://", "hf://a", "hf://a/", "hf://../b", "hf://a/..", "hf://a/b?x", "hf://a/b/../c", "hf://a/b//c", "hf://a/b/c\n"} {
		if _, err := Parse(address); err == nil || !strings.Contains(err.Error(), "hf://owner/repo") {
			t.Errorf("%q: got %v", address, err)
		}
	}
}

func TestChoose(t *testing.T) {
	const split = "q8/m-00001-of-00002.gguf q8/m-00002-of-00002.gguf"
	for _, c := range []struct{ name, tree, file, want, problem string }{
		{name: "only what is needed", tree: "README.md config.json model.safetensors pytorch_model.bin onnx/config.json tokenizer.json vocab.json m.gguf",
			want: "config.json tokenizer.json model.safetensors"},
		{name: "an encoder's settings", tree: "1_Pooling/config.json 2_Dense/config.json config.json model.safetensors modules.json preprocessor_config.json",
			want: "1_Pooling/config.json config.json modules.json preprocessor_config.json model.safetensors"},
		{name: "shards, not the second copy", tree: "config.json consolidated.safetensors model.safetensors.index.json model-00002-of-00002.safetensors model-00001-of-00002.safetensors",
			want: "config.json model.safetensors.index.json model-00001-of-00002.safetensors model-00002-of-00002.safetensors"},
		{name: "a named safetensors file", tree: "a/config.json a/model.safetensors config.json", file: "a/model.safetensors", want: "a/config.json a/model.safetensors"},
		{name: "the one GGUF", tree: "config.json m.gguf mmproj-f16.gguf imatrix.gguf", want: "m.gguf"},
		{name: "the one split GGUF", tree: split, want: split},
		{name: "a later part", tree: "a.gguf " + split, file: "q8/m-00002-of-00002.gguf", want: split},
		{name: "a folder", tree: "a.gguf q80/b.gguf " + split, file: "q8", want: split},
		{name: "a named GGUF", tree: "a.gguf b.gguf", file: "b.gguf", want: "b.gguf"},
		{name: "several", tree: "a.gguf " + split, problem: "name one:\n  hf://o/r/a.gguf (1 B)\n  hf://o/r/q8/m-00001-of-00002.gguf (2 B)"},
		{name: "a mistyped file", tree: "a.gguf", file: "A.gguf", problem: "hf://o/r/a.gguf"},
		{name: "another kind of file", tree: "README.md a.gguf", file: "README.md", problem: "neither"},
		{name: "no GGUF at all", tree: "config.json model.safetensors", file: "a.gguf", problem: "leave the file's name out"},
		{name: "no weights", tree: "config.json pytorch_model.bin", problem: "no model"},
		{name: "names that leave the folder", tree: "../a.gguf /b.gguf c/../../d.gguf \x1b[2J.gguf", problem: "no model"},
	} {
		t.Run(c.name, func(t *testing.T) {
			var tree []file
			for name := range strings.FieldsSeq(c.tree) {
				tree = append(tree, file{Type: "file", Path: name, Size: 1})
			}
			chosen, err := choose(Ref{"o/r", c.file}, tree)
			if c.problem != "" {
				wantError(t, err, c.problem)
				return
			}
			var names []string
			for _, f := range chosen.files {
				names = append(names, f.Path)
			}
			if got := strings.Join(names, " "); err != nil || got != c.want {
				t.Errorf("got %s, %v", got, err)
			}
		})
	}
}

func FuzzChoose(f *testing.F) {
	f.Add("hf://a/b/c", `[{"type":"file","path":"c/m.gguf","size":3},{"type":"directory","path":"c"}]`)
	f.Add("hf://a/b", `[{"type":"file","path":"config.json"},{"type":"file","path":"model.safetensors","size":-1}]`)
	f.Fuzz(func(t *testing.T, address, listing string) {
		var tree []file
		ref, err := Parse(address)
		if err != nil || json.Unmarshal([]byte(listing), &tree) != nil {
			return
		}
		if again, err := Parse(ref.String()); err != nil || again != ref {
			t.Errorf("%+v came back as %+v, %v", ref, again, err)
		}
		chosen, err := choose(ref, tree)
		if err != nil {
			return
		}
		d := Download{dir: "/cache", commit: "c"}
		for _, file := range chosen.files {
			if filepath.Dir(d.local(file)) != "/cache/c" || file.Size < 0 {
				t.Errorf("chose %+v", file)
			}
		}
	})
}
