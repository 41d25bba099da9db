package store

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/pipit/pipit/hal/testenv"
	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/store/hub/hubtest"
)

const hubSource = "hf://" + hubtest.Repo

func (d dataFolder) encode(meta checkpoint.Meta, tensors []*checkpoint.Tensor) []byte {
	d.t.Helper()
	var file bytes.Buffer
	c, err := checkpoint.New(meta, tensors)
	d.check(err)
	d.check(c.WriteGGUF(&file))
	return file.Bytes()
}

// wantLoadable checks that m's file is a whole model and is what m says.
func (d dataFolder) wantLoadable(m Manifest, quantization string) {
	d.t.Helper()
	c, err := checkpoint.Open(d.Path(m))
	d.check(err)
	defer func() { _ = c.Close() }()
	if _, err := model.ReadConfig(c); err != nil || c.Quantization() != quantization || m.Quantization != quantization {
		d.t.Errorf("%+v holds %s, %v; want %s", m, c.Quantization(), err, quantization)
	}
}

func (d dataFolder) serveSafetensors() *hubtest.Hub {
	files := map[string][]byte{"README.md": []byte("unneeded")}
	entries, err := os.ReadDir(tinySafetensors)
	d.check(err)
	for _, entry := range entries {
		files[entry.Name()] = d.read(filepath.Join(tinySafetensors, entry.Name()))
	}
	return hubtest.Start(d.t, files)
}

func TestGGUFIsKeptAsItIs(t *testing.T) {
	d := newDataFolder(t)
	content := append(d.read(tinyGGUF(t, 1)), "bytes that a rewrite would drop"...)
	source := d.write(content)
	want := Manifest{
		Name: "chat", Version: 1, Digest: fmt.Sprintf("sha256:%x", sha256.Sum256(content)), Size: int64(len(content)),
		Architecture: "llama", Quantization: "Q8_0", Context: 512, Source: source,
	}
	for _, quantize := range []string{"", "none", "q8_0"} {
		if got := d.add("chat", source, quantize); got != want {
			t.Errorf("%q: got %+v, want %+v", quantize, got, want)
		}
	}
	d.wantOnly(want)
}

func TestQuantizeOnAdd(t *testing.T) {
	d := newDataFolder(t)
	floats := modeltest.Write(t, tinyOptions(1, quant.F16))
	for _, c := range [][3]string{
		{floats, "", "F16"}, {floats, "q4_0", "Q4_0"},
		{tinySafetensors, "", "Q8_0"}, {tinySafetensors, "Q4_0", "Q4_0"}, {tinySafetensors, "none", "BF16"},
	} {
		d.wantLoadable(d.add("m", c[0], c[1]), c[2])
	}
}

func TestFamiliesAreAddedWithoutTheirTowers(t *testing.T) {
	d := newDataFolder(t)
	for folder, architecture := range map[string]string{"gemma3-multimodal": "gemma3", "gemma4-multimodal": "gemma4", "smollm3": "smollm3", "phi3-long": "phi3"} {
		m := d.add(folder, modeltest.Folder(t, folder), "")
		if d.wantLoadable(m, "Q8_0"); m.Architecture != architecture {
			t.Errorf("got %+v", m)
		}
	}
}

func TestRealModel(t *testing.T) {
	d := newDataFolder(t)
	m := d.add("smol", testenv.Model(t), "")
	if d.wantLoadable(m, "Q8_0"); m.Architecture != "llama" || m.Context != 8192 {
		t.Errorf("got %+v", m)
	}
}

func TestSplitGGUFIsJoined(t *testing.T) {
	d := newDataFolder(t)
	whole := modeltest.New(t, tinyOptions(1, quant.Q8_0))
	first := maps.Clone(whole.Meta)
	maps.Copy(first, checkpoint.Meta{"split.no": uint16(0), "split.count": uint16(2)})
	hubtest.Start(t, map[string][]byte{
		"m-00001-of-00002.gguf": d.encode(first, whole.Tensors[:4]),
		"m-00002-of-00002.gguf": d.encode(checkpoint.Meta{"split.no": uint16(1), "split.count": uint16(2)}, whole.Tensors[4:]),
	})
	if m := d.add("m", hubSource, ""); !bytes.Equal(d.read(d.Path(m)), d.encode(whole.Meta, whole.Tensors)) {
		t.Error("the joined file differs from the whole one")
	}
}

func TestBadAddChangesNothing(t *testing.T) {
	d := newDataFolder(t)
	good := tinyGGUF(t, 1)
	kept := d.add("m", good, "")
	whole := modeltest.New(t, tinyOptions(2, quant.Q8_0))
	with := func(key, value string) string {
		meta := maps.Clone(whole.Meta)
		meta[key] = value
		return d.write(d.encode(meta, whole.Tensors))
	}
	for _, c := range []struct{ name, source, quantize, want string }{
		{"m", d.write(d.read(good)[:kept.Size-100]), "", "truncated"},
		{"m", d.write([]byte("only some words, and no model at all")), "", "GGUF"},
		{"m", d.write(d.encode(whole.Meta, whole.Tensors[1:])), "", whole.Tensors[0].Name},
		{"m", with("general.architecture", "mystery"), "", "mystery"},
		{"m", with("tokenizer.ggml.model", "cipher"), "", "cipher"},
		{"m", t.TempDir(), "", "config.json"},
		{"m", "owner/repo", "", "hf://owner/repo"},
		{"m", "hf://owner", "", "invalid address"},
		{"m", good, "q4_0", "already packed as Q8_0"},
		{"m", good, "q4_k", "choose one of"},
		{"", good, "", "invalid model name"},
		{"m@2", good, "", "invalid model name"},
		{"../m", good, "", "invalid model name"},
		{"m\n", good, "", "invalid model name"},
		{strings.Repeat("m", 65), good, "", "invalid model name"},
	} {
		_, err := d.Add(t.Context(), c.name, c.source, AddOptions{Quantize: c.quantize})
		d.wantError(err, c.want)
		d.wantOnly(kept)
	}
}

func TestInterruptedAddChangesNothing(t *testing.T) {
	d := newDataFolder(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := d.Add(ctx, "m", tinySafetensors, onProgress(func(int64) { cancel() })); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	d.wantOnly()

	_, err := d.db.Exec("CREATE TRIGGER refuse BEFORE INSERT ON origins BEGIN SELECT RAISE(ABORT, 'refused'); END")
	d.check(err)
	_, err = d.Add(t.Context(), "m", tinySafetensors, AddOptions{})
	d.wantError(err, "refused")
	d.wantOnly()
}

func TestAddFromHub(t *testing.T) {
	d := newDataFolder(t)
	server := d.serveSafetensors()
	var remaining []int64
	m, err := d.Add(t.Context(), "m", hubSource+"/", AddOptions{Progress: func(_ string, total int64) Bar {
		remaining = append(remaining, total)
		return callbackBar(func(n int64) { remaining[len(remaining)-1] -= n })
	}})
	d.check(err)
	if fmt.Sprint(remaining) != "[0 0]" {
		t.Errorf("the bars ended with %v bytes to go", remaining)
	}
	d.wantOnly(m)
	server.Close()
	if found, err := d.FindSource(t.Context(), hubSource); err != nil || found != m || d.add("m", tinySafetensors, "") != m {
		t.Errorf("found %+v, %v; want %+v, as from the folder", found, err, m)
	}
}

func TestUnsupportedModelIsRefusedBeforeItsWeights(t *testing.T) {
	d := newDataFolder(t)
	server := d.serveSafetensors()
	config := server.Files["config.json"]
	for _, supported := range []string{`"llama"`, `"llama3"`} { // the model's type, and its RoPE's
		server.Files["config.json"] = bytes.ReplaceAll(config, []byte(supported), []byte(`"mystery"`))
		_, err := d.Add(t.Context(), "m", hubSource, AddOptions{})
		d.wantError(err, "mystery")
		d.wantOnly()
		if got := server.Downloads(); fmt.Sprint(got) != "[config.json]" {
			t.Errorf("downloaded %q", got)
		}
	}
}

func TestDownloadIsKeptOnlyIfUsable(t *testing.T) {
	d := newDataFolder(t)
	server := hubtest.Start(t, map[string][]byte{"good.gguf": d.read(tinyGGUF(t, 1)), "bad.gguf": []byte("some words, and no model at all")})
	_, err := d.Add(t.Context(), "m", hubSource+"/bad.gguf", AddOptions{})
	d.wantError(err, "GGUF")
	d.wantOnly()
	_, err = d.Add(t.Context(), "m", hubSource+"/good.gguf", AddOptions{Quantize: "q4_0"})
	d.wantError(err, "already packed")
	d.wantOnly(d.add("m", hubSource+"/good.gguf", ""))
	if got := server.Downloads(); len(got) != 2 {
		t.Errorf("downloaded %q", got)
	}
}

func TestEverythingIsGroupWritable(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	d := newDataFolder(t)
	hubtest.Start(t, map[string][]byte{"m.gguf": d.read(tinyGGUF(t, 1))})
	d.add("m", tinySafetensors, "")
	_, err := d.Add(t.Context(), "m", hubSource, AddOptions{Quantize: "q4_0"})
	d.wantError(err, "already packed") // which leaves the download
	d.check(filepath.Walk(d.dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode() != 0o660 && info.Mode() != fs.ModeDir|fs.ModeSetgid|0o770 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return err
	}))
}
