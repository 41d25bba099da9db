package speech

import (
	"context"
	"math"
	"strings"

	"github.com/pipit/pipit/quant/media"
)

// Options are the settings of one transcription.
type Options struct {
	Language string // a code such as "en" or "pt-BR"; empty to detect it from the first speech
}

// Segment is a sentence or so, with its times in seconds from the start of the recording.
type Segment struct {
	Start, End float64
	Text       string
	Gap        string // between the segment before and this one, in Result.Text
}

// Result is a transcript.
type Result struct {
	Text     string // the segments', with the spaces that their language puts between them
	Language string // empty if it was to be detected and there was no speech
	Segments []Segment
	Seconds  float64 // the recording's duration
	Windows  int     // that the encoder ran on
	Tokens   int     // that the decoder generated
}

// Transcribe returns the speech in a recording. The same input gives the same result, whatever else is running.
//
// If emit is not nil, it gets each segment as its window ends, on the caller's goroutine. Nothing of the model
// is held meanwhile, so it may block, or use the model itself. Its error, or ctx's cause, ends the call
// with the Result so far.
func (m *Model) Transcribe(ctx context.Context, in Input, o Options, emit func(Segment) error) (Result, error) {
	ctx, done := m.within(ctx)
	defer done()
	t := &transcription{Model: m, emit: emit}
	var err error
	if t.result.Language, err = m.tokens.language(o.Language); err == nil {
		t.recording, err = m.open(in)
	}
	if err == nil {
		t.result.Seconds = t.seconds
	}
	for err == nil && t.seek < t.frames-media.Overhang {
		err = t.step(ctx)
	}
	t.result.Text = t.text.String()
	return t.result, err
}

// transcription is one call of Transcribe.
type transcription struct {
	*Model
	*recording
	emit   func(Segment) error
	seek   int     // the frame where the window starts
	before []int32 // for the window
	text   strings.Builder
	spaced bool // the last phrase ended with a space
	result Result
}

// step takes one window.
func (t *transcription) step(ctx context.Context) error {
	w := &window{Model: t.Model, last: t.reachesEnd(t.recording, t.seek), language: t.result.Language, before: t.before}
	skip := 0
	err := using(ctx, t.outputs, func(output []float32) (err error) {
		if skip, err = t.listen(ctx, w, output); err != nil || skip > 0 {
			return err
		}
		return w.decode(ctx)
	})
	if t.result.Tokens += w.generated; err != nil || skip > 0 {
		t.seek, t.before = t.seek+skip, nil
		return err
	}
	for _, p := range w.heard() {
		t.result.Language = w.language
		if err := t.add(ctx, p); err != nil {
			return err
		}
	}
	t.seek, t.before = t.seek+w.advance(), w.unfinished()
	return nil
}

// listen gives a window its encoding, in output, or else returns the frames to skip because nobody speaks in them.
func (t *transcription) listen(ctx context.Context, w *window, output []float32) (skip int, err error) {
	if w.encoded = t.encoded; w.encoded != nil {
		return 0, nil
	}
	err = using(ctx, t.ears, func(e *ear) error {
		t.read(e, t.seek)
		floor := media.Floor(e.levels)
		w.active, w.faint = findActivity(e.levels, t.config.Mels)
		w.sound = soundEnd(e.levels, t.config.Mels, floor)
		if skip = t.quiet(w); skip > 0 {
			return nil
		}
		w.encoded = output
		t.result.Windows++
		return t.whisper.Encode(ctx, output, e.levels)
	})
	return skip, err
}

// quiet returns the frames that a window can move on by without passing speech. The model expects
// speech within a second of a window's start. A recording of one window stays as it is, like its embeddings.
func (t *transcription) quiet(w *window) int {
	switch first, _, found := w.active.extent(0, t.config.Frames()); {
	case !found && w.last:
		return t.config.Frames()
	case !found:
		return max(1, t.config.Frames()-media.FramesPerSecond) // a word may be starting at the edge
	case first > 2*slack && (t.seek > 0 || !w.last):
		return first - slack
	}
	return 0
}

func (t *transcription) add(ctx context.Context, p phrase) error {
	text := strings.ToValidUTF8(string(p.text), "\uFFFD")
	s := Segment{Start: t.time(p.start), End: t.time(p.end), Text: strings.TrimSpace(text)}
	if s.Text == "" {
		return nil
	}
	if t.text.Len() > 0 && (t.spaced || !strings.HasPrefix(text, s.Text)) {
		s.Gap = " "
	}
	t.spaced = !strings.HasSuffix(text, s.Text)
	t.text.WriteString(s.Gap + s.Text)
	t.result.Segments = append(t.result.Segments, s)
	if ctx.Err() != nil || t.emit == nil {
		return context.Cause(ctx)
	}
	return t.emit(s)
}

// time gives a frame of the window as a time in the recording, to a hundredth.
func (t *transcription) time(frame int) float64 {
	return math.Floor(float64(t.seek+frame)*t.pace) / media.FramesPerSecond
}
