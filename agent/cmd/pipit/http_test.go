package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/ssestream"
)

const testKey = "key-of-the-door"

// A webAgent is an agent that serves HTTP, with the official client.
type webAgent struct {
	*process
	openai.Client
	url string
}

func listenAnywhere(t testing.TB) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return l
}

// serveHTTP keeps the key in a file, as Notepad saves it.
func (u *user) serveHTTP(args ...string) webAgent {
	l, file := listenAnywhere(u), filepath.Join(u.home, "key")
	if err := errors.Join(l.Close(), os.WriteFile(file, []byte("\uFEFF"+testKey+"\r\n"), 0o600)); err != nil {
		u.Fatal(err)
	}
	p, _ := u.serve(append(args, "--http", l.Addr().String(), "--api-key-file", file)...)
	url := "http://" + l.Addr().String()
	return webAgent{p, openai.NewClient(option.WithBaseURL(url+"/v1"), option.WithAPIKey(testKey), option.WithMaxRetries(0)), url}
}

// awaitMetric waits for a line of /metrics.
func (w webAgent) awaitMetric(line string) {
	w.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		var text []byte
		err := w.Get(context.Background(), "metrics", nil, &text, option.WithBaseURL(w.url))
		if bytes.Contains(text, []byte("\npipit_"+line+"\n")) {
			return
		}
		if err != nil || time.Now().After(deadline) {
			w.t.Fatalf("no %s: %v\n%s", line, err, text)
		}
	}
}

func ask(model, question string) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{Model: model, Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(question)}}
}

func accumulate(stream *ssestream.Stream[openai.ChatCompletionChunk]) (*openai.ChatCompletion, error) {
	var all openai.ChatCompletionAccumulator
	for stream.Next() {
		all.AddChunk(stream.Current())
	}
	return &all.ChatCompletion, stream.Err()
}

func httpStatus(err error) int {
	if e, ok := errors.AsType[*openai.Error](err); ok {
		return e.StatusCode
	}
	return 0
}

func TestHTTPAnswersAsMQTTDoes(t *testing.T) {
	u, ctx := newUser(t).withModel(), t.Context()
	w := u.serveHTTP()
	want := u.submit(0, `{"prompt":"hi","max_tokens":24,"temperature":0.8,"seed":5}`, `{"prompt":"hi","raw":true,"max_tokens":24}`)
	if want[0].Usage.PromptTokens < want[1].Usage.PromptTokens {
		want[0], want[1] = want[1], want[0]
	}

	params := ask("tiny", "hi")
	params.MaxCompletionTokens, params.Temperature, params.Seed = openai.Int(24), openai.Float(0.8), openai.Int(5)
	params.Logprobs, params.TopLogprobs, params.StreamOptions.IncludeUsage = openai.Bool(true), openai.Int(2), openai.Bool(true)
	whole, err := w.Chat.Completions.New(ctx, params)
	streamed, streamErr := accumulate(w.Chat.Completions.NewStreaming(ctx, params))
	if err := errors.Join(err, streamErr); err != nil {
		t.Fatal(err)
	}
	for _, c := range []*openai.ChatCompletion{whole, streamed} {
		got := c.Choices[0]
		if got.Message.Content != want[0].Text || got.FinishReason != want[0].FinishReason || len(got.Logprobs.Content[0].TopLogprobs) != 2 ||
			int(c.Usage.CompletionTokens) != want[0].Usage.CompletionTokens {
			t.Errorf("got %+v, want %+v", c, want[0].Answer)
		}
	}

	stream, text := w.Completions.NewStreaming(ctx, openai.CompletionNewParams{
		Model: "tiny", Prompt: openai.CompletionNewParamsPromptUnion{OfString: openai.String("hi")}, MaxTokens: openai.Int(24),
	}), ""
	for stream.Next() {
		text += stream.Current().Choices[0].Text
	}
	if text != want[1].Text || stream.Err() != nil {
		t.Errorf("got %q, %v; want %q", text, stream.Err(), want[1].Text)
	}
	if list, err := w.Models.List(ctx); err != nil || list.Data[0].ID != "tiny" || list.Data[0].Created == 0 {
		t.Errorf("%+v, %v", list, err)
	}
	w.awaitMetric(`jobs_total{op="generate",status="done"} 5`)
	w.awaitMetric(`model_loaded{model="tiny@1"} 1`)

	_, unknown := w.Chat.Completions.New(ctx, ask(tinyModel(t, 2), "a path is no name"))
	long := w.Chat.Completions.NewStreaming(ctx, ask("tiny", strings.Repeat("é ", 600))).Err()
	_, stranger := w.Models.List(ctx, option.WithAPIKey("another-key"))
	if httpStatus(unknown) != http.StatusNotFound || httpStatus(long) != http.StatusBadRequest || httpStatus(stranger) != http.StatusUnauthorized {
		t.Errorf("%v\n%v\n%v", unknown, long, stranger)
	}
	if out := w.signal(syscall.SIGTERM).exit(0) + w.stderr.String(); strings.Contains(out, testKey) || strings.Contains(out, "another-key") {
		t.Errorf("a key was printed: %s", out)
	}
}

func TestHTTPEnforcesToolsAndFormats(t *testing.T) {
	w, ctx := newUser(t).withModel().serveHTTP(), t.Context()
	schema := map[string]any{
		"type": "object", "required": []string{"state"}, "additionalProperties": false,
		"properties": map[string]any{"state": map[string]any{"enum": []string{"öpen", "shut"}}},
	}
	call, format := ask("tiny", "hi"), ask("tiny", "hi")
	call.Tools = []openai.ChatCompletionToolUnionParam{openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{Name: "door", Parameters: schema})}
	call.ToolChoice.OfAuto, call.ParallelToolCalls = openai.String("required"), openai.Bool(false)
	format.ResponseFormat.OfJSONSchema = &openai.ResponseFormatJSONSchemaParam{
		JSONSchema: openai.ResponseFormatJSONSchemaJSONSchemaParam{Name: "door", Schema: schema, Strict: openai.Bool(true)},
	}
	for finish, params := range map[string]openai.ChatCompletionNewParams{"tool_calls": call, "stop": format} {
		whole, err := w.Chat.Completions.New(ctx, params)
		streamed, streamErr := accumulate(w.Chat.Completions.NewStreaming(ctx, params))
		if err := errors.Join(err, streamErr); err != nil {
			t.Fatal(err)
		}
		for _, c := range []openai.ChatCompletionChoice{whole.Choices[0], streamed.Choices[0]} {
			text := c.Message.Content
			if calls := c.Message.ToolCalls; len(calls) == 1 && calls[0].Function.Name == "door" && calls[0].ID != "" {
				text = calls[0].Function.Arguments
			}
			if state := decoded[map[string]string](t, text)["state"]; c.FinishReason != finish || state != "öpen" && state != "shut" {
				t.Errorf("%+v", c)
			}
		}
	}
}

func TestHTTPDisconnectsCancel(t *testing.T) {
	u := newUser(t).withModel()
	w := u.serveHTTP()
	u.submit(0, `{"op":"load","model":"tiny","context":100000,"max_batch_size":1}`)
	running := w.Chat.Completions.NewStreaming(t.Context(), ask("tiny", "hi"), option.WithJSONSet("ignore_eos", true))
	ctx, leave := context.WithCancel(t.Context())
	go func() { _, _ = w.Chat.Completions.New(ctx, ask("tiny", "hi")) }()
	w.awaitMetric("queue_waiting_jobs 1")
	leave()
	w.awaitMetric(`jobs_total{op="generate",status="cancelled"} 1`)
	w.awaitMetric("queue_running_jobs 1")
	if err := running.Close(); err != nil {
		t.Fatal(err)
	}
	w.awaitMetric(`jobs_total{op="generate",status="cancelled"} 2`)
	w.awaitMetric("queue_running_jobs 0")
}

func TestHTTPJobsDrain(t *testing.T) {
	u := newUser(t).withModel()
	w := u.serveHTTP()
	stream := w.Chat.Completions.NewStreaming(t.Context(), ask("tiny", "hi"), option.WithJSONSet("ignore_eos", true))
	w.signal(syscall.SIGTERM)
	if c, err := accumulate(stream); err != nil || c.Choices[0].FinishReason != "length" {
		t.Errorf("%+v, %v", c, err)
	}
	w.exit(0)
}

func TestHTTPBodiesCountAgainstTheLimit(t *testing.T) {
	w := newUser(t).withModel().serveHTTP("--memory-limit", "100MiB")
	body := io.MultiReader(strings.NewReader(strings.Repeat(" ", 15<<20)), strings.NewReader("{}"))
	if err := w.Post(t.Context(), "chat/completions", body, nil); httpStatus(err) != http.StatusRequestEntityTooLarge {
		t.Error(err)
	}
	if _, err := w.Chat.Completions.New(t.Context(), ask("tiny", "hi"), option.WithJSONSet("max_tokens", 2)); err != nil {
		t.Error(err)
	}
}

func TestHTTPSettings(t *testing.T) {
	u, taken := newUser(t), listenAnywhere(t)
	defer func() { _ = taken.Close() }()
	fails := func(status int, mention string, args ...string) {
		u.fails(status, mention, append([]string{"serve", "--listen", "127.0.0.1:0", "--http"}, args...)...)
	}
	fails(1, "another port", taken.Addr().String())
	fails(2, "needs an API key", "0.0.0.0:0")
	fails(2, "needs an API key", ":0")
	fails(2, "a host and a port", "8080")
	fails(2, "one word", "127.0.0.1:0", "--api-key", "two words")
	fails(2, "one word", "127.0.0.1:0", "--api-key-file", os.DevNull)
	fails(1, "--api-key-file", "127.0.0.1:0", "--api-key-file", "absent")
	u.env = append(u.env, "PIPIT_API_KEY=é")
	fails(2, "ASCII", "127.0.0.1:0")
}
