package http

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/pipit/pipit/agent/job"
)

const (
	chatPath  = "/v1/chat/completions"
	hello     = `"messages":[{"role":"user","content":"hi"}]`
	helloBody = "{" + hello + "}"
	helloLive = "{" + hello + `,"stream":true}`
)

type runFunc func(context.Context, job.Request, func(job.Event)) (job.Result, error)

func (f runFunc) Run(ctx context.Context, r job.Request, emit func(job.Event)) (job.Result, error) {
	return f(ctx, r, emit)
}

// answering streams an answer's thinking, and its text word by word.
func answering(a job.Answer) runFunc {
	return func(_ context.Context, r job.Request, emit func(job.Event)) (job.Result, error) {
		emit(job.Event{Kind: job.Running})
		emit(job.Event{Kind: job.Loaded})
		emit(job.Event{Kind: job.Thought, Text: a.Thinking})
		for word := range strings.SplitAfterSeq(a.Text, " ") {
			emit(job.Event{Kind: job.Text, Text: word})
		}
		return job.Result{Answer: &a, Model: &job.Model{Name: "chat", Version: 2, Digest: "sha256:ab"}}.Ended(r.ID, nil), nil
	}
}

// A budget is a Memory of a fixed size.
type budget struct {
	size int64
	used atomic.Int64
}

func (b *budget) Reserve(bytes, held int64) error {
	switch {
	case bytes > b.size:
		return job.Errorf(job.InsufficientMemory, "never")
	case b.used.Add(bytes-held) > b.size:
		b.used.Add(held - bytes)
		return job.Errorf(job.QueueFull, "later")
	}
	return nil
}

func (b *budget) Count(bytes int64) { b.used.Add(bytes) }

// A site is a running server, with the official client.
type site struct {
	testing.TB
	openai.Client
	address  string
	memory   *budget
	runner   job.Runner // as other interfaces have it
	last     atomic.Pointer[job.Request]
	stopping func()
	stop     func()
}

// newSite checks at the end that all memory was given back.
func newSite(t testing.TB, run runFunc, changes ...func(*Options)) *site {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	s := &site{TB: t, address: l.Addr().String()}
	o := Options{Memory: &budget{size: 1 << 30}, Metrics: NewMetrics(), Log: slog.New(slog.DiscardHandler), Models: storedModels}
	o.Gauges = func() Gauges { return Gauges{Version: "v1", Kernel: "go", Waiting: 3, Resident: 5 << 30} }
	o.Runner = o.Metrics.Observe(runFunc(func(ctx context.Context, r job.Request, emit func(job.Event)) (job.Result, error) {
		s.last.Store(&r)
		return run(ctx, r, emit)
	}))
	for _, change := range changes {
		change(&o)
	}
	ctx, cancel := context.WithCancel(t.Context())
	s.memory, s.runner, s.stopping, s.stop = o.Memory.(*budget), o.Runner, cancel, Serve(ctx, l, o)
	s.Client = openai.NewClient(option.WithBaseURL("http://"+s.address+"/v1"), option.WithAPIKey("any"), option.WithMaxRetries(0))
	t.Cleanup(func() {
		s.stop()
		eventually(t, "all memory is given back", func() bool { return s.memory.used.Load() == 0 })
	})
	return s
}

func impatient(o *Options) { o.patience = 300 * time.Millisecond }

func storedModels(context.Context) ([]Model, error) {
	return []Model{
		{Model: job.Model{Name: "chat", Version: 1}, Added: 10},
		{Model: job.Model{Name: "chat", Version: 2}, Added: 20, Loaded: &job.Shape{MemoryBytes: 7}},
		{Model: job.Model{Name: "ears", Version: 1}, Added: 30},
	}, nil
}

type reply struct {
	status int
	header http.Header
	body   string
}

// call takes the names and values of headers in turn.
func (s *site) call(method, path, body string, headers ...string) reply {
	s.Helper()
	r, err := http.NewRequest(method, "http://"+s.address+path, strings.NewReader(body))
	check(s, err)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	r.Host = r.Header.Get("Host")
	return s.read(http.DefaultClient.Do(r)) //nolint:bodyclose // read does
}

func (s *site) post(path, body string, headers ...string) reply {
	s.Helper()
	return s.call(http.MethodPost, path, body, headers...)
}

func (s *site) read(response *http.Response, err error) reply {
	s.Helper()
	check(s, err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	check(s, err)
	return reply{response.StatusCode, response.Header, string(text)}
}

// refused checks an error's status and shape, and that it mentions something.
func (r reply) refused(t testing.TB, status int, mention string) {
	t.Helper()
	var body struct{ Error map[string]any }
	_ = json.Unmarshal([]byte(r.body), &body)
	_, hasParam := body.Error["param"]
	if r.status != status || !hasParam || body.Error["type"] == nil || !strings.Contains(fmt.Sprint(body.Error["code"], body.Error["message"]), mention) {
		t.Errorf("got %d %.300s, want %d mentioning %s", r.status, r.body, status, mention)
	}
}

// send writes on a connection of its own.
func (s *site) send(text string) net.Conn {
	c, err := net.Dial("tcp", s.address)
	check(s, err)
	s.Cleanup(func() { _ = c.Close() })
	check(s, c.SetDeadline(time.Now().Add(30*time.Second)))
	_, err = io.WriteString(c, text)
	check(s, err)
	return c
}

func head(length int) string {
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n", chatPath, length)
}

func (s *site) sendChat(body string) net.Conn { return s.send(head(len(body)) + body) }

func (s *site) receive(c net.Conn) reply {
	s.Helper()
	return s.read(http.ReadResponse(bufio.NewReader(c), nil)) //nolint:bodyclose // read does
}

func apiError(t testing.TB, err error) *openai.Error {
	t.Helper()
	e, ok := errors.AsType[*openai.Error](err)
	if !ok {
		t.Fatalf("got %v, want an error of the API", err)
	}
	return e
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never happened that %s", what)
		}
	}
}
