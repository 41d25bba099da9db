// Package checkpoint reads model files and writes GGUF.
//
// A GGUF file, a split GGUF and a Hugging Face safetensors folder all appear as one Checkpoint, under
// GGUF's tensor names, layout and metadata. Opening reads headers only; weights are read on demand.
package checkpoint

import (
	"fmt"
	"os"
	"strings"

	"github.com/pipit/pipit/quant"
)

// Names of the tensors outside a model's layers that have a special role.
const (
	Embedding   = "token_embd.weight"
	Output      = "output.weight"     // absent when the head is tied to Embedding
	RopeFactors = "rope_freqs.weight" // divisors of the rotary frequencies

	// LongRoPE's divisors, for contexts within the original one and beyond it.
	ShortRopeFactors = "rope_factors_short.weight"
	LongRopeFactors  = "rope_factors_long.weight"
	// LayerEmbedding has a row for each token, with a part for each layer.
	LayerEmbedding = "per_layer_token_embd.weight"
)

// Checkpoint is a model's metadata and tensors. It is safe for concurrent reads.
type Checkpoint struct {
	Meta    Meta
	Tensors []*Tensor

	byName map[string]*Tensor
	files  *fileSet
}

// Open reads the headers of a GGUF file, the first file of a split GGUF, or a safetensors folder.
func Open(path string) (*Checkpoint, error) { return OpenBounded(path, DefaultOpenFiles) }

// OpenBounded is Open for a checkpoint that never has more than openFiles of its shards open.
func OpenBounded(path string, openFiles int) (*Checkpoint, error) {
	if openFiles < 1 {
		return nil, fmt.Errorf("a checkpoint cannot be read with %d files open", openFiles)
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	read := readGGUF
	if info.IsDir() {
		read = readFolder
	}
	files := newFileSet(openFiles)
	c, err := read(files, path)
	if err != nil {
		files.close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	c.files = files
	return c, nil
}

// New assembles a checkpoint from its parts. Tensor names must be distinct.
func New(meta Meta, tensors []*Tensor) (*Checkpoint, error) {
	c := &Checkpoint{Meta: meta, Tensors: tensors, byName: make(map[string]*Tensor, len(tensors))}
	for _, t := range tensors {
		if c.byName[t.Name] != nil {
			return nil, fmt.Errorf("tensor %q appears twice", t.Name)
		}
		c.byName[t.Name] = t
	}
	return c, nil
}

// With returns a view of c with other tensors, which may be views of its own.
func (c *Checkpoint) With(tensors []*Tensor) (*Checkpoint, error) {
	view, err := New(c.Meta, tensors)
	if err == nil {
		view.files = c.files
	}
	return view, err
}

// Hold keeps the tensors readable, even after Close, until release is called. That may be done more than once.
func (c *Checkpoint) Hold() (release func()) {
	if c.files == nil {
		return func() {}
	}
	return c.files.hold()
}

// Tensor returns the tensor of that name, or nil.
func (c *Checkpoint) Tensor(name string) *Tensor {
	return c.byName[name]
}

// Head returns the matrix that gives logits: Output, or Embedding where the two are tied.
func (c *Checkpoint) Head() *Tensor {
	if t := c.Tensor(Output); t != nil {
		return t
	}
	return c.Tensor(Embedding)
}

// Close releases the files, which a checkpoint shares with its Quantized views. It may be called again.
func (c *Checkpoint) Close() error {
	if c.files != nil {
		c.files.close()
	}
	return nil
}

// mixes names the values of general.file_type that stand for a recipe of several formats.
var mixes = map[int64]string{
	10: "Q2_K", 11: "Q3_K_S", 12: "Q3_K_M", 13: "Q3_K_L", 14: "Q4_K_S", 15: "Q4_K_M",
	16: "Q5_K_S", 17: "Q5_K_M", 18: "Q6_K", 21: "Q2_K_S", 30: "IQ4_XS",
}

// Quantization names how the weights are packed: a recipe such as Q4_K_M, or else the format that holds
// most of the layers' weights. It is empty for a file with no layers.
func (c *Checkpoint) Quantization() string {
	if fileType, _ := c.Meta.Int(keyFileType); mixes[fileType] != "" {
		return mixes[fileType]
	}
	weights := map[quant.Format]int64{}
	name, most := "", int64(0)
	for _, t := range c.Tensors {
		if !strings.Contains(t.Name, "blk.") || strings.HasPrefix(t.Name, "v.") {
			continue
		}
		if weights[t.Format] += t.weights(); weights[t.Format] > most {
			name, most = t.Format.String(), weights[t.Format]
		}
	}
	return name
}
