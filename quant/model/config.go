package model

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/pipit/pipit/quant/checkpoint"
)

// Config is the shape of a decoder.
type Config struct {
	Architecture string
	Layers       []Layer
	Predictors   int // layers after those in the file, which only a drafter runs
	Width        int // of the residual stream
	Vocab        int
	Context      int // the longest sequence that the model was trained for
	NormEps      float32

	EmbeddingScale float32 // multiplies a token's embedding, unless 0
	SoftCap        float32 // unless 0, a logit x becomes SoftCap × tanh(x / SoftCap)
	LayerInput     int     // the width of the embedding that each layer has for a token, or 0

	LayerGains bool // a layer may end by multiplying the stream by layer_output_scale
	GeGLU      bool // feed-forward layers gate with GELU's tanh form, not with SiLU
	PostNorms  bool // what a mixer or a feed-forward layer adds to the stream is normalized first
}

// Layer is a mixer and then a gated feed-forward layer. Each reads the stream normalized, and adds to it.
type Layer struct {
	Mixer Mixer
	FFN   int // width of the feed-forward layer
}

// Mixer is the shape of the part of a layer that looks at earlier tokens, such as [Attention].
type Mixer interface {
	// list adds the mixer's tensors, apart from attn_norm, to s.
	list(s *shapes, c *Config, name namer)
	// layOut gives them their place. The mixer reads the stream through before.
	layOut(l *loader, c *Config, name namer, before norm) mixer
}

// Limits on a model's sizes. Widths are whole activation blocks, and heads whole vectors.
const (
	maxLayers   = 1 << 10
	maxWidth    = 1 << 17
	maxHeadDim  = 512
	widthStep   = 32
	headDimStep = 16
)

// ReadConfig reads a model's shape and checks that it can be run as its makers meant: the architecture is
// known, the sizes are sane, and the tensors are exactly those that the shape calls for.
func ReadConfig(c *checkpoint.Checkpoint) (Config, error) {
	c, err := Canonical(c)
	if err != nil {
		return Config{}, err
	}
	if len(c.Tensors) == 0 {
		return Config{}, errors.New("the file holds only a vocabulary, and no weights")
	}
	r := newConfigReader(c)
	architectures[r.Architecture].describe(r)
	if r.err != nil {
		return Config{}, r.err
	}
	return r.Config, cmp.Or(r.shapes().check(c, r.foreign), checkVocabulary(c.Meta, r.Vocab))
}

// foreign recognizes the tensors that a decoder's own passes do not use.
func (c *Config) foreign(name string) bool {
	for i := range c.Predictors {
		if strings.HasPrefix(name, layerNames("", len(c.Layers)+i)("")) {
			return true
		}
	}
	return belongsToEncoder(name)
}

// configReader is a Config in the making.
type configReader struct {
	Config
	keyReader
	from *checkpoint.Checkpoint
}

// newConfigReader reads what all architectures have. It leaves the layers empty.
func newConfigReader(c *checkpoint.Checkpoint) *configReader {
	r := readCommon(c)
	if !r.flag("attention.causal", true) {
		r.refuse("attention that is not causal is not supported")
	}
	return r
}

func readCommon(c *checkpoint.Checkpoint) *configReader {
	name, _ := c.Meta.String("general.architecture")
	r := &configReader{keyReader: *keysOf(c, name), from: c}
	if experts, _ := c.Meta.Int(r.prefix + "expert_count"); experts > 0 {
		r.refuse("mixtures of experts are not supported, and this model has %d experts", experts)
	}
	r.Config = Config{
		Architecture: name,
		Layers:       make([]Layer, r.size("block_count", 0, maxLayers)),
		Width:        r.whole("model", r.size("embedding_length", 0, maxWidth)),
		Vocab:        rowsOf(c, checkpoint.Embedding),
		Context:      r.size("context_length", 0, math.MaxInt32),
		NormEps:      float32(r.number("attention.layer_norm_rms_epsilon", 0)),
	}
	return r
}

// flags returns a key that has a truth value for each layer, or nil if it is missing or no list.
func (r *configReader) flags(key string) []bool {
	each, listed := r.meta[r.prefix+key].([]bool)
	if listed && len(each) < len(r.Layers) {
		r.fail(key, "true or false for each layer")
		return nil
	}
	return each
}

// setLayers gives each layer its mixer, and reads the width of its feed-forward layer.
func (r *configReader) setLayers(mixer func(layer int) Mixer) {
	for i := range r.Layers {
		r.Layers[i] = Layer{mixer(i), r.whole("feed-forward", r.sizeAt("feed_forward_length", i, 0, maxWidth))}
	}
}

// shapes lists a decoder's tensors.
func (c *Config) shapes() *shapes {
	s := newShapes()
	s.need(checkpoint.Embedding, c.Width, c.Vocab)
	s.need("output_norm.weight", c.Width)
	s.allow(checkpoint.Output, c.Width, c.Vocab)
	c.listLayerInputs(s)
	for i, l := range c.Layers {
		l.list(s, c, layerNames("", i))
	}
	return s
}

func (l Layer) list(s *shapes, c *Config, name namer) {
	s.need(name("attn_norm.weight"), c.Width)
	l.Mixer.list(s, c, name)
	s.need(name("ffn_norm.weight"), c.Width)
	s.need(name("ffn_gate.weight"), c.Width, l.FFN)
	s.need(name("ffn_up.weight"), c.Width, l.FFN)
	s.need(name("ffn_down.weight"), l.FFN, c.Width)
	s.needIf(c.PostNorms, name("post_attention_norm.weight"), c.Width)
	s.needIf(c.PostNorms, name("post_ffw_norm.weight"), c.Width)
	s.allowIf(c.LayerGains, name("layer_output_scale.weight"), 1)
}

func checkVocabulary(meta checkpoint.Meta, rows int) error {
	if tokens, ok := meta.Strings("tokenizer.ggml.tokens"); ok && len(tokens) != rows {
		return fmt.Errorf("the tokenizer has %d tokens and the embedding has %d", len(tokens), rows)
	}
	return nil
}
