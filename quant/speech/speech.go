// Package speech turns recordings into text with Whisper.
//
// A recording is taken a window at a time. Each is encoded, rides in a prompt through the generation
// loop, and gives timed segments; the next window starts where the last whole segment ended.
package speech

import (
	"context"
	"sync"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/decode"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/media"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/tokenizer"
)

// Model is a loaded Whisper. It is safe for concurrent use.
type Model struct {
	config  model.WhisperConfig
	whisper *model.Whisper
	engine  *decode.Engine
	tokens  *tokens
	arena   *kernel.Arena

	// A job holds these for one window at most, so one whose caller is slow holds nothing.
	ears    chan *ear      // has one
	outputs chan []float32 // the encoder's, one for each sequence

	life    context.Context // ends with Close
	end     context.CancelCauseFunc
	closing sync.Once
}

// ear is the right to use the encoder, with the buffers that feed it.
type ear struct {
	*media.Spectrogram
	levels []float32 // of a window
}

// Measure returns the memory that Load would take, with sequences windows being decoded at once.
// It reads nothing but the checkpoint's header.
func Measure(c *checkpoint.Checkpoint, tier *kernel.Tier, pool *kernel.Pool, sequences int) (model.Footprint, error) {
	f, limits, err := model.MeasureWhisper(c, tier, pool, sequences)
	if err != nil {
		return f, err
	}
	config, err := model.ReadWhisperConfig(c)
	if err != nil {
		return f, err
	}
	f.Weights += tokenizer.Footprint(c.Meta)
	f.Scratch += bufferBytes(config, tier, pool, sequences) + decode.Footprint(limits) + maskBytes(limits)
	return f, nil
}

func bufferBytes(config model.WhisperConfig, tier *kernel.Tier, pool *kernel.Pool, sequences int) int64 {
	m := &Model{config: config, arena: &kernel.Arena{}}
	m.allocate(tier, pool, sequences)
	return m.arena.Used()
}

// Load reads a Whisper. The checkpoint may be closed afterwards; the pool must stay open.
func Load(c *checkpoint.Checkpoint, tier *kernel.Tier, pool *kernel.Pool, sequences int) (*Model, error) {
	whisper, err := model.LoadWhisper(c, tier, pool, sequences)
	if err != nil {
		return nil, err
	}
	m := &Model{config: whisper.Config, whisper: whisper}
	if m.tokens, err = newTokens(c.Meta, m.config); err == nil {
		m.arena, err = kernel.NewArena(bufferBytes(m.config, tier, pool, sequences))
	}
	if err != nil {
		whisper.Close()
		return nil, err
	}
	m.allocate(tier, pool, sequences)
	m.engine = decode.New(timed{whisper, m.tokens, tier}, m.tokens, nil)
	m.life, m.end = context.WithCancelCause(context.Background())
	return m, nil
}

func (m *Model) allocate(tier *kernel.Tier, pool *kernel.Pool, sequences int) {
	c := &m.config
	m.ears, m.outputs = make(chan *ear, 1), make(chan []float32, sequences)
	m.ears <- &ear{levels: m.arena.Floats(c.Frames() * c.Mels), Spectrogram: media.NewSpectrogram(tier, pool, m.arena, c.Mels, c.Frames())}
	for range sequences {
		m.outputs <- m.arena.Floats(c.Positions * c.Width)
	}
}

// Forget returns to the system the keys and values of windows that are done.
func (m *Model) Forget() { m.engine.Forget() }

// Close fails every call with decode.ErrClosed, and returns the model's memory to the system. It may be called again.
func (m *Model) Close() { m.closing.Do(m.close) }

func (m *Model) close() {
	m.end(decode.ErrClosed)
	m.engine.Close()
	for range cap(m.outputs) {
		<-m.outputs
	}
	<-m.ears
	m.whisper.Close()
	m.arena.Close()
}

// within returns a context that also ends with the model.
func (m *Model) within(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(m.life, func() { cancel(decode.ErrClosed) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// using waits its turn for one of a set, and lends it to use.
func using[T any](ctx context.Context, set chan T, use func(T) error) error {
	if ctx.Err() == nil {
		select {
		case one := <-set:
			defer func() { set <- one }()
			return use(one)
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}
