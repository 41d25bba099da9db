package http

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pipit/pipit/agent/job"
)

func TestKey(t *testing.T) {
	s := newSite(t, answering(job.Answer{}), func(o *Options) { o.Key = "sesame" })
	for _, given := range []string{"", "Bearer", "Bearer sesam", "Bearer sesame2", "Basic sesame", "sesame"} {
		s.post(chatPath, helloBody, "Authorization", given).refused(t, 401, "invalid_api_key")
	}
	for _, path := range []string{"/v1/models", "/v1/models/chat", "/metrics", "/nothing"} {
		s.call("GET", path, "").refused(t, 401, "invalid_api_key")
	}
	equal(t, s.last.Load(), nil)
	equal(t, s.call("GET", "/healthz", "").status, 200)
	equal(t, s.post(chatPath, helloBody, "Authorization", "bearer  sesame", "Host", "door.example:8080").status, 200)
	s.post(chatPath, helloBody, "Authorization", "Bearer sesame", "Origin", "https://page.example").refused(t, 403, "cross_origin")
}

func TestPagesFromOtherOrigins(t *testing.T) {
	s := newSite(t, answering(job.Answer{}))
	for _, headers := range [][]string{
		{"Origin", "https://page.example", "Content-Type", "text/plain"}, {"Origin", "null"}, {"Origin", "http://127.0.0.1:3"},
		{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "https://page.example", "Access-Control-Request-Method", "POST"},
		{"Host", "page.example", "Origin", "http://page.example", "Sec-Fetch-Site", "same-origin"}, // DNS rebinding
		{"Host", "localhost.page.example"}, {"Host", "127.0.0.1.page.example:80"},
	} {
		for method, path := range map[string]string{"POST": chatPath, "OPTIONS": chatPath, "GET": "/v1/models"} {
			r := s.call(method, path, helloBody, headers...)
			r.refused(t, 403, "")
			equal(t, r.header.Get("Access-Control-Allow-Origin"), "")
		}
	}
	equal(t, s.last.Load(), nil)
	for _, host := range []string{"localhost", "LOCALHOST.:80", "[::1]:80", "app.localhost"} {
		equal(t, s.post(chatPath, helloBody, "Host", host, "Sec-Fetch-Site", "none").status, 200)
	}
}

func TestWrongPathsAndMethods(t *testing.T) {
	s := newSite(t, nil)
	s.post("/chat/completions", helloBody).refused(t, 404, "/v1")
	s.call("GET", chatPath, "").refused(t, 405, "POST")
	equal(t, s.call("HEAD", "/healthz", "").status, 200)
}

// A gate's jobs wait until it opens or they are cancelled. Those named "talk" say something first.
type gate struct {
	open             chan struct{}
	inside, canceled atomic.Int32
}

func (g *gate) run(ctx context.Context, r job.Request, emit func(job.Event)) (job.Result, error) {
	if r.Model == "talk" {
		emit(job.Event{Kind: job.Text, Text: "a"})
	}
	g.inside.Add(1)
	select {
	case <-g.open:
		return answering(job.Answer{Text: "through"})(ctx, r, emit)
	case <-ctx.Done():
		g.canceled.Add(1)
		return job.Result{}.Ended(r.ID, ctx.Err()), nil
	}
}

func (g *gate) await(t *testing.T, jobs int) {
	eventually(t, "the jobs arrive", func() bool { return int(g.inside.Load()) == jobs })
}

func TestDisconnectCancels(t *testing.T) {
	g := &gate{}
	s := newSite(t, g.run)
	for i, body := range []string{helloBody, helloLive, "{" + hello + `,"stream":true,"model":"talk"}`} {
		c := s.sendChat(body)
		g.await(t, i+1)
		check(t, c.Close())
		eventually(t, "it is cancelled", func() bool { return int(g.canceled.Load()) == i+1 })
	}
}

func TestAReaderThatStallsIsDropped(t *testing.T) {
	t.Parallel()
	emitted, dropped, word := make(chan struct{}), make(chan struct{}), strings.Repeat("a", 4096)
	s := newSite(t, func(ctx context.Context, _ job.Request, emit func(job.Event)) (job.Result, error) {
		for range 10_000 { // far more than a socket holds
			emit(job.Event{Kind: job.Text, Text: word})
		}
		if ctx.Err() == nil {
			close(emitted)
		}
		<-ctx.Done()
		close(dropped)
		return job.Result{}, ctx.Err()
	}, func(o *Options) { o.patience = time.Second })
	s.sendChat(helloLive)
	for what, c := range map[string]chan struct{}{"the model did not wait": emitted, "the job is cancelled": dropped} {
		select {
		case <-c:
		case <-time.After(30 * time.Second):
			t.Fatalf("it never happened that %s", what)
		}
	}
}

func TestSilentClientsAreDropped(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil, impatient)
	idle, silent, partial := s.send("GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"), s.send(""), s.send("POST / HTTP/1.1\r\nHo")
	s.receive(s.send(head(100)+"{")).refused(t, 408, "too slowly")
	for _, c := range []net.Conn{idle, silent, partial} {
		_, err := io.ReadAll(c)
		check(t, err)
	}
}

func TestALongJobOutlastsTheTimeouts(t *testing.T) {
	t.Parallel()
	s := newSite(t, func(ctx context.Context, r job.Request, emit func(job.Event)) (job.Result, error) {
		emit(job.Event{Kind: job.Loaded})
		time.Sleep(time.Second)
		if ctx.Err() != nil {
			return job.Result{}, ctx.Err()
		}
		return answering(job.Answer{Text: "late"})(ctx, r, emit)
	}, impatient)
	whole, raw := s.sendChat(helloBody), s.sendChat(helloLive)
	stream, text := s.Chat.Completions.NewStreaming(t.Context(), greeting), ""
	for stream.Next() {
		text += stream.Current().Choices[0].Delta.Content
	}
	check(t, stream.Err())
	equal(t, []any{text, s.receive(whole).status, strings.HasPrefix(s.receive(raw).body, ": working\n\n")}, []any{"late", 200, true})
}

func TestBodyLimits(t *testing.T) {
	s := newSite(t, answering(job.Answer{}))
	s.receive(s.send(head(job.MaxBytes+1))).refused(t, 413, "16777216") // before any of it is sent
	chunked := func(body string) reply {
		return s.receive(s.send(fmt.Sprintf("POST %s HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", chatPath, len(body), body)))
	}
	equal(t, chunked(strings.Repeat(" ", 100_000)+helloBody).status, 200)
	chunked(strings.Repeat(" ", job.MaxBytes+1)).refused(t, 413, "16777216")
	equal(t, s.call("GET", "/healthz", "", "Cookie", strings.Repeat("a", 2*maxHeaderBytes)).status, http.StatusRequestHeaderFieldsTooLarge)
}

func TestBodiesCountAgainstMemory(t *testing.T) {
	s := newSite(t, answering(job.Answer{}), func(o *Options) { o.Memory = &budget{size: 1 << 20} })
	s.receive(s.sendChat(strings.Repeat(" ", 8<<20))).refused(t, 413, "memory") // sent whole before the answer is read
	s.post(chatPath, `{"messages":[`+strings.Repeat("{},", 5000)+"{}]}").refused(t, 413, "memory")
	uploading := s.send(head(200_000))
	eventually(t, "the body is counted", func() bool { return s.memory.used.Load() > 800_000 })
	padded := strings.Repeat(" ", 100_000) + helloBody
	s.post(chatPath, padded).refused(t, 429, "later")
	check(t, uploading.Close())
	eventually(t, "there is room again", func() bool { return s.post(chatPath, padded).status == http.StatusOK })
}

func TestAFullServerStaysHealthy(t *testing.T) {
	g := &gate{open: make(chan struct{})}
	s := newSite(t, g.run)
	for range maxJobs {
		s.sendChat(helloBody)
	}
	g.await(t, maxJobs)
	s.post(chatPath, helloBody).refused(t, 429, "128")
	probe := s.send("GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
	text, err := io.ReadAll(probe) // it is not kept alive
	check(t, err)
	equal(t, strings.HasPrefix(string(text), "HTTP/1.1 200"), true)

	var silent []net.Conn
	for range maxConnections - maxJobs + 10 {
		silent = append(silent, s.send(""))
	}
	eventually(t, "connections reach the limit", func() bool { return s.memory.used.Load() >= maxConnections*connectionBytes })
	time.Sleep(50 * time.Millisecond)
	equal(t, s.memory.used.Load(), maxConnections*connectionBytes)
	for _, c := range silent {
		check(t, c.Close())
	}
	close(g.open)
	eventually(t, "requests are served again", func() bool { return s.post(chatPath, helloBody).status == http.StatusOK })
}

func TestShutdownLetsResponsesFinish(t *testing.T) {
	g := &gate{open: make(chan struct{})}
	s := newSite(t, g.run)
	c := s.sendChat(helloLive)
	g.await(t, 1)
	s.stopping()
	s.call("GET", "/healthz", "").refused(t, 503, "stopping")
	time.AfterFunc(50*time.Millisecond, func() { close(g.open) })
	s.stop()
	equal(t, strings.HasSuffix(s.receive(c).body, "[DONE]\n\n"), true)
}

// The benchmarks include a plain client on loopback, so they overstate what the adapter adds.
func BenchmarkRequest(b *testing.B) {
	s := newSite(b, answering(job.Answer{Text: "Yes, that is too hot."}))
	b.Run("health", func(b *testing.B) {
		for b.Loop() {
			s.call("GET", "/healthz", "")
		}
	})
	photo := `{"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:;base64,` + strings.Repeat("AAAA", 5_000_000/3) + `"}}]}]}`
	for name, body := range map[string]string{"chat": helloBody, "stream": helloLive, "photo": photo} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				equal(b, s.post(chatPath, body).status, 200)
			}
		})
	}
}

// BenchmarkToken times a token from the Runner to the client, each in a packet of its own.
func BenchmarkToken(b *testing.B) {
	arrived := make(chan struct{})
	c := newSite(b, func(_ context.Context, _ job.Request, emit func(job.Event)) (job.Result, error) {
		for range arrived {
			emit(job.Event{Kind: job.Text, Text: " word"})
		}
		return job.Result{}, nil
	}).sendChat(helloLive)
	defer close(arrived)
	for packet := make([]byte, 4096); b.Loop(); {
		arrived <- struct{}{}
		_, err := c.Read(packet)
		check(b, err)
	}
}
