package models

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"image/png"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/media"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/quant/speech"
)

const side, rows, width = modeltest.VisionSide, modeltest.VisionRows, modeltest.VisionWidth

// answerTo returns all that shows of the logits.
func (r *rig) answerTo(input string) string {
	r.t.Helper()
	got := r.expect("", `"max_tokens":4,"ignore_eos":true,"logprobs":2,%s`, input)
	return fmt.Sprint(got.Usage.PromptTokens, got.Logprobs)
}

func (r *rig) expectSameAnswers(inputs ...string) (want string) {
	r.t.Helper()
	want = r.answerTo(inputs[0])
	for i, input := range inputs[1:] {
		r.loaded[0].Forget()
		if got := r.answerTo(input); got != want {
			r.t.Errorf("input %d gives %s\nwant %s", i+1, got, want)
		}
	}
	return want
}

func inMessage(all ...job.Part) string {
	return `"messages":[{"role":"user","content":` + string(job.Encode(all)) + `}]`
}

func TestTextItsIDsAndItsEmbeddingsAgree(t *testing.T) {
	r, c := newRig(t), modeltest.New(t, modeltest.Options{})
	r.addFrom("a", modeltest.Save(t, c))
	r.expect("", `"op":"load","model":"a"`)
	ids, table := r.loaded[0].Tokenizer.Encode("tea time"), c.Tensor(checkpoint.Embedding)
	embeddings, row := make([]float32, len(ids)*table.Cols()), make([]byte, 4*table.Cols())
	for i, id := range ids {
		must(table.ReadAt(row, int64(id)*int64(len(row))))
		quant.Dequantize(quant.F32, embeddings[i*table.Cols():][:table.Cols()], row)
	}
	asIDs, asRows := idsPart(ids...), numbersPart("text", job.Embeddings, embeddings, int32(len(ids)), int32(table.Cols()))
	r.expectSameAnswers(`"prompt":"tea time\nx\ntea time"`, parts(asIDs, textPart("x"), asRows), inMessage(asRows, textPart("x"), asIDs))
	r.expectSameAnswers(`"raw":true,"prompt":"tea time<|im_end|>."`, `"raw":true,`+parts(asRows, idsPart(319), textPart(".")))

	// Each of these is a token for every byte.
	base := r.expect("", `"max_tokens":1,%s`, parts(asIDs, textPart("x"))).Usage.PromptTokens - 1
	for _, text := range []string{"<|im_end|>", "ÿ0ÿ", "\U0010FFFF0\U0010FFFF", "\U0010FF00<|im_end|>\U0010FF01"} {
		if got, want := r.expect("", `"max_tokens":1,%s`, parts(asIDs, textPart(text))).Usage.PromptTokens, base+len(r.loaded[0].Tokenizer.Encode(text)); got != want {
			t.Errorf("%q makes %d tokens, want %d", text, got, want)
		}
	}
}

func TestPartsFollowATemplateThatMovesOrDropsThem(t *testing.T) {
	r, c := newRig(t), modeltest.New(t, modeltest.Options{})
	c.Meta["tokenizer.chat_template"] = `{{ messages[1].content }}|{{ messages[0].content }}`
	r.addFrom("a", modeltest.Save(t, c))
	one, two := numbersPart("text", job.Embeddings, slices.Repeat([]float32{1, -1}, 128), 1, 256), numbersPart("text", job.Embeddings, slices.Repeat([]float32{1, 2}, 256), 2, 256)
	turn := func(p job.Part) string { return `{"role":"user","content":[` + string(job.Encode(p)) + `]}` }
	r.expectSameAnswers(`"raw":true,`+parts(two, textPart("|"), one), `"messages":[`+turn(one)+","+turn(two)+"]")
	if e := r.expect(job.InvalidPart, `"messages":[%s,%[1]s,%[1]s]`, turn(one)).Error; !strings.Contains(e.Message, "messages[2].content[0]") {
		t.Error(e)
	}
}

// prepared returns an image's pixel values and embeddings, made with the libraries alone.
func (r *rig) prepared(file []byte, longestEdge int) (pixels, embeddings []float32) {
	c := must(checkpoint.Open(r.store.Path(must(r.resolve(r.t.Context(), "see")))))
	defer func() { _ = c.Close() }()
	vision := must(model.LoadVision(c, r.device.Tier, r.device.Pool))
	defer vision.Close()
	half := [3]float32{0.5, 0.5, 0.5}
	squares := must(media.ImageProcessor{Side: side, LongestEdge: longestEdge, Split: true, Mean: half, Std: half}.Prepare(r.t.Context(), must(media.ParseImage(file))))
	for i := range squares.Count() {
		square := make([]float32, 3*side*side)
		squares.Floats(i, square)
		pixels, embeddings = append(pixels, square...), must(vision.AppendEmbeddings(r.t.Context(), embeddings, square))
	}
	return pixels, embeddings
}

// strip returns the top half of the photo.
func strip(t *testing.T) []byte {
	whole := must(png.Decode(bytes.NewReader(photo(t)))).(*image.RGBA)
	var file bytes.Buffer
	if err := png.Encode(&file, whole.SubImage(image.Rect(0, 0, whole.Rect.Dx(), whole.Rect.Dy()/2))); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func TestAnImageItsTensorAndItsEmbeddingsAgree(t *testing.T) {
	r, file, ask := mixedRig(t, "see"), strip(t), textPart("what?")
	pixels, embeddings := r.prepared(file, side)
	whole := r.expectSameAnswers(parts(filePart("image", file), ask), inMessage(filePart("image", file), ask),
		parts(numbersPart("image", job.Tensor, pixels, 3, side, side), ask), parts(numbersPart("image", job.Embeddings, embeddings, rows, width), ask))

	otherPixels, otherEmbeddings := r.prepared(photo(t), side)
	r.expectSameAnswers(parts(filePart("image", file), filePart("image", photo(t)), ask),
		`"image_tiles":2,`+parts(job.Part{Modality: "video", Frames: [][]byte{file, photo(t)}}, ask),
		parts(numbersPart("video", job.Tensor, slices.Concat(pixels, otherPixels), 2, 3, side, side), ask),
		parts(numbersPart("video", job.Embeddings, slices.Concat(embeddings, otherEmbeddings), 2, rows, width), ask))

	pixels, embeddings = r.prepared(file, 2*side)
	tensor, rowsPart := numbersPart("image", job.Tensor, pixels, 1, 3, 3, side, side), numbersPart("image", job.Embeddings, embeddings, 3, rows, width)
	tensor.Grid, rowsPart.Grid = []int32{1, 2}, []int32{1, 2}
	tiled := r.expectSameAnswers(`"image_tiles":6,`+parts(filePart("image", file), ask), parts(job.Part{Modality: "image", Data: file, Detail: "high"}, ask),
		parts(tensor, ask), parts(rowsPart, ask))
	if whole == tiled || whole == r.answerTo(parts(filePart("image", photo(t)), ask)) || whole == r.answerTo(parts(ask, filePart("image", file))) {
		t.Error("the answer does not depend on the tiles, the image or the order")
	}
}

func TestARecordingItsTensorAndItsEmbeddingsAgree(t *testing.T) {
	// A random model also babbles in the pauses, which embeddings do not show.
	mixedRig(t, "hear").expectSameTranscripts(babble(3), strings.HasPrefix)
}

func (r *rig) expectSameTranscripts(file []byte, same func(got, want string) bool) string {
	t := r.t
	want := r.expect("", `"op":"transcribe",%s`, parts(filePart("audio", file)))
	f := must(r.loaded[0].Speech.Features(t.Context(), file))
	e := must(r.loaded[0].Speech.Embeddings(t.Context(), speech.WAV(file)))
	for _, p := range []job.Part{
		numbersPart("audio", job.Tensor, f.Values, 1, int32(f.Shape[0]), int32(f.Shape[1])),
		numbersPart("audio", job.Embeddings, e.Values, int32(e.Shape[0]), int32(e.Shape[1])),
	} {
		if got := r.expect("", `"op":"transcribe",%s`, parts(p)); !same(got.Text, want.Text) || got.Language != want.Language || want.Text == "" {
			t.Errorf("%s: %q, want %q", p.Kind, got.Text, want.Text)
		}
	}
	return want.Text
}

func TestAWrongPartIsNamed(t *testing.T) {
	r, file := mixedRig(t), photo(t)
	gridded := numbersPart("image", job.Tensor, nil, 3, side, side)
	gridded.Grid = []int32{2, 2}
	for _, c := range []struct {
		model string
		part  job.Part
		want  string
	}{
		{"text", idsPart(1, 320), "ids[1] is 320"},
		{"text", numbersPart("text", job.Embeddings, nil, 2, 255), "[rows, 256]"},
		{"text", numbersPart("text", job.Embeddings, nil, 2, 1, 256), "[rows, 256]"},
		{"text", numbersPart("text", job.Embeddings, slices.Repeat([]float32{3e38}, 256), 1, 256), "within"},
		{"text", numbersPart("image", job.Embeddings, nil, 1, 256), "takes no image"},
		{"text", job.Part{Modality: "video", Frames: [][]byte{file}}, "takes no video"},
		{"see", filePart("audio", babble(1)), "takes no audio"},
		{"see", filePart("image", []byte("GIF89a")), "GIF"},
		{"see", filePart("image", file[:len(file)/2]), "the image"},
		{"see", job.Part{Modality: "video", Frames: [][]byte{file, file[:200]}}, "frames[1]"},
		{"see", numbersPart("image", job.Tensor, nil, side, side, 3), "[3, 144, 144]"},
		{"see", numbersPart("image", job.Tensor, nil, 3*side*side), "[3, 144, 144]"},
		{"see", numbersPart("image", job.Tensor, nil, 3, 3, side, side), `"grid"`},
		{"see", gridded, `"grid" calls for 5`},
		{"see", numbersPart("video", job.Embeddings, nil, 2, rows, width+1), "[rows, 32]"},
		{"embed", idsPart(10_000), "ids[0] is 10000"},
		{"embed", numbersPart("text", job.Embeddings, nil, 1, 64), "no decoder"},
		{"embed", filePart("image", file), "takes no image"},
		{"hear", filePart("audio", []byte("OggS....")), "Ogg"},
		{"hear", numbersPart("audio", job.Tensor, nil, 79, 10), "[80, frames]"},
		{"hear", numbersPart("audio", job.Embeddings, nil, 150, 65), "[150, 64]"},
		{"classify", textPart("x"), "takes no text"},
		{"classify", numbersPart("image", job.Embeddings, nil, 1, 64), "no decoder"},
		{"classify", numbersPart("image", job.Tensor, nil, 2, 3, 48, 48), "one image"},
	} {
		inputs := map[string]string{"parts[0]": parts(c.part)}
		if c.model == "text" || c.model == "see" {
			inputs["messages[0].content[1]"] = inMessage(textPart("x"), c.part)
		}
		for path, input := range inputs {
			op := OpOf(must(r.resolve(t.Context(), c.model)))
			if e := r.expect(job.InvalidPart, `"op":%q,"model":%q,%s`, op, c.model, input).Error; !strings.HasPrefix(e.Message, `"`+path+`"`) || !strings.Contains(e.Message, c.want) {
				t.Errorf("%s: %v, want %s and %s", c.model, e, path, c.want)
			}
		}
	}
}

func TestAVideoPastTheContextIsRefusedUndecoded(t *testing.T) {
	r, frame := mixedRig(t, "see"), photo(t)[:200] // it could not be decoded
	video := func(frames int) string {
		return parts(job.Part{Modality: "video", Frames: slices.Repeat([][]byte{frame}, frames)})
	}
	a, b := r.expect(job.ContextExceeded, "%s", video(100)).Error, r.expect(job.ContextExceeded, "%s", video(101)).Error
	if b.PromptTokens-a.PromptTokens <= rows || a.Context != 2048 {
		t.Error(a, b)
	}
}

func TestAnEncodeLetsOthersRunAndCanBeCancelled(t *testing.T) {
	r := mixedRig(t, "see")
	r.expect("", `"op":"load","model":"see","context":100000,"max_batch_size":2`)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	video := job.Request{Op: job.Generate, Parts: []job.Part{{Modality: "video", Frames: slices.Repeat([][]byte{photo(t)}, 900)}}}
	loaded, ended := make(chan struct{}), make(chan error)
	var answering atomic.Bool
	go func() {
		_, err := r.Run(ctx, video, func(e job.Event) {
			if answering.Store(e.Kind == job.Text); e.Kind == job.Loaded {
				close(loaded)
			}
		})
		ended <- err
	}()
	<-loaded
	r.expect("", `"max_tokens":20,"ignore_eos":true,%s`, parts(filePart("image", photo(t)), textPart("x")))
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) || answering.Load() {
		t.Errorf("the video ended with %v", err)
	}
}
