package model

import (
	"context"
	"slices"

	"github.com/pipit/pipit/quant/kernel"
)

// listener is Whisper's encoder: two convolutions over time, the second with a stride of two, and a stack.
// It has an engine of its own, since the decoder runs while it pauses.
type listener struct {
	own engine
	stack
	mels, length int // the length is in positions
	convolutions [2]projection
	positions    []float32
	frames       []float32 // the input, between two frames of zeros
}

func (w *listener) layOut(e *engine, l *loader, c *WhisperConfig) {
	w.own, w.mels, w.length = engine{tier: e.tier, pool: e.pool, arena: e.arena}, c.Mels, c.Positions
	w.convolutions = [2]projection{l.projection(norm{}, "a.conv1"), l.projection(norm{}, "a.conv2")}
	w.positions = l.floats("a.position_embd.weight")
	w.stack.layOut(&w.own, l, c.Encoder)
}

func (w *listener) allocate() {
	w.expect(chunkTokens, &w.convolutions[0], &w.convolutions[1])
	w.stack.allocate(w.length, w.length)
	w.frames = w.arena.Floats((2*w.length + 2) * w.mels)
}

// Encode sets dst, a row for each position, from a window of log-mel levels, a row for each frame. One
// call may run beside the decoder's methods. Cancelling ctx takes effect within a layer.
func (w *Whisper) Encode(ctx context.Context, dst, levels []float32) error {
	l, width := &w.listener, w.Config.Width
	l.pool.Lock()
	defer l.pool.Unlock()
	l.embed(levels[:w.Config.Frames()*l.mels])
	if err := l.forward(ctx, []int{l.length}, false); err != nil {
		return err
	}
	l.run(l.length, func(i, _ int) { copy(dst[i*width:][:width], l.stream.Row(i, width)) })
	return nil
}

// embed fills the stream. Most of a short recording's window is one frame over and over,
// and the convolutions give one row for all of that, until they reach the window's edge.
func (w *listener) embed(levels []float32) {
	copy(w.frames[w.mels:], levels)
	varied, last := len(levels)/w.mels-1, levels[len(levels)-w.mels:]
	for varied > 0 && slices.Equal(levels[(varied-1)*w.mels:][:w.mels], last) {
		varied--
	}
	width, distinct := w.config.Width, min(varied/2+3, w.length-1)
	w.convolve(0, distinct)
	for i := distinct; i < w.length-1; i++ {
		copy(w.stream.Row(i, width), w.stream.Row(distinct-1, width))
	}
	w.convolve(w.length-1, w.length)
	w.run(w.length, func(i, _ int) {
		row := w.stream.Row(i, width)
		w.tier.Blend(row, row, 1, w.positions[i*width:], 1)
	})
}

// convolve computes the positions from first to end. Each convolution is a product with rows that overlap.
func (w *listener) convolve(first, end int) {
	width := w.config.Width
	between := kernel.Rows{Data: w.heads.Data, Stride: width} // a row of zeros, then one for each frame
	clear(between.Row(0, width))
	from := max(2*first-1, 0)
	w.activated(&w.convolutions[0], 2*end-from, kernel.Rows{Data: w.frames, Stride: w.mels}.From(from, 0), between.From(from+1, 0))
	w.activated(&w.convolutions[1], end-first, kernel.Rows{Data: between.Data, Stride: 2 * width}.From(first, 0), w.stream.From(first, 0))
}

func (w *listener) activated(p *projection, tokens int, from, to kernel.Rows) {
	w.projectAll(p, p.parts, tokens, from, to)
	w.run(tokens, func(i, _ int) { w.tier.Activate(kernel.GELU, to.Row(i, w.config.Width)) })
}
