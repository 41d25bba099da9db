package model

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pipit/pipit/quant/checkpoint"
)

// WhisperConfig is the shape of a Whisper.
type WhisperConfig struct {
	Encoder, Decoder StackConfig
	Width            int // of both
	Mels             int // levels in a frame
	Positions        int // of the encoder's output, which has one for every two frames
	Context, Vocab   int // of the decoder
	Tokens           WhisperTokens
}

// Frames is the length of a window.
func (c *WhisperConfig) Frames() int { return 2 * c.Positions }

// WhisperTokens is the layout of the vocabulary: text, then End, then other controls up to NoTimestamps, then timestamps.
type WhisperTokens struct {
	End, Start, NoTimestamps int32
	Suppressed               []int32
	FirstTicks               int // the latest timestamp that a window may start with

	// A model for English only has none of these.
	Languages   []string
	LanguageIDs []int32
	Transcribe  int32
}

// NoSpeech is the token that the model expects after Start when nobody speaks.
func (t *WhisperTokens) NoSpeech() int32 { return t.NoTimestamps - 1 }

// Previous is the token that introduces the text before a window.
func (t *WhisperTokens) Previous() int32 { return t.NoTimestamps - 2 }

// Timestamp is the token for the time of one of the encoder's positions.
func (t *WhisperTokens) Timestamp(position int) int32 { return t.NoTimestamps + 1 + int32(position) }

// Limits on a Whisper's sizes. A convolution's input is whole blocks of floats.
const (
	maxMels, melStep    = 256, 8
	maxWhisperPositions = 4096
	minWhisperPositions = 16
	taps                = 3 // frames in an output of a convolution
)

// ReadWhisperConfig reads a Whisper's shape, and checks that it can be run.
func ReadWhisperConfig(c *checkpoint.Checkpoint) (w WhisperConfig, err error) {
	keys := keysOf(c, "whisper")
	if embedding := c.Tensor(checkpoint.Embedding); embedding != nil {
		w.Vocab = embedding.Rows()
	}
	w.Decoder, w.Context = readStack(keys, ""), keys.size("context_length", 0, maxWhisperPositions)
	w.Width, w.Tokens = w.Decoder.Width, readWhisperTokens(keys)
	keys.prefix += "encoder."
	w.Encoder, w.Mels = readStack(keys, "a."), keys.size("mel_count", 0, maxMels)
	w.Positions = keys.size("context_length", 0, maxWhisperPositions)
	if keys.err != nil {
		return WhisperConfig{}, keys.err
	}
	return w, cmp.Or(w.checkSizes(), w.shapes().check(c, nil), checkVocabulary(c.Meta, w.Vocab), w.checkTokens())
}

func checkWhisper(c *checkpoint.Checkpoint) (context, width int, err error) {
	w, err := ReadWhisperConfig(c)
	return w.Context, w.Width, err
}

func readWhisperTokens(keys *keyReader) (t WhisperTokens) {
	id := func(key string) int32 { return int32(keys.size(key+"_token_id", 0, MaxPositions)) }
	end, _ := keys.meta.Int("tokenizer.ggml.eos_token_id")
	t.End, t.Start, t.NoTimestamps = int32(min(end, MaxPositions)), id("start"), id("no_timestamps")
	t.FirstTicks = keys.size("max_initial_timestamp", 0, maxWhisperPositions)
	t.Suppressed, _ = keys.meta.Ints(keys.prefix + "suppressed_token_ids")
	t.LanguageIDs, _ = keys.meta.Ints(keys.prefix + "language_token_ids")
	languages, _ := keys.meta.Strings(keys.prefix + "languages")
	for _, code := range languages {
		t.Languages = append(t.Languages, strings.Clone(code)) // it points into the file's header
	}
	if len(languages) > 0 {
		t.Transcribe = id("transcribe")
	}
	return t
}

func (c *WhisperConfig) checkSizes() error {
	switch {
	case c.Encoder.Width != c.Width:
		return fmt.Errorf("the encoder's width is %d and the decoder's %d, and they must be equal", c.Encoder.Width, c.Width)
	case c.Mels%melStep != 0:
		return fmt.Errorf("%d mel filters are not supported, only multiples of %d", c.Mels, melStep)
	case min(c.Positions, c.Context) < minWhisperPositions:
		return fmt.Errorf("the encoder has %d positions and the decoder %d, and each needs at least %d", c.Positions, c.Context, minWhisperPositions)
	}
	return nil
}

func (c *WhisperConfig) checkTokens() error {
	t := &c.Tokens
	controls := append([]int32{t.Start, cmp.Or(t.Transcribe, t.Start)}, t.LanguageIDs...)
	switch {
	case t.End < 1 || slices.Min(controls) <= t.End || slices.Max(controls) >= t.NoSpeech() || len(t.Languages) != len(t.LanguageIDs):
		return errors.New("the start, language and task tokens must lie between the end token and the one for no speech, as in every published Whisper")
	case int(t.Timestamp(c.Positions)) >= c.Vocab:
		return fmt.Errorf("a vocabulary of %d has no room for %d timestamps from token %d on", c.Vocab, c.Positions+1, t.Timestamp(0))
	case slices.ContainsFunc(t.Suppressed, func(id int32) bool { return id < 0 || int(id) >= c.Vocab }):
		return fmt.Errorf("a suppressed token is outside the vocabulary of %d", c.Vocab)
	}
	return nil
}

func (c *WhisperConfig) shapes() *shapes {
	s := newShapes()
	s.linear("a.conv1", taps*c.Mels, c.Width)
	s.linear("a.conv2", taps*c.Width, c.Width)
	s.need("a.position_embd.weight", c.Width, c.Positions)
	c.Encoder.addTo(s)
	s.need(checkpoint.Embedding, c.Width, c.Vocab)
	s.need("position_embd.weight", c.Width, c.Context)
	c.Decoder.addTo(s)
	for i := range c.Decoder.Layers {
		name := c.Decoder.names(i)
		s.layerNorm(name("cross_attn_norm"), c.Width)
		for _, part := range []string{"q", "k", "v", "output"} {
			s.linear(name("cross_attn_"+part), c.Width, c.Width)
		}
	}
	return s
}

// decoder is the shape of the decoder without its cross-attention.
func (c *WhisperConfig) decoder() Config {
	d := &c.Decoder
	self := Attention{HeadShape: HeadShape{Heads: d.Heads, KVHeads: d.Heads, HeadDim: c.headDim(), Scale: inverseRoot(c.headDim())}}
	return Config{Architecture: "whisper", Layers: slices.Repeat([]Layer{{self, d.FFN}}, d.Layers),
		Width: d.Width, Vocab: c.Vocab, Context: c.Context, NormEps: d.NormEps}
}

func (c *WhisperConfig) headDim() int { return c.Width / c.Decoder.Heads }
