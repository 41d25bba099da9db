package http

import (
	"bytes"
	"context"
	"mime/multipart"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"

	"github.com/pipit/pipit/agent/job"
)

func TestEmbeddings(t *testing.T) {
	s := newSite(t, func(context.Context, job.Request, func(job.Event)) (job.Result, error) {
		return job.Result{Embeddings: [][]float32{{1.5, -2}, {0.1, 0}}, Answer: &job.Answer{Usage: job.Usage{PromptTokens: 5}}}, nil
	})
	got, err := s.Embeddings.New(t.Context(), openai.EmbeddingNewParams{
		Model: "mini", Dimensions: openai.Int(2), Input: openai.EmbeddingNewParamsInputUnion{OfArrayOfStrings: []string{"a", "b"}},
	})
	check(t, err)
	r := s.last.Load()
	equal(t, *r, job.Request{ID: r.ID, Op: job.Embed, Model: "mini", Input: job.Texts{"a", "b"}, Transient: true})
	equal(t, []any{got.Model, got.Usage.TotalTokens, got.Data[0].Embedding, got.Data[1].Embedding, got.Data[1].Index},
		[]any{"mini", int64(5), []float64{1.5, -2}, []float64{0.1, 0}, int64(1)})

	// Python's struct.pack("<2f", 1.5, -2), in base64.
	if r := s.post("/v1/embeddings", `{"input":"123","encoding_format":"base64"}`); !strings.Contains(r.body, `"embedding":"AADAPwAAAMA="`) {
		t.Error(r.body)
	}
	for body, mention := range map[string]string{
		`{"input":[1,2]}`: "token ids", `{"input":[ [1,2]]}`: "check_embedding_ctx_length", `{}`: `"input"`, `{"input":["a",""]}`: "input[1]",
		`{"input":"a","dimensions":3}`: "have 2", `{"input":"a","encoding_format":"hex"}`: "base64",
	} {
		s.post("/v1/embeddings", body).refused(t, 400, mention)
	}
}

func TestAModelOfTheWrongKind(t *testing.T) {
	s := newSite(t, func(context.Context, job.Request, func(job.Event)) (job.Result, error) { return job.Result{}, nil })
	s.post("/v1/embeddings", `{"input":"a"}`).refused(t, 400, "no embeddings")
	s.post(chatPath, helloBody).refused(t, 400, "no text")
}

var speech = job.Answer{Text: "Lights on. a --> <b>", Language: "en", Duration: 3723.45, Segments: []job.Segment{
	{Start: 0, End: 1.2, Text: "Lights on."}, {Start: 59.9996, End: 3723.45, Text: " a\n\n--> <b>"},
}}

const recording = "RIFF\x00\xff\r\n--"

func spoken() openai.AudioTranscriptionNewParams {
	return openai.AudioTranscriptionNewParams{File: strings.NewReader(recording), Model: "ears", Language: openai.String("en"), Temperature: openai.Float(0)}
}

func TestTranscription(t *testing.T) {
	s, params := newSite(t, answering(speech)), spoken()
	params.ResponseFormat, params.TimestampGranularities = openai.AudioResponseFormatVerboseJSON, []string{"segment"}
	got, err := s.Audio.Transcriptions.New(t.Context(), params)
	check(t, err)
	r := s.last.Load()
	equal(t, *r, job.Request{
		ID: r.ID, Op: job.Transcribe, Model: "ears", Language: "en", Transient: true, Parts: []job.Part{{Modality: "audio", Data: []byte(recording)}},
	})
	equal(t, []any{got.Text, got.Language, got.Duration, got.Segments[1].ID, got.Segments[0].End}, []any{speech.Text, "en", 3723.45, int64(1), 1.2})
}

func TestTranscriptionStream(t *testing.T) {
	stream := newSite(t, answering(speech)).Audio.Transcriptions.NewStreaming(t.Context(), spoken())
	var joined, whole string
	for stream.Next() {
		joined, whole = joined+stream.Current().Delta, stream.Current().AsTranscriptTextDone().Text
	}
	check(t, stream.Err())
	equal(t, []string{joined, whole}, []string{speech.Text, speech.Text})
}

// upload takes the names and values of fields in turn.
func (s *site) upload(fields ...string) reply {
	var body bytes.Buffer
	w := multipart.NewWriter(&body)
	for i := 0; i < len(fields); i += 2 {
		check(s, w.WriteField(fields[i], fields[i+1]))
	}
	check(s, w.Close())
	return s.post("/v1/audio/transcriptions", body.String(), "Content-Type", w.FormDataContentType())
}

func TestTranscriptFormats(t *testing.T) {
	s := newSite(t, answering(speech))
	for format, want := range map[string]string{
		"":     `{"text":"Lights on. a --> <b>"}`,
		"text": "Lights on. a --> <b>\n",
		"srt":  "1\n00:00:00,000 --> 00:00:01,200\nLights on.\n\n2\n00:01:00,000 --> 01:02:03,450\na → <b>\n\n",
		"vtt":  "WEBVTT\n\n1\n00:00:00.000 --> 00:00:01.200\nLights on.\n\n2\n00:01:00.000 --> 01:02:03.450\na --&gt; &lt;b&gt;\n\n",
	} {
		equal(t, s.upload("file", recording, "response_format", format).body, want)
	}
}

func TestTranscriptionRefusals(t *testing.T) {
	s := newSite(t, nil)
	for mention, fields := range map[string][]string{
		`"prompt"`: {"prompt", "a"}, `"temperature"`: {"temperature", "0.5"}, `"language"`: {"language", "<|en|>"}, "twice": {"file", "a"},
		"granularities": {"timestamp_granularities[]", "word", "timestamp_granularities[]", "segment"}, `"model"`: {"model_id", "a"},
		"json or text": {"stream", "true", "response_format", "srt"}, "4 KiB": {"user", strings.Repeat("a", 5000)},
		"over the limit": strings.Fields(strings.Repeat("user a ", maxFormFields)),
	} {
		s.upload(append(fields, "file", recording)...).refused(t, 400, mention)
	}
	s.upload("model", "ears").refused(t, 400, `"file"`)
	s.post("/v1/audio/transcriptions", "{}").refused(t, 400, "multipart")
	s.post("/v1/audio/transcriptions", "--b\r\nContent-Disposition: form-data; name=file\r\n\r\nRI", "Content-Type", "multipart/form-data; boundary=b").refused(t, 400, "EOF")
}

func TestModels(t *testing.T) {
	s := newSite(t, nil)
	list, err := s.Models.List(t.Context())
	check(t, err)
	equal(t, []any{len(list.Data), list.Data[0].ID, list.Data[0].Created, list.Data[1].ID}, []any{2, "chat", int64(20), "ears"})
	for id, created := range map[string]int64{"chat": 20, "chat@1": 10} {
		m, err := s.Models.Get(t.Context(), id)
		check(t, err)
		equal(t, []any{m.ID, m.Created}, []any{id, created})
	}
	_, err = s.Models.Get(t.Context(), "org/chat")
	equal(t, apiError(t, err).Code, "model_not_found")
}
