package modeltest

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
)

// The shape of the tiny vision model, which cuts up to two tiles along an image.
const (
	VisionSide  = 144
	VisionRows  = 36
	VisionWidth = 32
)

const visionChat = `{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' }}{% for item in m.content %}` +
	`{{ '<|endoftext|>' if item.type == 'image' else item.text }}{% endfor %}{{ '<|im_end|>\n' }}{% endfor %}<|im_start|>assistant`

// Vision returns a tiny SmolVLM that can chat: Folder's tower, beside a decoder and a vocabulary like New's.
func Vision(t testing.TB) *checkpoint.Checkpoint {
	t.Helper()
	tower, err := checkpoint.Open(Folder(t, "smolvlm"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = tower.Close() })
	decoder := New(t, Options{Architecture: "smolvlm", Width: VisionWidth, FFN: 64, Heads: 1, HeadDim: VisionWidth, Context: 2048})
	meta, tensors := decoder.Meta, decoder.Tensors
	for key, value := range tower.Meta {
		if strings.HasPrefix(key, "smolvlm.vision.") {
			meta[key] = value
		}
	}
	meta["smolvlm.vision.image.token_id"], meta["tokenizer.chat_template"] = meta["tokenizer.ggml.bos_token_id"], visionChat
	for _, tensor := range tower.Tensors {
		if strings.HasPrefix(tensor.Name, "v.") || strings.HasPrefix(tensor.Name, "mm.") {
			tensors = append(tensors, tensor)
		}
	}
	c, err := checkpoint.New(meta, tensors)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// Save writes a GGUF file in the test's temporary folder.
func Save(t testing.TB, c *checkpoint.Checkpoint) (path string) {
	t.Helper()
	var file bytes.Buffer
	if err := c.WriteGGUF(&file); err != nil {
		t.Fatal(err)
	}
	path = filepath.Join(t.TempDir(), "model.gguf")
	if err := os.WriteFile(path, file.Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// OfEachKind returns the file or folder of a tiny model of each kind, by the names text, embed, hear, classify and see.
func OfEachKind(t testing.TB) map[string]string {
	t.Helper()
	return map[string]string{
		"text": Write(t, Options{Format: quant.Q8_0}), "embed": Folder(t, "bert"), "hear": Save(t, Whisper(t, quant.Q8_0, true)),
		"classify": Folder(t, "vit"), "see": Save(t, Vision(t)),
	}
}
