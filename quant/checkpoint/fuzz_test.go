package checkpoint_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/model"
)

// exercise requires that whatever opens can be checked without a panic, and that what it writes opens too.
func exercise(t *testing.T, path string) {
	c, err := checkpoint.Open(path)
	if err != nil {
		return
	}
	defer func() { _ = c.Close() }()
	_, _ = model.Describe(c)
	var file bytes.Buffer
	if err := c.WriteGGUF(&file); err != nil {
		return // a weight is not finite
	}
	if again := open(t, save(t, t.TempDir(), "again.gguf", file.Bytes())); !bytes.Equal(encode(t, again), file.Bytes()) {
		t.Error("writing again gives other bytes")
	}
}

// The tensors' data is added after mutation, so that the fuzzer spends its time on headers.
func FuzzGGUF(f *testing.F) {
	for _, name := range []string{"llama3-sharded", "qwen3-yarn"} {
		c := must(open(f, tinyFolder(name)).Quantized(quant.Q4_0))
		file := encode(f, c)
		for _, t := range c.Tensors {
			file = file[:len(file)-int(t.Size())]
		}
		f.Add(file, uint16(c.GGUFSize()))
	}
	f.Add(rawGGUF(1, 1, "k", uint32(9), uint32(8), 1, "text", "w", uint32(1), 128, quant.Q2_0, 0), uint16(64))
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, header []byte, data uint16) {
		exercise(t, save(t, dir, "m.gguf", append(header[:len(header):len(header)], make([]byte, data)...)))
	})
}

// One of a folder's files is replaced at a time. For the weights, the input is their header.
func FuzzSafetensors(f *testing.F) {
	names := []string{"model.safetensors", "config.json", "tokenizer.json", "generation_config.json", "tokenizer_config.json"}
	dir := copyFolder(f, "llama-linear-biases")
	save(f, dir, names[4], []byte(`{"eos_token": {"content": "a"}, "chat_template": [{"name": "default", "template": "x"}],
		"add_bos_token": true, "added_tokens_decoder": {"40": {"content": "<|x|>"}}}`))
	originals := make([][]byte, len(names))
	for i, name := range names {
		originals[i] = must(os.ReadFile(filepath.Join(dir, name)))
		if i > 0 {
			f.Add(uint8(i), originals[i])
		}
	}
	f.Add(uint8(0), originals[0][8:bytes.Index(originals[0], []byte("]}}"))+3])
	f.Fuzz(func(t *testing.T, which uint8, content []byte) {
		i := int(which) % len(names)
		if i == 0 {
			content = append(fields(string(content)), make([]byte, len(originals[0]))...)
		}
		save(t, dir, names[i], content)
		defer save(t, dir, names[i], originals[i])
		exercise(t, dir)
	})
}
