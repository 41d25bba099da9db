package http

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"

	"github.com/pipit/pipit/agent/job"
)

const lamp = `"tools":[{"type":"function","function":{"name":"lamp","parameters":{"properties":{"z":{},"a":{}}}}}]`

var greeting = openai.ChatCompletionNewParams{Model: "chat", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("hi")}}

// Each request must become the job beside it.
func TestTranslations(t *testing.T) {
	s := newSite(t, answering(job.Answer{}))
	const endless = `,"max_tokens":2147483647`
	for _, c := range []struct{ path, request, job string }{
		{chatPath, hello + `,"n":1.0,"user":"u","metadata":{"a":"b"},"store":true,"stop":null,"unheard_of":null,"tools":[],"tool_choice":"auto",
			"logit_bias":{ },"modalities":[ "text" ],"logprobs":false,"top_logprobs":0,"top_k":-1,"max_tokens":-1,"response_format":{"type":"text"}`, hello + endless},
		{chatPath, hello + `,"model":"a@1","max_tokens":9,"max_completion_tokens":7.0,"stop":"x","temperature":0.5,"top_k":3,"min_p":0.1,"top_p":0.9,
			"repetition_penalty":1.1,"logprobs":true,"top_logprobs":2,"priority":4,"timeout_s":2`, hello + `,"model":"a@1","max_tokens":7,"stop":["x"],
			"temperature":0.5,"top_k":3,"min_p":0.1,"top_p":0.9,"repeat_penalty":1.1,"logprobs":2,"priority":4,"timeout_s":2`},
		{chatPath, hello + `,"reasoning_effort":"low","stop":[],"logprobs":true`, hello + endless + `,"think":true,"logprobs":0`},
		{chatPath, hello + `,"reasoning_effort":"none","stop":""`, hello + endless},
		{chatPath, hello + `,"reasoning_effort":"high","chat_template_kwargs":{"enable_thinking":false}`, hello + endless},
		{chatPath, hello + `,"chat_template_kwargs":{"enable_thinking":true}`, hello + endless + `,"think":true`},
		{chatPath, hello + `,"response_format":{"type":"json_object"}`, hello + endless + `,"constraint":{"json_schema":{"type":"object"}}`},
		{chatPath, hello + `,"response_format":{"type":"json_schema","json_schema":{"name":"n","strict":true,"schema":{"enum":[1]}}}`,
			hello + endless + `,"constraint":{"json_schema":{"enum":[1]}}`},
		{chatPath, hello + "," + lamp + `,"tool_choice":"required","parallel_tool_calls":false`,
			hello + endless + "," + lamp + `,"tool_choice":"required","parallel_tool_calls":false`},
		{chatPath, `"messages":[{"role":"developer","content":"be brief"},{"role":"user","content":[{"type":"text","text":"a"},
			{"type":"image_url","image_url":{"url":"data:image/png;base64,AQI="}},{"type":"input_audio","input_audio":{"data":"Aw==","format":"wav"}}]}]`,
			`"messages":[{"role":"system","content":"be brief"},{"role":"user","parts":[{"modality":"text","text":"a"},
			{"modality":"image","data":"AQI="},{"modality":"audio","data":"Aw=="}]}]` + endless},
		{"/v1/completions", `"prompt":["1, 2"],"best_of":1,"echo":false,"logprobs":3,"stop":["a","b"]`, `"prompt":"1, 2","raw":true,"logprobs":3,"stop":["a","b"]`},
	} {
		if r := s.post(c.path, "\uFEFF{"+c.request+"}\r\n"); r.status != http.StatusOK {
			t.Fatalf("%s: %s", c.request, r.body)
		}
		want, err := job.Parse([]byte("{" + c.job + "}"))
		check(t, err)
		got := *s.last.Load()
		want.ID, want.Seed, want.Transient = got.ID, got.Seed, true
		equal(t, got, want)
	}
}

func TestSeedsAndIDs(t *testing.T) {
	s, seeds, ids := newSite(t, answering(job.Answer{})), map[uint64]bool{}, map[string]bool{}
	for _, seed := range []string{"null", "null", "-1", "-1"} {
		id := s.post(chatPath, "{"+hello+`,"seed":`+seed+"}").header.Get("X-Request-Id")
		r := s.last.Load()
		if *r.Seed >= 1<<53 || seeds[*r.Seed] || ids[id] || id != r.ID {
			t.Errorf("seed %d and id %q after %v and %v", *r.Seed, id, seeds, ids)
		}
		seeds[*r.Seed], ids[id] = true, true
	}
	for seed, want := range map[string]uint64{"0": 0, "7.0": 7, "-2": 1<<64 - 2, "18446744073709551615": 1<<64 - 1} {
		s.post(chatPath, "{"+hello+`,"seed":`+seed+"}")
		equal(t, *s.last.Load().Seed, want)
	}
}

func TestRefusalsNameTheField(t *testing.T) {
	s := newSite(t, nil)
	for fields, mention := range map[string]string{
		`"n":2`: `"n"`, `"logit_bias":{"5":1}`: `"logit_bias"`, `"functions":[{}]`: `"functions"`, `"audio":{}`: `"audio"`,
		`"modalities":["audio"]`: `"modalities"`, `"temprature":1`: `"temperature"`, `"temperature":"hot"`: `"temperature"`,
		`"top_p":2`: `"top_p"`, `"top_logprobs":2`: `"logprobs"`, `"logprobs":true,"top_logprobs":21`: "20", `"seed":"a"`: `"seed"`,
		`"chat_template_kwargs":{"a":1}`: "enable_thinking", `"reasoning_effort":"lots"`: "medium", `"op":"unload"`: `"op"`, `"id":"a"`: `"id"`,
		`"stream_options":{"include_usage":1}`: "include_usage", `"tool_choice":"required"`: `"tools"`, `"response_format":{"type":"xml"}`: "json_object",
	} {
		s.post(chatPath, "{"+hello+","+fields+"}").refused(t, 400, mention)
	}
	for body, mention := range map[string]string{
		"": "JSON", "{": "byte 1", "[]": "object", "null": "object", "{}": `"messages"`, "{\"a\":\"\xff\"}": "UTF-8",
		`{"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"http://` + s.address + `/a.png"}}]}]}`: "fetches no",
	} {
		s.post(chatPath, body).refused(t, 400, mention)
	}
	for body, mention := range map[string]string{
		`{"prompt":["a","b"]}`: "one prompt", `{"prompt":[[1,2]]}`: "token ids", `{"prompt":7}`: "a text", `{"prompt":""}`: "empty",
		`{"prompt":"a","echo":true}`: `"echo"`, `{"prompt":"a","suffix":"b"}`: `"suffix"`,
	} {
		s.post("/v1/completions", body).refused(t, 400, mention)
	}
}

var richAnswer = job.Answer{
	Text: "Both \"on\",\n\ndata: é <now>", Thinking: "hm", FinishReason: "tool_calls",
	Usage: job.Usage{PromptTokens: 9, CachedTokens: 4, CompletionTokens: 3},
	ToolCalls: []job.ToolCall{
		{ID: "c1", Type: "function", Function: job.Call{Name: "lamp", Arguments: `{"z":1}`}},
		{ID: "c2", Type: "function", Function: job.Call{Name: "fan", Arguments: `{}`}},
	},
	Logprobs: []job.TokenLogprob{{Token: "é", Logprob: -1, Top: []job.TokenLogprob{{Token: "\uFFFD", Logprob: -2}}}, {Token: "b", Logprob: -3}},
}

func checkRich(t *testing.T, c openai.ChatCompletion) {
	choice := c.Choices[0]
	equal(t, []string{c.Model, string(choice.Message.Role), choice.Message.Content, choice.FinishReason},
		[]string{"chat", "assistant", richAnswer.Text, "tool_calls"})
	equal(t, []int64{c.Usage.PromptTokens, c.Usage.PromptTokensDetails.CachedTokens, c.Usage.CompletionTokens, c.Usage.TotalTokens}, []int64{9, 4, 3, 12})
	var calls []job.ToolCall
	for _, c := range choice.Message.ToolCalls {
		calls = append(calls, job.ToolCall{ID: c.ID, Type: c.Type, Function: job.Call{Name: c.Function.Name, Arguments: c.Function.Arguments}})
	}
	equal(t, calls, richAnswer.ToolCalls)
	first := choice.Logprobs.Content[0]
	equal(t, []any{first.Bytes, first.Logprob, first.TopLogprobs[0].Logprob, len(first.TopLogprobs[0].Bytes)}, []any{[]int64{0xc3, 0xa9}, -1.0, -2.0, 0})
}

func TestChatAndItsReplySentBack(t *testing.T) {
	s := newSite(t, answering(richAnswer))
	c, err := s.Chat.Completions.New(t.Context(), greeting)
	check(t, err)
	checkRich(t, *c)
	equal(t, strings.Contains(c.RawJSON(), `"system_fingerprint":"sha256:ab"`), true)
	equal(t, c.Choices[0].Message.JSON.ExtraFields["reasoning_content"].Raw(), `"hm"`)

	next := greeting
	next.Messages = append(next.Messages, c.Choices[0].Message.ToParam(), openai.ToolMessage("ok", "c1"))
	_, err = s.Chat.Completions.New(t.Context(), next)
	check(t, err)
	equal(t, s.last.Load().Messages[1:], []job.Message{
		{Role: "assistant", Content: richAnswer.Text, ToolCalls: richAnswer.ToolCalls}, {Role: "tool", Content: "ok", ToolCallID: "c1"},
	})
}

func TestChatStream(t *testing.T) {
	s, params := newSite(t, answering(richAnswer)), greeting
	params.StreamOptions.IncludeUsage = openai.Bool(true)
	stream := s.Chat.Completions.NewStreaming(t.Context(), params)
	var all openai.ChatCompletionAccumulator
	var thinking string
	for stream.Next() {
		equal(t, all.AddChunk(stream.Current()), true)
		for _, choice := range stream.Current().Choices {
			thinking += choice.Delta.JSON.ExtraFields["reasoning_content"].Raw()
		}
	}
	check(t, stream.Err())
	checkRich(t, all.ChatCompletion)
	equal(t, thinking, `"hm"`)

	r := s.post(chatPath, helloLive)
	if strings.Contains(r.body, "usage") || !strings.HasSuffix(r.body, "\n\ndata: [DONE]\n\n") || r.header.Get("Content-Type") != "text/event-stream" {
		t.Errorf("without include_usage: %v", r)
	}
}

func TestCallsAloneHaveNullContent(t *testing.T) {
	if r := newSite(t, answering(job.Answer{ToolCalls: richAnswer.ToolCalls})).post(chatPath, helloBody); !strings.Contains(r.body, `"content":null`) {
		t.Error(r.body)
	}
}

func TestCompletionLogprobs(t *testing.T) {
	c, err := newSite(t, answering(richAnswer)).Completions.New(t.Context(), openai.CompletionNewParams{
		Prompt: openai.CompletionNewParamsPromptUnion{OfString: openai.String("a")}, Model: "chat",
	})
	check(t, err)
	l := c.Choices[0].Logprobs
	equal(t, []any{l.Tokens, l.TokenLogprobs, l.TextOffset, l.TopLogprobs},
		[]any{[]string{"é", "b"}, []float64{-1, -3}, []int64{0, 1}, []map[string]float64{{"é": -1, "\uFFFD": -2}, {"b": -3}}})
}

func TestFailuresHaveTheirStatusBeforeAStream(t *testing.T) {
	for _, c := range []struct {
		err         error
		status      int
		code, retry string
	}{
		{job.Errorf(job.UnknownModel, "m"), 404, "model_not_found", ""},
		{job.Errorf(job.ContextExceeded, "m"), 400, "context_length_exceeded", ""},
		{job.Errorf(job.UnsupportedConstraint, "m"), 400, "unsupported_constraint", ""},
		{job.Errorf(job.TooLarge, "m"), 413, "too_large", ""},
		{job.Errorf(job.QueueFull, "m"), 429, "queue_full", "1"},
		{job.Errorf(job.InsufficientMemory, "m"), 503, "insufficient_memory", "1"},
		{job.Errorf(job.Timeout, "m"), 504, "timeout", ""},
		{job.ErrStopped, 503, "stopping", "1"},
		{job.ErrCancelled, 409, "cancelled", ""},
		{http.ErrNoCookie, 500, "internal", ""},
	} {
		s := newSite(t, func(_ context.Context, r job.Request, emit func(job.Event)) (job.Result, error) {
			if emit(job.Event{Kind: job.Loaded}); r.Stream && c.code != "stopping" {
				return job.Result{}.Ended(r.ID, c.err), nil
			}
			return job.Result{}, c.err
		})
		_, err := s.Chat.Completions.New(t.Context(), greeting)
		for _, err := range []error{err, s.Chat.Completions.NewStreaming(t.Context(), greeting).Err()} {
			e := apiError(t, err)
			equal(t, []any{e.StatusCode, e.Code, e.Response.Header.Get("Retry-After")}, []any{c.status, c.code, c.retry})
		}
	}
}

func TestFailureAfterText(t *testing.T) {
	s := newSite(t, func(ctx context.Context, r job.Request, emit func(job.Event)) (job.Result, error) {
		result, _ := answering(job.Answer{Text: "[1, 2"})(ctx, r, emit)
		return result.Ended(r.ID, job.Errorf(job.ConstraintUnmet, "ran out")), nil
	})
	stream, text := s.Chat.Completions.NewStreaming(t.Context(), greeting), ""
	for stream.Next() {
		text += stream.Current().Choices[0].Delta.Content
	}
	if err := stream.Err(); text != "[1, 2" || err == nil || !strings.Contains(err.Error(), "ran out") {
		t.Errorf("%q, %v", text, err)
	}
	if r := s.post(chatPath, helloBody); r.status != 400 || !strings.Contains(r.body, `"partial_text":"[1, 2"`) {
		t.Error(r)
	}
}

func FuzzRequests(f *testing.F) {
	f.Add([]byte("{" + hello + "," + lamp + `,"seed":-3,"n":1,"logprobs":true,"chat_template_kwargs":{"enable_thinking":true}}`))
	f.Add([]byte(`{"prompt":[ "a" ],"stop":[]}`))
	f.Add([]byte(`{"input":[[ ]],"dimensions":3}`))
	f.Add([]byte("--b\r\nContent-Disposition: form-data; name=file\r\n\r\nRIFF\r\n--b--\r\n"))
	f.Fuzz(func(t *testing.T, body []byte) {
		accepted := func(r job.Request, err error) {
			if err == nil && (r.ID == "" || r.Validate() != nil || r.Op == job.Load || r.Op == job.Unload || r.Op == job.Cancel) {
				t.Errorf("accepted %s", job.Encode(r))
			}
		}
		r, _, err := readTranscription(body, "b")
		accepted(r, err)
		if _, err := readForm(body); err != nil {
			return
		}
		fresh := func() *form { f, _ := readForm(body); return f }
		for _, read := range []func(*form) (generation, error){readChat, readCompletion} {
			g, err := read(fresh())
			accepted(g.Request, err)
		}
		e, err := readEmbedding(fresh())
		accepted(e.Request, err)
	})
}
