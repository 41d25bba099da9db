package main

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	"image/jpeg"
	"image/png"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"

	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/hal/testenv"
	"github.com/pipit/pipit/quant/media/audiotest"
	"github.com/pipit/pipit/quant/model/modeltest"
)

// published are the real models, by the names of modeltest.OfEachKind.
var published = map[string]string{
	"embed": "all-MiniLM-L6-v2", "hear": "whisper-tiny", "classify": "vit-base-patch16-224", "see": "SmolVLM-256M-Instruct",
}

func (u *user) withPublished(names ...string) *user {
	for _, name := range names {
		u.ok("model", "add", name, testenv.Downloaded(u, published[name]))
	}
	return u
}

func (u *user) withEachKind() *user {
	for name, source := range modeltest.OfEachKind(u) {
		u.ok("model", "add", name, source)
	}
	return u
}

func surely[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// portraitPath is that of a public-domain photo of Grace Hopper, in uniform.
func portraitPath(t testing.TB) string { return filepath.Join(modeltest.Folder(t, ""), "photo.png") }

// cameraPhoto returns the portrait as a JPEG file of some size, with a sensor's grain.
func cameraPhoto(t testing.TB, width, height int) []byte {
	portrait := surely(png.Decode(bytes.NewReader(surely(os.ReadFile(portraitPath(t)))))).(*image.RGBA)
	m, rng, side := image.NewRGBA(image.Rect(0, 0, width, height)), rand.New(rand.NewPCG(1, 1)), portrait.Rect.Dx()
	for i := range width * height {
		from, grain := portrait.PixOffset(i%width*side/width, i/width*side/height), rng.IntN(24)
		for c := range 3 {
			m.Pix[4*i+c] = byte(min(int(portrait.Pix[from+c])+grain, 255))
		}
	}
	var file bytes.Buffer
	if err := jpeg.Encode(&file, m, &jpeg.Options{Quality: 95}); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

// dictation returns so many seconds at 16 kHz, in which the report is read out now and then.
func dictation(t testing.TB, seconds, readings int) []byte {
	const rate = 16000
	said, samples := audiotest.Speech(t, audiotest.Report), make([]float32, seconds*rate)
	for reading := range readings {
		into := samples[reading*(len(samples)/readings):][:len(samples)/readings]
		for i := range min(len(into), int(int64(len(said))*rate/audiotest.Rate)) {
			into[i] = said[int64(i)*audiotest.Rate/rate]
		}
	}
	return audiotest.WAV(rate, samples)
}

func fileJob(members, modality string, file []byte, more ...job.Part) string {
	return fmt.Sprintf(`{%s,"parts":%s}`, members, job.Encode(append([]job.Part{{Modality: modality, Data: file}}, more...)))
}

func textPart(text string) job.Part { return job.Part{Modality: job.TextModality, Text: text} }

func askAbout(model string, file []byte, questions ...string) openai.ChatCompletionNewParams {
	url := "data:image/png;base64," + base64.StdEncoding.EncodeToString(file)
	content := []openai.ChatCompletionContentPartUnionParam{openai.ImageContentPart(openai.ChatCompletionContentPartImageImageURLParam{URL: url})}
	for _, question := range questions {
		content = append(content, openai.TextContentPart(question))
	}
	return openai.ChatCompletionNewParams{Model: model, MaxTokens: openai.Int(6), Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(content)}}
}

func embeddingsOf(texts ...string) openai.EmbeddingNewParams {
	return openai.EmbeddingNewParams{Input: openai.EmbeddingNewParamsInputUnion{OfArrayOfStrings: texts}}
}

func transcriptionOf(file []byte) openai.AudioTranscriptionNewParams {
	return openai.AudioTranscriptionNewParams{File: bytes.NewReader(file), ResponseFormat: openai.AudioResponseFormatVerboseJSON}
}

// sameBothWays sends a job to each of embed, hear and see over MQTT and through OpenAI's client, and returns MQTT's results.
func (u *user) sameBothWays(recording []byte) (vectors, transcript, answer job.Result) {
	const question = "Is the person wearing glasses?"
	s := newSite(u, "embedded")
	w, l := u.serveHTTP(s.flags...), newLedger(u).connect(s.url)
	texts, photo := []string{"The pump has stopped.", "The pump is not running.", "I like tea."}, surely(os.ReadFile(portraitPath(u)))
	l.send(fmt.Sprintf(`{"id":"e","op":"embed","input":%s}`, job.Encode(texts)), fileJob(`"id":"t","op":"transcribe","stream":true`, "audio", recording),
		fileJob(`"id":"a","max_tokens":6`, "image", photo, textPart(question)))
	vectors, transcript, answer = l.result("e"), l.result("t"), l.result("a")

	e := surely(w.Embeddings.New(u.Context(), embeddingsOf(texts...)))
	if !slices.EqualFunc(e.Data[2].Embedding, vectors.Embeddings[2], func(a float64, b float32) bool { return float32(a) == b }) ||
		int(e.Usage.PromptTokens) != vectors.Usage.PromptTokens {
		u.Errorf("%.300s over HTTP, and %.300s", e.RawJSON(), job.Encode(vectors))
	}
	t := surely(w.Audio.Transcriptions.New(u.Context(), transcriptionOf(recording)))
	if t.Text != transcript.Text || t.Duration != transcript.Duration || len(t.Segments) != len(transcript.Segments) || l.streamed("t") != t.Text {
		u.Errorf("%s over HTTP, %q in the stream, and %s", t.RawJSON(), l.streamed("t"), job.Encode(transcript))
	}
	if a := surely(accumulate(w.Chat.Completions.NewStreaming(u.Context(), askAbout("", photo, question)))); a.Choices[0].Message.Content != answer.Text {
		u.Errorf("%q over HTTP, and %s", a.Choices[0].Message.Content, job.Encode(answer))
	}
	return vectors, transcript, answer
}

func (l *ledger) streamed(id string) (text string) {
	l.read(func() {
		for seq := range len(l.chunks[id]) {
			text += decoded[job.Segment](l.t, l.chunks[id][seq]).Text
		}
	})
	return text
}

func TestEachKindOverMQTTAndHTTP(t *testing.T) {
	vectors, transcript, answer := newUser(t).withEachKind().sameBothWays(audiotest.WAV(audiotest.Rate, audiotest.Bursts(7)))
	if len(vectors.Embeddings) != 3 || transcript.Duration != 7 || len(transcript.Segments) < 2 || answer.Usage.PromptTokens < modeltest.VisionRows {
		t.Errorf("%s\n%s", job.Encode(transcript), job.Encode(answer))
	}
}

func TestRealModelsOverMQTTAndHTTP(t *testing.T) {
	const said = "Open the door and turn on the light."
	vectors, transcript, answer := newUser(t).withPublished("embed", "hear", "see").sameBothWays(audiotest.Say(t, said))
	var alike, unlike float32
	for i, x := range vectors.Embeddings[0] {
		alike, unlike = alike+x*vectors.Embeddings[1][i], unlike+x*vectors.Embeddings[2][i]
	}
	if alike < 0.7 || unlike > 0.2 || audiotest.WordErrors(said, transcript.Text) > 0.3 || transcript.Language != "en" || !strings.Contains(answer.Text, "Yes") {
		t.Errorf("cosines of %v and %v, %s, %s", alike, unlike, job.Encode(transcript), job.Encode(answer))
	}
}

func TestALargePhotoAndLongSpeechPassUnderDefaultSettings(t *testing.T) {
	u := newUser(t).withPublished("hear", "classify")
	u.serve()
	photo, speech := cameraPhoto(t, 4000, 3000), dictation(t, 300, 1)
	if len(photo) < photoBytes || len(speech) < speechBytes {
		t.Fatalf("the files have only %d and %d bytes", len(photo), len(speech))
	}
	if r := u.submit(0, fileJob(`"id":"photo"`, "image", photo))[0]; !strings.Contains(r.Text, "uniform") {
		t.Errorf("%s", job.Encode(r))
	}
	if r := u.submit(0, fileJob(`"op":"transcribe"`, "audio", speech))[0]; r.Duration != 300 || audiotest.WordErrors(audiotest.Report, r.Text) > 0.4 {
		t.Errorf("%s", job.Encode(r))
	}
}

func TestCommandsTakeEachKind(t *testing.T) {
	u, photo := newUser(t).withEachKind(), portraitPath(t)
	wav := brokertest.File(t, string(audiotest.WAV(audiotest.Rate, audiotest.Bursts(2))))
	run := func(args ...string) job.Result {
		return decoded[job.Result](t, u.ok(append([]string{"run", "--json", "--model"}, args...)...))
	}
	if r := run("classify", "--image", photo); len(r.Labels) != 5 || u.ok("run", "--model", "classify", "--image", photo) != r.Text+"\n" {
		t.Errorf("%s", job.Encode(r))
	}
	if r := run("hear", "--audio", wav, "--language", "de"); r.Language != "de" || r.Duration != 2 {
		t.Errorf("%s", job.Encode(r))
	}
	if r := run("see", "--image", photo, "--image", photo, "--image-tiles", "2", "--system", "x", "--max-tokens", "1", "hi"); r.Usage.PromptTokens < 10*modeltest.VisionRows {
		t.Errorf("%s", job.Encode(r))
	}
	if vector := decoded[[]float32](t, u.ok("run", "--model", "embed", "the sensor")); len(vector) != 64 {
		t.Error(vector)
	}
	u.fails(1, "takes no image", "run", "--model", "text", "--image", photo, "hi")
	u.fails(1, "transcribes speech", "run", "--model", "hear", "hi")
	u.fails(1, "of the kind speech", "bench", "hear")
	u.fails(1, "of the kind embedding", "perplexity", "embed", wav)
	u.fails(1, "no vocabulary", "tokenize", "classify")
	u.fails(1, `"context" is for models that generate`, "check", "classify", "--context", "64")
	u.ok("bench", "see", "--prompt", "8", "--gen", "2", "--repeats", "1")
	for _, name := range []string{"embed", "hear", "classify", "see"} {
		if r := u.check(0, name); r.Need.Weights == 0 || u.check(1, name, "--memory-limit", "64MiB").Error.WouldFit.MemoryLimit == 0 {
			t.Errorf("%s: %s", name, job.Encode(r))
		}
	}
}
