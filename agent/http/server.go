// Package http serves OpenAI's API, a health check and metrics. It translates
// to and from jobs, and runs them only through a job.Runner.
package http

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/pipit/pipit/agent/job"
)

const (
	maxConnections  = 256 // further ones wait in the kernel
	maxJobs         = 128 // so that connections are left for health checks and refusals
	maxKeptAlive    = 64  // with more connections than this, each closes after its response
	maxHeaderBytes  = 12 << 10
	connectionBytes = 32 << 10 // its buffers and two goroutines
	defaultPatience = 20 * time.Second
	shutdownGrace   = 5 * time.Second
)

// Options are a server's parts.
type Options struct {
	Runner  job.Runner
	Key     string // if empty, anyone who reaches the listener may call
	Models  func(context.Context) ([]Model, error)
	Memory  job.Memory
	Metrics *Metrics
	Gauges  func() Gauges
	Log     *slog.Logger

	patience time.Duration // with a silent client; only tests set it
}

type server struct {
	Options
	stopping    <-chan struct{}
	closing     <-chan struct{}
	connections chan struct{} // holds a token for each
	jobs        chan struct{} // holds a token for each request that may become a job
}

// Serve answers on l in the background. Once ctx ends, the health check fails.
// Call stop when the Runner has drained; it lets the last responses go out.
func Serve(ctx context.Context, l net.Listener, o Options) (stop func()) {
	o.patience = cmp.Or(o.patience, defaultPatience)
	open, shut := context.WithCancel(context.Background())
	s := &server{
		Options: o, stopping: ctx.Done(), closing: open.Done(),
		connections: make(chan struct{}, maxConnections), jobs: make(chan struct{}, maxJobs),
	}
	web := &http.Server{
		Handler: s.routes(), ConnState: s.track, ErrorLog: slog.NewLogLogger(o.Log.Handler(), slog.LevelWarn),
		ReadTimeout: o.patience, WriteTimeout: o.patience, IdleTimeout: 6 * o.patience, MaxHeaderBytes: maxHeaderBytes,
	}
	go func() {
		if err := web.Serve(l); !errors.Is(err, http.ErrServerClosed) {
			o.Log.Error("cannot serve HTTP", "error", err)
		}
	}()
	return func() {
		shut()
		grace, cancel := context.WithTimeout(context.Background(), shutdownGrace)
		defer cancel()
		if web.Shutdown(grace) != nil {
			_ = web.Close() // the listener is closed already
		}
	}
}

// track holds up the loop that accepts connections while they are at their limit. A wrapped
// listener would hide their CloseWrite, without which net/http's refusals end in a reset.
func (s *server) track(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		select {
		case s.connections <- struct{}{}:
		case <-s.closing:
		}
		s.Memory.Count(connectionBytes)
	case http.StateClosed:
		s.Memory.Count(-connectionBytes)
		select {
		case <-s.connections:
		case <-s.closing:
		}
	default:
	}
}

// A route with no method takes any.
type route struct {
	method, path string
	handle       func(*exchange) error
}

const healthPath = "/healthz"

func (s *server) routes() http.Handler {
	mux := http.NewServeMux()
	for _, r := range []route{
		{http.MethodPost, "/v1/chat/completions", asJob(chat)},
		{http.MethodPost, "/v1/completions", asJob(complete)},
		{http.MethodPost, "/v1/embeddings", asJob(embed)},
		{http.MethodPost, "/v1/audio/transcriptions", asJob(transcribe)},
		{http.MethodGet, "/v1/models", listModels},
		{http.MethodGet, "/v1/models/{id...}", showModel},
		{http.MethodGet, healthPath, healthz},
		{http.MethodGet, "/metrics", metrics},
		{"", "/", notFound},
	} {
		mux.HandleFunc(r.path, func(w http.ResponseWriter, request *http.Request) { s.serve(r, w, request) })
	}
	return mux
}

func (s *server) serve(r route, w http.ResponseWriter, request *http.Request) {
	x := &exchange{server: s, w: w, r: request, control: http.NewResponseController(w)}
	defer x.release()
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if len(s.connections) > maxKeptAlive {
		w.Header().Set("Connection", "close")
	}
	err := x.admit(r)
	if err == nil {
		err = r.handle(x)
	}
	if err != nil {
		x.fail(err)
	}
	s.Metrics.answered(r.path, x.status)
}

// asJob bounds the number of requests that are being read, run or answered as jobs.
func asJob(handle func(*exchange) error) func(*exchange) error {
	return func(x *exchange) error {
		select {
		case x.jobs <- struct{}{}:
			defer func() { <-x.jobs }()
			return handle(x)
		default:
			return job.Errorf(job.QueueFull, "%d HTTP requests are under way, which is the limit; send this one again later", maxJobs)
		}
	}
}

func healthz(x *exchange) error {
	select {
	case <-x.stopping:
		return job.ErrStopped
	default:
		return x.replyJSON(map[string]string{"status": "ok"})
	}
}

func notFound(x *exchange) error {
	return refuse(http.StatusNotFound, "unknown_url", "there is nothing at %.100q; the base URL ends in /v1, "+
		"under which are chat/completions, completions, embeddings, audio/transcriptions and models", x.r.URL.Path)
}
