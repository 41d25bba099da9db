package models

import (
	"context"
	"errors"
	"strings"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/decode"
	"github.com/pipit/pipit/quant/speech"
)

// transcribe never holds a file's samples: the model reads them a window at a time.
func (w *work) transcribe(ctx context.Context) error {
	const bytesPerTranscriptByte = 8 // of the sparest recording, at 4 KB a second, against its transcript's copies
	p := part{&w.request.Parts[0], -1, 0}
	bytes := int64(len(p.Data)) / bytesPerTranscriptByte
	if p.Kind != "" {
		bytes += floatBytes * int64(p.Numbers())
	}
	return w.encoding(ctx, bytes, func() error {
		var text strings.Builder
		a := &job.Answer{}
		out, err := w.Speech.Transcribe(ctx, recording(p), speech.Options{Language: w.request.Language}, func(s speech.Segment) error {
			segment := job.Segment{Start: s.Start, End: s.End, Text: s.Text}
			a.Segments = append(a.Segments, segment)
			text.WriteString(s.Gap + s.Text)
			w.emit(job.Event{Kind: job.Text, Text: s.Gap + s.Text, Segment: &segment})
			return nil
		})
		a.Text, a.Language, a.Duration, a.Usage.CompletionTokens = text.String(), out.Language, rounded(out.Seconds), out.Tokens
		if err == nil {
			a.FinishReason = decode.FinishStop
		}
		if err == nil || a.Text != "" {
			w.result.Answer = a
		}
		return explainSpeech(p, err)
	})
}

func recording(p part) speech.Input {
	if p.Kind == "" {
		return speech.WAV(p.Data)
	}
	t := speech.Tensor{Values: make([]float32, p.Numbers())}
	p.ReadFloats(t.Values, 0)
	for _, size := range p.Shape {
		t.Shape = append(t.Shape, int(size))
	}
	if p.Kind == job.Tensor {
		return speech.Features(t)
	}
	return speech.Embeddings(t)
}

func explainSpeech(p part, err error) error {
	switch {
	case errors.Is(err, speech.ErrInput):
		return p.invalid("%v", err)
	case errors.Is(err, speech.ErrLanguage):
		return job.Errorf(job.InvalidJob, "%v", err)
	}
	return explain(err, decode.Result{})
}
