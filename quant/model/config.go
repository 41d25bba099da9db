package model

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/pipit/pipit/quant/checkpoint"
)

// Config is the shape of a decoder-only transformer.
type Config struct {
	Architecture string
	Layers       int
	Width        int // of the residual stream
	FFN          int // width of the gated feed-forward layer
	Heads        int
	KVHeads      int
	HeadDim      int
	Vocab        int
	Context      int // the longest sequence that the model was trained for
	NormEps      float32
	Rope         Rope
	QKVBias      bool // attn_q, attn_k and attn_v have biases
	OutputBias   bool // attn_output has a bias
	QKNorm       bool // each query and key head is normalized before it is rotated
}

// architecture is what a GGUF architecture's name implies and its metadata does not say.
type architecture struct {
	splitRope bool
	qkNorm    bool
}

var architectures = map[string]architecture{
	"llama":   {},
	"smolvlm": {}, // with a vision half in the same file
	"qwen2":   {splitRope: true},
	"qwen3":   {splitRope: true, qkNorm: true},
}

// Limits on a model's sizes. Widths are whole activation blocks, and heads whole vectors.
const (
	maxLayers   = 1 << 10
	maxWidth    = 1 << 17
	maxHeadDim  = 256
	widthStep   = 32
	headDimStep = 16
)

// ReadConfig reads a model's shape and checks that it can be run as its makers meant: the architecture is
// known, the sizes are sane, and the tensors are exactly those that the shape calls for.
func ReadConfig(c *checkpoint.Checkpoint) (Config, error) {
	name, _ := c.Meta.String("general.architecture")
	arch, ok := architectures[name]
	if !ok {
		return Config{}, fmt.Errorf("architecture %.100q is not supported, only %v", name, slices.Sorted(maps.Keys(architectures)))
	}
	if len(c.Tensors) == 0 {
		return Config{}, errors.New("the file holds only a vocabulary, and no weights")
	}
	keys := &keyReader{meta: c.Meta, prefix: name + "."}
	config := readSizes(keys)
	config.Architecture, config.QKNorm = name, arch.qkNorm
	config.readOptions(c)
	if err := keys.checkFeatures(config); err != nil {
		return Config{}, err
	}
	if err := cmp.Or(config.checkSizes(), config.shapes().check(c, belongsToEncoder), checkVocabulary(c.Meta, config.Vocab)); err != nil {
		return Config{}, err
	}
	var err error
	config.Rope, err = readRope(keys, config, c.Tensor(checkpoint.RopeFactors))
	config.Rope.Split = arch.splitRope
	return config, err
}

func readSizes(keys *keyReader) Config {
	c := Config{
		Layers:  keys.size("block_count", 0, maxLayers),
		Width:   keys.size("embedding_length", 0, maxWidth),
		FFN:     keys.size("feed_forward_length", 0, maxWidth),
		Heads:   keys.size("attention.head_count", 0, maxWidth/maxHeadDim),
		Context: keys.size("context_length", 0, math.MaxInt32),
		NormEps: float32(keys.number("attention.layer_norm_rms_epsilon", 0)),
	}
	c.KVHeads = keys.size("attention.head_count_kv", c.Heads, c.Heads)
	c.HeadDim = keys.size("attention.key_length", c.Width/c.Heads, maxWidth)
	return c
}

// readOptions fills in what only the tensors show.
func (c *Config) readOptions(from *checkpoint.Checkpoint) {
	c.QKVBias = from.Tensor("blk.0.attn_q.bias") != nil
	c.OutputBias = from.Tensor("blk.0.attn_output.bias") != nil
	c.Vocab = rowsOf(from, checkpoint.Embedding)
}

func (c Config) checkSizes() error {
	switch {
	case c.HeadDim%headDimStep != 0 || c.HeadDim > maxHeadDim:
		return fmt.Errorf("heads of %d dimensions are not supported, only multiples of %d up to %d", c.HeadDim, headDimStep, maxHeadDim)
	case c.Heads%c.KVHeads != 0:
		return fmt.Errorf("%d query heads cannot share %d key heads equally", c.Heads, c.KVHeads)
	case c.Width%widthStep != 0 || c.FFN%widthStep != 0 || c.Heads*c.HeadDim%widthStep != 0:
		return fmt.Errorf("the model, feed-forward and attention widths are %d, %d and %d; only multiples of %d are supported",
			c.Width, c.FFN, c.Heads*c.HeadDim, widthStep)
	}
	return nil
}

func checkVocabulary(meta checkpoint.Meta, rows int) error {
	if tokens, ok := meta.Strings("tokenizer.ggml.tokens"); ok && len(tokens) != rows {
		return fmt.Errorf("the tokenizer has %d tokens and the embedding has %d", len(tokens), rows)
	}
	return nil
}

// keyReader reads an architecture's metadata and keeps the first error.
type keyReader struct {
	meta   checkpoint.Meta
	prefix string
	err    error
}

// size returns an integer from 1 to limit, even after an error. A fallback of 0 makes the key required.
func (k *keyReader) size(key string, fallback, limit int) int {
	n, _ := k.meta.Int(k.prefix + key)
	if k.meta[k.prefix+key] == nil {
		n = int64(fallback)
	}
	if n < 1 || n > int64(limit) {
		k.fail(key, fmt.Sprintf("one integer from 1 to %d", limit))
		return 1
	}
	return int(n)
}

// number returns a positive value that fits float32. A fallback of 0 makes the key required.
func (k *keyReader) number(key string, fallback float64) float64 {
	x, _ := k.meta.Float(k.prefix + key)
	if k.meta[k.prefix+key] == nil {
		x = fallback
	}
	if x >= math.SmallestNonzeroFloat32 && x <= math.MaxFloat32 {
		return x
	}
	k.fail(key, "a positive number")
	return 1
}

func (k *keyReader) flag(key string, fallback bool) bool {
	if value, ok := k.meta.Bool(k.prefix + key); ok {
		return value
	}
	return fallback
}

func (k *keyReader) fail(key, want string) {
	found := "missing"
	if value := k.meta[k.prefix+key]; value != nil {
		found = fmt.Sprint(value)
	}
	k.err = cmp.Or(k.err, fmt.Errorf("metadata %s%s is %.40q and must be %s", k.prefix, key, found, want))
}

// checkFeatures refuses variants that share an architecture's name and would run with wrong results.
func (k *keyReader) checkFeatures(c Config) error {
	experts, _ := k.meta.Int(k.prefix + "expert_count")
	window, _ := k.meta.Int(k.prefix + "attention.sliding_window")
	causal, stated := k.meta.Bool(k.prefix + "attention.causal")
	valueDim := k.size("attention.value_length", c.HeadDim, maxWidth)
	rotated := k.size("rope.dimension_count", c.HeadDim, maxWidth)
	switch {
	case experts > 0:
		return fmt.Errorf("mixtures of experts are not supported, and this model has %d experts", experts)
	case k.err != nil:
		return k.err
	case window > 0 && window < int64(c.Context):
		return fmt.Errorf("sliding-window attention is not supported, and this model has a window of %d", window)
	case stated && !causal:
		return errors.New("attention that is not causal is not supported")
	case valueDim != c.HeadDim:
		return fmt.Errorf("keys of %d dimensions with values of %d are not supported", c.HeadDim, valueDim)
	case rotated != c.HeadDim:
		return fmt.Errorf("rotating %d of a head's %d dimensions is not supported", rotated, c.HeadDim)
	}
	return nil
}
