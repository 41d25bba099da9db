package ensemble

import (
	"bytes"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"strings"
	"testing"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/media/audiotest"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/store"
)

// withMedia adds the tiny models, and the ensemble "e" with one input of a modality.
func (r rig) withMedia(modality string, steps ...string) rig {
	sources := modeltest.OfEachKind(r.t)
	for _, name := range []string{"hear", "classify"} {
		must(r.catalog.store.Add(r.t.Context(), name, sources[name], store.AddOptions{}))
	}
	must(r.add("e", strings.Replace(limited(1, fileOf("in", "out", steps...)), `"text"`, `"`+modality+`"`, 1)))
	return r
}

func withFile(file []byte) string {
	return fmt.Sprintf(`"model":"e","max_tokens":4,"inputs":{"in":%s}`, job.Encode(file))
}

func blankImage(side int) []byte {
	var file bytes.Buffer
	must(0, (&png.Encoder{CompressionLevel: png.BestSpeed}).Encode(&file, image.NewGray(image.Rect(0, 0, side, side))))
	return file.Bytes()
}

// tightest returns a limit that is just enough for a job.
func tightest(t *testing.T, members string, prepare func(rig) rig) int64 {
	r := prepare(newRig(t))
	request := must(r.pin(members))
	r = prepare(rigWithin(t, 1))
	_, err := r.Run(t.Context(), request, func(job.Event) {})
	expectError(t, err, job.InsufficientMemory)
	return job.AsError(err).WouldFit.MemoryLimit
}

func TestDecodingIsAdmittedWithTheGraph(t *testing.T) {
	prepare := func(r rig) rig {
		return r.withMedia("image", stepOf("classify", "image=in", "label=x", ""), chat("x", "out"))
	}
	const side = 6000
	large := withFile(blankImage(side))
	small, limit := tightest(t, withFile(blankImage(8)), prepare), tightest(t, large, prepare)
	if limit < small+side*side/2 {
		t.Errorf("a limit of %d is said to do for a small image, and %d for a large one", small, limit)
	}
	r := prepare(rigWithin(t, limit))
	r.run(must(r.pin(large)))
	_, err := r.pin(withFile([]byte("GIF89a")))
	expectError(t, err, job.InvalidPart, `the input "in"`, "GIF")
}

func TestSegmentsStreamIntoTextAtTheLeastMemory(t *testing.T) {
	prepare := func(r rig) rig {
		return r.withMedia("audio", stepOf("hear", "audio=in", "segment=x", ""), chat("x", "out"))
	}
	file := audiotest.WAV(audiotest.Rate, audiotest.Bursts(12))
	r := prepare(rigWithin(t, tightest(t, withFile(file), prepare)))
	var answers []string
	must(0, json.Unmarshal(r.run(must(r.pin(withFile(file)))).Outputs["out"], &answers))
	alone := r.run(job.Request{Op: job.Transcribe, Model: "hear", Parts: []job.Part{{Modality: job.AudioModality, Data: file}}})
	if len(answers) < 3 || len(answers) != len(alone.Segments) {
		t.Errorf("%d answers to %d segments", len(answers), len(alone.Segments))
	}
}
