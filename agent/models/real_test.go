package models

import (
	"encoding/json"
	"os"
	"slices"
	"testing"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/hal/testenv"
	"github.com/pipit/pipit/quant/media/audiotest"
	"github.com/pipit/pipit/store"
)

// A visionChat is a case of testdata/make_vision.py.
type visionChat struct {
	Tiles          int32
	Turns          [][]string
	Prompt, Answer []int32
}

func (c visionChat) request(t *testing.T) job.Request {
	r := job.Request{Op: job.Generate, ImageTiles: &c.Tiles, MaxTokens: new(int32(len(c.Answer))), Logprobs: new(job.Logprobs)}
	images := map[string][]byte{"@photo": photo(t), "@strip": strip(t)}
	for _, turn := range c.Turns {
		m := job.Message{Role: turn[0]}
		for _, text := range turn[1:] {
			if m.Parts = append(m.Parts, textPart(text)); images[text] != nil {
				m.Parts[len(m.Parts)-1] = filePart("image", images[text])
			}
		}
		r.Messages = append(r.Messages, m)
	}
	return r
}

func TestSmolVLMChatsAsInTransformers(t *testing.T) {
	var chats []visionChat
	if err := json.Unmarshal(must(os.ReadFile("testdata/vision.json")), &chats); err != nil {
		t.Fatal(err)
	}
	r := newRig(t)
	// The first answer starts with a near tie, which 8-bit weights may tip.
	must(r.store.Add(t.Context(), "see", testenv.Downloaded(t, "SmolVLM-256M-Instruct"), store.AddOptions{Quantize: "none"}))
	r.expect("", `"op":"load","model":"see"`)
	for i, c := range chats {
		w := &work{instance: r.loaded[0], request: c.request(t)}
		if tokens, _, err := w.encode(must(w.newScript())); !slices.Equal(tokens, c.Prompt) {
			t.Errorf("chat %d: %v, %v\nwant %v", i, err, tokens, c.Prompt)
		}
		if len(c.Answer) == 0 {
			continue
		}
		got := must(r.Run(t.Context(), w.request, func(job.Event) {}))
		if !slices.EqualFunc(got.Logprobs, c.Answer, func(l job.TokenLogprob, id int32) bool { return l.ID == id }) {
			t.Errorf("chat %d: %v, want the ids %v", i, got.Logprobs, c.Answer)
		}
	}
}

func TestWhisperHearsAFileItsTensorAndItsEmbeddingsAlike(t *testing.T) {
	r, file := newRig(t), audiotest.Say(t, "Turn on the light in the kitchen.")
	r.addFrom("hear", testenv.Downloaded(t, "whisper-tiny"))
	if text := r.expectSameTranscripts(file, func(a, b string) bool { return a == b }); audiotest.WordErrors("Turn on the light in the kitchen", text) > 0.3 {
		t.Error(text)
	}
}
