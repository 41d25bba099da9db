package http

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"strings"

	"github.com/pipit/pipit/agent/job"
)

const (
	maxFormFields = 32
	maxFieldBytes = 4 << 10 // of all but the file
)

func transcribe(x *exchange) error {
	r, format, err := x.transcription()
	if err != nil {
		return err
	}
	stream := r.Stream
	result, err := x.answer(r, func(e job.Event) {
		x.event(map[string]string{"type": "transcript.text.delta", "delta": e.Text})
	})
	switch {
	case err != nil:
		return err
	case stream:
		x.event(map[string]string{"type": "transcript.text.done", "text": result.Text})
	default:
		contentType, body := transcript(result.Answer, format)
		x.reply(http.StatusOK, contentType, body)
	}
	return nil
}

func (x *exchange) transcription() (r job.Request, format string, err error) {
	const copies = 2 // the body and the file
	kind, parameters, _ := mime.ParseMediaType(x.r.Header.Get("Content-Type"))
	if kind != "multipart/form-data" {
		return r, "", invalid("", `the body must be multipart/form-data, with the audio in "file"`)
	}
	body, err := x.body(copies)
	if err != nil {
		return r, "", err
	}
	return readTranscription(body, parameters["boundary"])
}

func readTranscription(body []byte, boundary string) (r job.Request, format string, err error) {
	f, audio, err := readMultipart(body, boundary)
	if err != nil {
		return r, "", err
	}
	r = job.Request{
		ID: newID("trsc"), Op: job.Transcribe, Model: f.text("model"), Language: f.text("language"),
		Parts: []job.Part{{Modality: job.AudioModality, Data: audio}},
	}
	r.Stream = strings.EqualFold(f.oneOf("stream", "true", "false", "True", "False"), "true")
	format = f.oneOf("response_format", "json", "text", "verbose_json", "srt", "vtt")
	if r.Stream && format != "" && format != "json" && format != "text" {
		f.reject(unsupported("response_format", `with "stream", use json or text`))
	}
	f.only("temperature", `"0"`, `"0.0"`)
	f.only("timestamp_granularities", `"segment"`)
	f.only("chunking_strategy", `"auto"`)
	f.only("prompt", `""`)
	f.only("include")
	f.ignore("user")
	if len(audio) == 0 {
		return r, "", invalid("file", `the request needs "file", with the audio`)
	}
	return r, format, cmp.Or(f.finish(), r.Validate())
}

// readMultipart returns the file, and the other fields as texts. Those of a list are joined.
func readMultipart(body []byte, boundary string) (f *form, file []byte, err error) {
	texts, parts := map[string][]string{}, multipart.NewReader(bytes.NewReader(body), boundary)
	for range maxFormFields {
		name, value, err := nextField(parts, len(body))
		switch {
		case err == io.EOF: //nolint:errorlint // a wrapped EOF is a body cut short
			return textForm(texts), file, nil
		case err != nil:
			return nil, nil, invalid(name, "the body is not valid multipart/form-data: %.200v", err)
		case name != "file":
			texts[name] = append(texts[name], string(value))
		case file != nil:
			return nil, nil, invalid(name, `the request has "file" twice; keep one`)
		default:
			file = value
			body = nil // no room is made for a second file
		}
	}
	return nil, nil, invalid("", "the form has %d fields or more, which is over the limit", maxFormFields)
}

func nextField(parts *multipart.Reader, fileBytes int) (name string, value []byte, err error) {
	p, err := parts.NextPart()
	if err != nil {
		return "", nil, err
	}
	if name = strings.TrimSuffix(p.FormName(), "[]"); name == "file" {
		file := bytes.NewBuffer(make([]byte, 0, fileBytes+bytes.MinRead))
		_, err = file.ReadFrom(p)
		return name, file.Bytes(), err
	}
	if value, err = io.ReadAll(io.LimitReader(p, maxFieldBytes+1)); len(value) > maxFieldBytes {
		err = errors.New(`only "file" may be longer than 4 KiB`)
	}
	return name, value, err
}

func textForm(texts map[string][]string) *form {
	f := &form{fields: map[string]json.RawMessage{}}
	for name, values := range texts {
		f.fields[name] = job.Encode(strings.Join(values, ","))
	}
	return f
}
