// Package modeltest writes tiny models with seeded random weights, for tests.
package modeltest

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
)

// Options is a model's shape. A zero field takes the default in its comment.
type Options struct {
	Architecture string       // llama; qwen2 adds biases, and qwen3 norms on queries and keys
	Format       quant.Format // F32; every matrix has it, so the widths must divide into its blocks
	Layers       int          // 2
	Width        int          // 256
	FFN          int          // 512
	Heads        int          // 4
	KVHeads      int          // half of Heads if that is even, else Heads
	HeadDim      int          // 64
	Context      int          // 512
	Vocab        int          // 320, and at least 288; the last three ids are <|endoftext|>, <|im_start|> and <|im_end|>
	Window       int          // 40, in gemma3, gemma4 and phi3
	Untied       bool         // the head is a tensor of its own
	Seed         uint64
}

// Write writes a GGUF file, with a byte-level BPE vocabulary and a ChatML template, in the test's
// temporary folder. Equal options give equal files.
func Write(t testing.TB, o Options) (path string) {
	t.Helper()
	return Save(t, New(t, o))
}

// New returns in memory the model that Write writes.
func New(t testing.TB, o Options) *checkpoint.Checkpoint {
	t.Helper()
	b := builder{Options: o.withDefaults(), rng: rand.New(rand.NewPCG(o.Seed, 0))}
	if block := b.Format.BlockWeights(); b.Width%block != 0 || b.FFN%block != 0 || b.Heads*b.HeadDim%block != 0 {
		t.Fatalf("the widths of %+v do not divide into blocks of %d", b.Options, block)
	}
	b.meta = b.Options.meta()
	b.model()
	c, err := checkpoint.New(b.meta, b.tensors)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func (o Options) withDefaults() Options {
	o.Architecture = cmp.Or(o.Architecture, "llama")
	o.Layers, o.Width, o.FFN = cmp.Or(o.Layers, 2), cmp.Or(o.Width, 256), cmp.Or(o.FFN, 512)
	o.Heads, o.HeadDim = cmp.Or(o.Heads, 4), cmp.Or(o.HeadDim, 64)
	o.KVHeads = cmp.Or(o.KVHeads, o.Heads/(2-o.Heads%2))
	o.Window = cmp.Or(o.Window, 40)
	o.Context, o.Vocab = cmp.Or(o.Context, 512), max(cmp.Or(o.Vocab, 320), 288)
	return o
}

func (o Options) meta() checkpoint.Meta {
	meta := vocabulary(o.Vocab)
	meta["general.architecture"] = o.Architecture
	for key, size := range map[string]int{
		"block_count": o.Layers, "embedding_length": o.Width, "feed_forward_length": o.FFN, "context_length": o.Context,
		"attention.head_count": o.Heads, "attention.head_count_kv": o.KVHeads,
		"attention.key_length": o.HeadDim, "attention.value_length": o.HeadDim,
	} {
		meta[o.Architecture+"."+key] = uint32(size)
	}
	meta[o.Architecture+".attention.layer_norm_rms_epsilon"] = float32(1e-5)
	meta[o.Architecture+".rope.freq_base"] = float32(10000)
	return meta
}

type builder struct {
	Options
	rng     *rand.Rand
	meta    checkpoint.Meta
	tensors []*checkpoint.Tensor
}

func (b *builder) model() {
	const logitSpread = 2 // about that of a trained model
	b.matrix(checkpoint.Embedding, b.Width, b.Vocab, logitSpread)
	if layers := families[b.Architecture]; layers != nil {
		layers(b)
	} else {
		b.llama()
	}
	b.vector("output_norm.weight", b.Width, 1)
	if b.Untied {
		b.matrix(checkpoint.Output, b.Width, b.Vocab, logitSpread)
	}
}

// families adds the layers, and any metadata of their own, for the architectures that are not like llama.
var families = map[string]func(b *builder){
	"qwen35": (*builder).qwen35, "lfm2": (*builder).lfm2,
	"gemma3": (*builder).gemma3, "gemma4": (*builder).gemma4, "phi3": (*builder).phi3,
}

// set adds a key of the architecture.
func (b *builder) set(key string, value any) { b.meta[b.Architecture+"."+key] = value }

func layerPrefix(i int) string { return fmt.Sprintf("blk.%d.", i) }

func (b *builder) llama() {
	for i := range b.Layers {
		b.attention(layerPrefix(i), b.Architecture == "qwen3")
		b.feedForward(layerPrefix(i))
	}
}

func (b *builder) attention(prefix string, qkNorm bool) {
	q, kv := b.Heads*b.HeadDim, b.KVHeads*b.HeadDim
	b.vector(prefix+"attn_norm.weight", b.Width, 1)
	b.projection(prefix+"attn_q", q)
	b.projection(prefix+"attn_k", kv)
	b.projection(prefix+"attn_v", kv)
	if qkNorm {
		b.vector(prefix+"attn_q_norm.weight", b.HeadDim, 1)
		b.vector(prefix+"attn_k_norm.weight", b.HeadDim, 1)
	}
	b.matrix(prefix+"attn_output.weight", q, b.Width, 1)
}

func (b *builder) feedForward(prefix string) {
	b.vector(prefix+"ffn_norm.weight", b.Width, 1)
	b.matrix(prefix+"ffn_gate.weight", b.Width, b.FFN, 1)
	b.matrix(prefix+"ffn_up.weight", b.Width, b.FFN, 1)
	b.matrix(prefix+"ffn_down.weight", b.FFN, b.Width, 1)
}

func (b *builder) projection(name string, rows int) {
	b.matrix(name+".weight", b.Width, rows, 1)
	if b.Architecture == "qwen2" {
		b.vector(name+".bias", rows, 0)
	}
}

// matrix adds a matrix that multiplies the magnitude of its input by about gain.
func (b *builder) matrix(name string, cols, rows int, gain float64) {
	data := Weights(b.rng, b.Format, cols*rows, gain/math.Sqrt(float64(cols)))
	b.tensors = append(b.tensors, checkpoint.NewTensor(name, b.Format, []int{cols, rows}, data))
}

func (b *builder) vector(name string, size int, mean float64) {
	data := quantized(b.rng, quant.F32, size, mean, 0.15)
	b.tensors = append(b.tensors, checkpoint.NewTensor(name, quant.F32, []int{size}, data))
}
