package main

import (
	"cmp"
	"errors"

	"github.com/pipit/pipit/agent/job"
)

const (
	defaultVisionModel = "hf://HuggingFaceTB/SmolVLM-256M-Instruct"
	defaultSpeechModel = "hf://openai/whisper-tiny"
)

// mediaFiles is the flags that add files to a prompt, or stand in for one.
type mediaFiles struct {
	Image      []string `xor:"media" sep:"none" placeholder:"FILE" help:"A JPEG or PNG file; repeat the flag for each. The default model is then SmolVLM-256M."`
	Audio      string   `xor:"media" placeholder:"FILE" help:"A WAV file; - for standard input. The default model is then whisper-tiny."`
	ImageTiles *int32   `placeholder:"N" help:"Tiles along an image's longer side: more see finer detail, and take longer (default: 1)."`
	Language   string   `placeholder:"CODE" help:"The language of the audio, such as en (default: detected)."`
}

func (f mediaFiles) given() bool { return f.Audio != "" || f.Image != nil }

// modelFor replaces the default model, which takes only text.
func (f mediaFiles) modelFor(model string) string {
	switch {
	case model != defaultModel || !f.given():
		return model
	case f.Audio != "":
		return defaultSpeechModel
	}
	return defaultVisionModel
}

// parts returns the files and then the prompt, or nothing without files.
func (f mediaFiles) parts(prompt string) (parts []job.Part, err error) {
	modality, paths := job.ImageModality, f.Image
	if f.Audio != "" {
		modality, paths = job.AudioModality, []string{f.Audio}
	}
	for _, path := range paths {
		data, err := readFile(path, job.MaxBytes/4*3) // it travels as base64
		if err != nil || len(data) == 0 {
			return nil, cmp.Or(err, errors.New(path+" is empty"))
		}
		parts = append(parts, job.Part{Modality: modality, Data: data})
	}
	if parts != nil && prompt != "" {
		parts = append(parts, job.Part{Modality: job.TextModality, Text: prompt})
	}
	return parts, nil
}

// withOp turns a job to generate into the one that its model runs.
func withOp(r job.Request, op job.Op) job.Request {
	switch {
	case op == job.Embed && r.Prompt != "":
		r.Op, r.Input, r.Prompt, r.Stream = op, job.Texts{r.Prompt}, "", false
	case op == job.Transcribe && r.Parts != nil:
		r.Op = op
	}
	return r
}
