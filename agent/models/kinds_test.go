package models

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/quant/media/audiotest"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/store"
)

// mixedRig has the models of modeltest.OfEachKind that are named, or else all.
func mixedRig(t *testing.T, names ...string) *rig {
	r := newRig(t)
	for name, source := range modeltest.OfEachKind(t) {
		if names == nil || slices.Contains(names, name) {
			r.addFrom(name, source)
		}
	}
	return r
}

func (r *rig) addFrom(name, source string) {
	must(r.store.Add(r.t.Context(), name, source, store.AddOptions{}))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func photo(t testing.TB) []byte {
	return must(os.ReadFile(filepath.Join(modeltest.Folder(t, ""), "photo.png")))
}

// claiming returns a PNG file whose header states a size that its data lack.
func claiming(t testing.TB, side uint32) []byte {
	file := bytes.Clone(photo(t))
	binary.BigEndian.PutUint32(file[16:], side)
	binary.BigEndian.PutUint32(file[20:], side)
	binary.BigEndian.PutUint32(file[29:], crc32.ChecksumIEEE(file[12:29]))
	return file
}

func babble(seconds float64) []byte { return audiotest.WAV(audiotest.Rate, audiotest.Bursts(seconds)) }

func textPart(text string) job.Part { return job.Part{Modality: "text", Text: text} }

func idsPart(ids ...int32) job.Part { return job.Part{Modality: "text", Kind: job.TokenIDs, IDs: ids} }

func filePart(modality string, file []byte) job.Part { return job.Part{Modality: modality, Data: file} }

// numbersPart holds zeros if values is nil.
func numbersPart(modality, kind string, values []float32, shape ...int32) job.Part {
	if values == nil {
		count := int32(1)
		for _, size := range shape {
			count *= size
		}
		values = make([]float32, count)
	}
	return job.Part{Modality: modality, Kind: kind, Shape: shape, DType: "float32", Data: must(binary.Append(nil, binary.LittleEndian, values))}
}

func parts(all ...job.Part) string { return `"parts":` + string(job.Encode(all)) }

func TestTheOneModelThatSuitsIsChosen(t *testing.T) {
	r, image := mixedRig(t, "text", "embed", "hear", "classify"), filePart("image", photo(t))
	for want, input := range map[string]string{
		"text": `"prompt":"x","max_tokens":1`, "embed": `"op":"embed","input":"x"`,
		"hear": `"op":"transcribe",` + parts(filePart("audio", babble(1))), "classify": parts(image),
	} {
		if got := r.expect("", "%s", input).Model.Name; got != want {
			t.Errorf("%s was chosen, not %s", got, want)
		}
	}
	r.expect(job.UnknownModel, "%s", parts(image, textPart("x")))
	r.addFrom("see", modeltest.Save(t, modeltest.Vision(t)))
	r.expect("", `"max_tokens":1,%s`, parts(image, textPart("x")))
	if e := r.expect(job.UnknownModel, "%s", parts(image)).Error; !strings.Contains(e.Message, "classify and see") {
		t.Error(e)
	}
}

func TestAWrongOpSaysWhatTheModelDoes(t *testing.T) {
	r, audio := mixedRig(t), `"op":"transcribe",`+parts(filePart("audio", babble(1)))
	for _, c := range [][3]string{
		{"text", `"op":"embed","input":"x"`, "generates text from text; send it the op generate"},
		{"see", audio, "images and video"},
		{"embed", `"prompt":"x"`, `turns texts into vectors; send it the op embed with "input"`},
		{"hear", parts(filePart("audio", babble(1))), "the op transcribe"},
		{"classify", `"prompt":"x"`, "classifies images"},
		{"classify", `"messages":[{"role":"user","content":"x"}]`, "classifies images"},
	} {
		if e := r.expect(job.InvalidJob, `"model":%q,%s`, c[0], c[1]).Error; !strings.Contains(e.Message, c[2]) {
			t.Errorf("%s: %v", c[0], e)
		}
	}
	r.expectLoaded("")
}

func TestOnlyOptionsThatApplyAreTaken(t *testing.T) {
	r := mixedRig(t)
	for _, name := range []string{"embed", "hear", "classify"} {
		r.expect(job.InvalidJob, `"op":"load","model":%q,"context":64`, name)
		r.expect(job.InvalidJob, `"op":"load","model":%q,"kv_cache":"f16"`, name)
		r.expect(job.UnsupportedDraftingPlan, `"op":"load","model":%q,"drafting":{"mode":"lookup"}`, name)
		shape := r.expect("", `"op":"load","model":%q,"max_batch_size":3,"pin":true,"drafting":{"mode":"off"}`, name).Shape
		if !shape.Pinned || shape.Drafting != "off" || r.Width(name+"@1") != 3 || (shape.KVCache == "none") == (name == "hear") {
			t.Errorf("%s: %+v", name, shape)
		}
	}
	held := must(r.Hold(t.Context(), []string{"hear", "see"}, job.LoadOptions{Context: new(int32(300))}, 0))
	defer held.Release()
	if shape := held.Shape(); shape.Context != 300 {
		t.Errorf("%+v", shape)
	}
}

func TestEachKindIsAdmittedExactlyAndEvicted(t *testing.T) {
	r := mixedRig(t)
	for _, name := range []string{"embed", "hear", "classify", "see"} {
		request := `"op":"load","max_batch_size":1,"model":"` + name + `"`
		if name == "see" {
			request += `,"context":256`
		}
		r.setMemory(r.device.Need(load.Use{}).Total())
		refusal := r.expect(job.InsufficientMemory, "%s", request).Error
		r.setMemory(refusal.RequiredBytes - 1)
		r.expect(job.InsufficientMemory, "%s", request)
		r.setMemory(refusal.RequiredBytes)
		r.expect("", "%s", request)
		if r.expectLoaded(name + "@1"); refusal.Need.Weights == 0 || refusal.WouldFit.Context != 0 || r.reserved() != refusal.RequiredBytes {
			t.Errorf("%s, and %d are reserved", job.Encode(refusal), r.reserved())
		}
		r.loaded[0].Forget()
	}
}

func TestPixelsCountBeforeTheyAreDecoded(t *testing.T) {
	r := mixedRig(t, "classify")
	r.setMemory(200 << 20)
	for side, code := range map[uint32]job.Code{8000: job.InsufficientMemory, 30_000: job.InvalidPart} {
		request := job.Request{Op: job.Generate, Parts: []job.Part{filePart("image", claiming(t, side))}}
		if _, err := r.Pin(t.Context(), request); !errors.Is(err, code) {
			t.Errorf("a side of %d is accepted with %v", side, err)
		}
		r.expect(code, "%s", parts(request.Parts...))
	}
	if r.expect("", "%s", parts(filePart("image", photo(t)))); r.jobs.total() != 0 {
		t.Errorf("%d bytes are still counted", r.jobs.total())
	}
}

func TestVectorsAreTheReferencesWhateverTheirBatch(t *testing.T) {
	r, golden := mixedRig(t, "embed"), modeltest.ReadGolden(t, "bert")
	texts := slices.Repeat(golden.Texts[1:], 30) // several turns
	all, tokens := r.expect("", `"op":"embed","input":%s`, job.Encode(texts)), 0
	for i, text := range golden.Texts[1:] {
		one := r.expect("", `"op":"embed",%s`, parts(textPart(text), idsPart(r.loaded[0].Tokenizer.Encode(text)...)))
		tokens += one.Usage.PromptTokens / 2
		var cosine float32
		for j, x := range one.Embeddings[0] {
			cosine += x * golden.Rows[i+1][j]
		}
		if last := all.Embeddings[len(texts)-len(golden.Texts)+1+i]; cosine < 0.995 || !slices.Equal(one.Embeddings[0], last) || !slices.Equal(one.Embeddings[1], last) {
			t.Errorf("%q has a cosine of %v, or differs in a list or as ids", text, cosine)
		}
	}
	if all.Usage.PromptTokens != 30*tokens || all.Usage.PromptTokens < 2*turnTokens {
		t.Errorf("%d tokens, want 30 × %d", all.Usage.PromptTokens, tokens)
	}
}

func TestLongTextsAndListsAreRefusedBeforeTheWork(t *testing.T) {
	r := mixedRig(t, "embed")
	e := r.expect(job.ContextExceeded, `"op":"embed","input":["a",%q]`, strings.Repeat("a ", 200)).Error
	if e.PromptTokens != 202 || e.Context != 160 || !strings.Contains(e.Message, "input[1]") {
		t.Error(e)
	}
	cut := r.expect("", `"op":"embed","truncate":true,"input":[%q,%q]`, strings.Repeat("a ", 200), strings.Repeat("a ", 158))
	if !slices.Equal(cut.Embeddings[0], cut.Embeddings[1]) {
		t.Error("a text that is cut differs from its start")
	}
	r.MaxResult = 10_000
	list := func(n int) []byte { return job.Encode(slices.Repeat([]string{"the sensor"}, n)) }
	if e := r.expect(job.TooLarge, `"op":"embed","input":%s`, list(16)).Error; !strings.Contains(e.Message, "at most 15 texts") {
		t.Error(e)
	}
	if size := len(job.Encode(r.expect("", `"op":"embed","input":%s`, list(15)))); size > r.MaxResult {
		t.Errorf("the result has %d bytes", size)
	}
}

func TestLabelsAreTheReferences(t *testing.T) {
	r, logits := mixedRig(t, "classify"), modeltest.ReadGolden(t, "vit").Rows[0]
	got := r.expect("", `"top_k":100,%s`, parts(numbersPart("image", job.Tensor, modeltest.Photo(t, 48), 1, 3, 48, 48)))
	var sum float64
	for _, logit := range logits {
		sum += math.Exp(float64(logit))
	}
	for i, l := range got.Labels {
		if want := math.Exp(float64(logits[l.Label[0]-'a'])) / sum; math.Abs(l.Score-want) > 0.15*want+1e-4 || l.Score > got.Labels[max(i-1, 0)].Score {
			t.Errorf("label %d is %+v, want a score of %v", i, l, want)
		}
	}
	if len(got.Labels) != len(logits) || got.Text != got.Labels[0].Label {
		t.Errorf("%s", job.Encode(got))
	}
}

func TestSegmentsJoinToTheTranscript(t *testing.T) {
	r := mixedRig(t, "hear")
	held := r.holdAll(0, "hear")
	defer held.Release()
	request := job.Request{Op: job.Transcribe, Stream: true, Parts: []job.Part{filePart("audio", babble(10))}}
	var text string
	var segments []job.Segment
	got := must(held.Run(t.Context(), request, func(e job.Event) {
		if e.Kind == job.Text { // a consumer that blocks, and needs the same model
			text, segments = text+e.Text, append(segments, *e.Segment)
			r.expect("", `"op":"transcribe",%s`, parts(filePart("audio", babble(1))))
		}
	}))
	if len(segments) < 2 || text != got.Text || !slices.Equal(segments, got.Segments) || got.Duration != 10 || got.Language == "" {
		t.Errorf("%q and %v were streamed for %s", text, segments, job.Encode(got))
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	partial, err := r.Run(ctx, request, func(e job.Event) {
		if e.Kind == job.Text {
			cancel()
		}
	})
	if !errors.Is(err, context.Canceled) || partial.Text != segments[0].Text {
		t.Errorf("%v, with %s", err, job.Encode(partial))
	}
	r.expect(job.InvalidJob, `"op":"transcribe","language":"fr",%s`, parts(request.Parts...))
}
