package ensemble

import (
	"maps"
	"slices"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/model"
)

// The outputs that mean something to more than their own step.
const (
	textKey  = "text"
	chunkKey = "chunk"
	jsonKey  = "json"
)

// A kind says how the steps on one kind of model become jobs.
type kind struct {
	signature
	op job.Op
	// fill puts a step's inputs into its job.
	fill func(r *job.Request, in values)
	// read returns the outputs of a job that is done: a string as it is, and the rest as its JSON.
	read func(r job.Result) map[string]any
	// response does so for a Text event.
	response func(e job.Event) map[string]any
}

func kindOf(m member) kind {
	switch m.kind {
	case model.Embedding:
		return embeddingKind(m.width)
	case model.Speech:
		return speechKind()
	case model.Classifier:
		return classifierKind()
	case model.VisionText:
		k := textKind()
		maps.Copy(k.inputs, map[string]input{"image": {imageType, true}, "video": {videoType, true}})
		return k
	}
	return textKind()
}

func textKind() kind {
	return kind{
		signature: signature{
			map[string]input{"prompt": {textType, false}, "system": {textType, true}},
			map[string]output{
				textKey: {textType, false}, jsonKey: {jsonType, false}, chunkKey: {textType, true},
				"thinking": {textType, false}, "tool_calls": {jsonType, false}, "finish_reason": {textType, false},
			},
		},
		op:   job.Generate,
		fill: fillConversation,
		read: func(r job.Result) map[string]any {
			return map[string]any{
				textKey: r.Text, jsonKey: jsonText(r.Text), "thinking": r.Thinking,
				"tool_calls": append([]job.ToolCall{}, r.ToolCalls...), "finish_reason": r.FinishReason,
			}
		},
		response: func(e job.Event) map[string]any { return map[string]any{chunkKey: e.Text} },
	}
}

// fillConversation adds a user's turn to those in the settings. Unlike "prompt", that may be empty.
func fillConversation(r *job.Request, in values) {
	turn := job.Message{Role: "user", Content: in["prompt"].text}
	for _, key := range []string{"image", "video"} {
		if media, given := in[key]; given {
			turn.Parts = append(turn.Parts, *media.part)
		}
	}
	if turn.Parts != nil && turn.Content != "" {
		turn.Parts, turn.Content = append(turn.Parts, job.Part{Modality: job.TextModality, Text: turn.Content}), ""
	}
	var system []job.Message
	if text, given := in["system"]; given {
		system = []job.Message{{Role: "system", Content: text.text}}
	}
	r.Messages = slices.Concat(system, r.Messages, []job.Message{turn})
}

func embeddingKind(width int) kind {
	return kind{
		signature: signature{map[string]input{textKey: {textType, false}}, map[string]output{"embedding": {vectorType(width), false}}},
		op:        job.Embed,
		fill:      func(r *job.Request, in values) { r.Input = job.Texts{in[textKey].text} },
		read:      func(r job.Result) map[string]any { return map[string]any{"embedding": r.Embeddings[0]} },
	}
}

func speechKind() kind {
	return kind{
		signature: signature{
			map[string]input{"audio": {audioType, false}},
			map[string]output{
				textKey: {textType, false}, "language": {textType, false}, "segments": {jsonType, false},
				"segment": {textType, true}, "start": {numberType, true}, "end": {numberType, true},
			},
		},
		op:   job.Transcribe,
		fill: func(r *job.Request, in values) { r.Parts = []job.Part{*in["audio"].part} },
		read: func(r job.Result) map[string]any {
			return map[string]any{textKey: r.Text, "language": r.Language, "segments": append([]job.Segment{}, r.Segments...)}
		},
		response: func(e job.Event) map[string]any {
			return map[string]any{"segment": e.Segment.Text, "start": e.Segment.Start, "end": e.Segment.End}
		},
	}
}

func classifierKind() kind {
	return kind{
		signature: signature{
			map[string]input{"image": {imageType, false}},
			map[string]output{"label": {textType, false}, "score": {numberType, false}, "labels": {jsonType, false}},
		},
		op:   job.Generate,
		fill: func(r *job.Request, in values) { r.Parts = []job.Part{*in["image"].part} },
		read: func(r job.Result) map[string]any {
			return map[string]any{"label": r.Text, "score": r.Labels[0].Score, "labels": r.Labels}
		},
	}
}
