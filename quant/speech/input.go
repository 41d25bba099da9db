package speech

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pipit/pipit/quant/media"
)

// ErrInput is wrapped by the error for an Input that the model cannot take.
var ErrInput = errors.New("invalid audio")

// Input is a WAV, Features or Embeddings. It must not change while it is in use.
type Input interface {
	open(m *Model) (*recording, error)
}

// WAV is a file's bytes.
type WAV []byte

// Tensor is an array in row-major order. Its shape may start with a batch of one.
type Tensor struct {
	Shape  []int
	Values []float32
}

// Features is a log-mel spectrogram of any length, in the shape [mels, frames].
type Features Tensor

// Embeddings is the encoder's output for one window, in the shape [positions, width].
type Embeddings Tensor

// recording is an Input that has been checked.
type recording struct {
	frames  int
	seconds float64
	pace    float64 // see media.Audio.Pace
	// It has one of these. read fills the ear's levels from a frame on.
	read    func(e *ear, first int)
	encoded []float32
}

func (m *Model) open(in Input) (*recording, error) {
	r, err := in.open(m)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInput, err)
	}
	return r, nil
}

func (w WAV) open(*Model) (*recording, error) {
	a, err := media.ParseWAV(w)
	if err != nil {
		return nil, err
	}
	return &recording{frames: a.Frames(), seconds: a.Seconds(), pace: a.Pace(), read: func(e *ear, first int) { e.Read(e.levels, a, first) }}, nil
}

// Real values stay within a hundredth of these, and these keep every sum finite.
const largestLevel, largestEmbedding = 1e3, 1e4

func (f Features) open(m *Model) (*recording, error) {
	mels, frames := Tensor(f).matrix()
	if most := int(media.MaxDuration.Seconds())*media.FramesPerSecond + media.Overhang; mels != m.config.Mels || frames < 1 || frames > most {
		return nil, fmt.Errorf("the tensor has shape %v, and this model takes [%d, frames], with 1 to %d frames", f.Shape, m.config.Mels, most)
	}
	return &recording{frames: frames, seconds: float64(frames) / media.FramesPerSecond, pace: 1, read: func(e *ear, first int) {
		for i := range e.levels {
			if frame := first + i/mels; frame < frames {
				e.levels[i] = f.Values[i%mels*frames+frame]
			} else {
				e.levels[i] = media.Silence
			}
		}
	}}, Tensor(f).check(largestLevel)
}

func (e Embeddings) open(m *Model) (*recording, error) {
	if positions, width := Tensor(e).matrix(); positions != m.config.Positions || width != m.config.Width {
		return nil, fmt.Errorf("the embeddings have shape %v, and this model takes [%d, %d], the encoder's output for one window",
			e.Shape, m.config.Positions, m.config.Width)
	}
	frames := m.config.Frames()
	return &recording{frames: frames, seconds: float64(frames) / media.FramesPerSecond, pace: 1, encoded: e.Values}, Tensor(e).check(largestEmbedding)
}

// matrix returns zeros for a tensor that is not one.
func (t Tensor) matrix() (rows, cols int) {
	if n := len(t.Shape); n == 2 || n == 3 && t.Shape[0] == 1 {
		return t.Shape[n-2], t.Shape[n-1]
	}
	return 0, 0
}

func (t Tensor) check(largest float32) error {
	if rows, cols := t.matrix(); len(t.Values) != rows*cols {
		return fmt.Errorf("the shape %v calls for %d values, and there are %d", t.Shape, rows*cols, len(t.Values))
	}
	if i := slices.IndexFunc(t.Values, func(v float32) bool { return !(v >= -largest && v <= largest) }); i >= 0 {
		return fmt.Errorf("value %d is %v: values must be numbers within ±%v", i, t.Values[i], largest)
	}
	return nil
}

// Features returns what Transcribe takes in place of the file. The memory is the caller's to count.
func (m *Model) Features(ctx context.Context, file WAV) (Features, error) {
	ctx, done := m.within(ctx)
	defer done()
	r, err := m.open(file)
	if err != nil {
		return Features{}, err
	}
	mels := m.config.Mels
	f := Features{[]int{mels, r.frames}, make([]float32, mels*r.frames)}
	for first := 0; first < r.frames && err == nil; first += m.config.Frames() {
		err = using(ctx, m.ears, func(e *ear) error {
			r.read(e, first)
			for i, v := range e.levels[:min(len(e.levels), (r.frames-first)*mels)] {
				f.Values[i%mels*r.frames+first+i/mels] = v
			}
			return nil
		})
	}
	return f, err
}

// Embeddings returns what Transcribe takes in place of a recording of one window. The memory is the caller's to count.
func (m *Model) Embeddings(ctx context.Context, in Input) (Embeddings, error) {
	ctx, done := m.within(ctx)
	defer done()
	r, err := m.open(in)
	if err != nil {
		return Embeddings{}, err
	}
	if r.read == nil || !m.reachesEnd(r, 0) {
		return Embeddings{}, fmt.Errorf("%w: embeddings are made from a file or a tensor of at most %d s", ErrInput, m.config.Frames()/media.FramesPerSecond)
	}
	out := Embeddings{[]int{m.config.Positions, m.config.Width}, make([]float32, m.config.Positions*m.config.Width)}
	return out, using(ctx, m.ears, func(e *ear) error {
		r.read(e, 0)
		media.Floor(e.levels)
		return m.whisper.Encode(ctx, out.Values, e.levels)
	})
}

// reachesEnd reports whether the window from a frame on is the recording's last.
func (m *Model) reachesEnd(r *recording, first int) bool {
	return r.frames-media.Overhang <= first+m.config.Frames()
}
