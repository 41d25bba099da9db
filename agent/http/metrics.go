package http

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/pipit/pipit/agent/health"
	"github.com/pipit/pipit/agent/job"
)

// Metrics counts jobs and requests. No sender chooses a label's value, so the
// series are bounded. It is safe for concurrent use.
type Metrics struct {
	mu                               sync.Mutex
	jobs, failures, tokens, requests family
	queued, firstOutput, duration    family
}

// The statuses of jobs that did not run.
const (
	refused  job.Status = "refused"
	repeated job.Status = "repeated"
)

// NewMetrics returns Metrics with the main series at zero, so that rates see their first rise.
func NewMetrics() *Metrics {
	m := &Metrics{
		jobs:        newFamily(counter, "jobs_total", "Jobs from every interface, by how they ended."),
		failures:    newFamily(counter, "job_errors_total", "Failed and refused jobs, by their code."),
		tokens:      newFamily(counter, "tokens_total", "Tokens of ended jobs."),
		requests:    newFamily(counter, "http_requests_total", "Answered HTTP requests."),
		queued:      newFamily(histogram, "job_queue_seconds", "Time from a job's arrival to its start."),
		firstOutput: newFamily(histogram, "job_first_output_seconds", "Time from a job's arrival to its first text."),
		duration:    newFamily(histogram, "job_duration_seconds", "Time from the arrival of a job that started to its end."),
	}
	for _, op := range []job.Op{job.Generate, job.Embed, job.Transcribe, job.Load, job.Unload, job.Cancel} {
		for _, status := range []job.Status{job.Done, job.Failed, job.Cancelled, refused, repeated} {
			m.jobs.add(0, "op", string(op), "status", string(status))
		}
	}
	m.addTokens(job.Usage{})
	return m
}

// Observe returns runner with its jobs counted.
func (m *Metrics) Observe(runner job.Runner) job.Runner { return observed{m, runner} }

type observed struct {
	metrics *Metrics
	runner  job.Runner
}

// A course is what a job's events told. Its times are 0 until they occur.
type course struct {
	arrived              time.Time
	accepted             bool
	started, firstOutput time.Duration
}

func (c *course) note(e job.Event) {
	c.accepted = c.accepted || e.Kind >= job.Accepted
	switch {
	case e.Kind == job.Running:
		c.started = max(time.Since(c.arrived), 1)
	case e.Text != "" && c.firstOutput == 0:
		c.firstOutput = max(time.Since(c.arrived), 1)
	}
}

func (o observed) Run(ctx context.Context, r job.Request, emit func(job.Event)) (job.Result, error) {
	c, op, transient := course{arrived: time.Now()}, r.Op, r.Transient
	result, err := o.runner.Run(ctx, r, func(e job.Event) {
		c.note(e)
		emit(e)
	})
	switch {
	case errors.Is(err, job.ErrStopped):
	case errors.Is(err, job.ErrUnderway), err == nil && !c.accepted && !transient:
		o.metrics.ended(op, job.Result{Status: repeated}, course{})
	case err != nil:
		o.metrics.ended(op, job.Result{Status: refused, Error: job.AsError(err)}, course{})
	default:
		o.metrics.ended(op, result, c)
	}
	return result, err
}

func (m *Metrics) ended(op job.Op, result job.Result, c course) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.jobs.add(1, "op", string(op), "status", string(result.Status))
	if result.Error != nil {
		m.failures.add(1, "code", string(result.Error.Code))
	}
	if result.Answer != nil {
		m.addTokens(result.Usage)
	}
	if c.started > 0 {
		m.queued.observe(c.started, "op", string(op))
		m.duration.observe(time.Since(c.arrived), "op", string(op))
	}
	if c.firstOutput > 0 {
		m.firstOutput.observe(c.firstOutput, "op", string(op))
	}
}

func (m *Metrics) addTokens(u job.Usage) {
	m.tokens.add(float64(u.PromptTokens), "kind", "prompt")
	m.tokens.add(float64(u.CachedTokens), "kind", "cached")
	m.tokens.add(float64(u.CompletionTokens), "kind", "completion")
	m.tokens.add(float64(u.DraftedTokens), "kind", "drafted")
	m.tokens.add(float64(u.AcceptedTokens), "kind", "accepted")
	m.tokens.add(float64(u.ForcedTokens), "kind", "forced")
}

func (m *Metrics) answered(route string, status int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.requests.add(1, "route", route, "code", fmt.Sprint(status))
}

func (m *Metrics) text() []byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	return expose(nil, m.jobs, m.failures, m.tokens, m.requests, m.queued, m.firstOutput, m.duration)
}

// Gauges are the agent's figures at one moment. Sizes are in bytes.
type Gauges struct {
	Version, Kernel            string
	Waiting, Running           int
	Resident, Reserved, Budget int64
	DiskFree                   int64
	Board                      string
	Health                     *health.Status // nil without sensors
}

func metrics(x *exchange) error {
	stored, err := x.Models(x.r.Context())
	if err != nil {
		return err
	}
	g := x.Gauges()
	text := expose(x.Metrics.text(),
		reading("build_info", "The version, and the kernel tier in use.", 1, "version", g.Version, "kernel", g.Kernel),
		reading("queue_waiting_jobs", "Jobs that wait for their turn.", g.Waiting),
		reading("queue_running_jobs", "Jobs that run.", g.Running),
		reading("memory_resident_bytes", "Memory that the process holds.", g.Resident),
		reading("memory_reserved_bytes", "Memory that is promised to models, jobs and the agent.", g.Reserved),
		reading("memory_budget_bytes", "Memory that is available to the whole process.", g.Budget),
		reading("disk_free_bytes", "Free space for the data folder.", g.DiskFree),
		reading("http_connections", "Open HTTP connections.", len(x.connections)))
	x.reply(http.StatusOK, "text/plain; version=0.0.4; charset=utf-8", expose(expose(text, g.device()...), modelGauges(stored)...))
	return nil
}

// device leaves out what the device does not tell.
func (g Gauges) device() (families []family) {
	if g.Board != "" {
		name := strings.Map(func(r rune) rune { return min(max(r, ' '), '~') }, g.Board)
		families = append(families, reading("board_info", "The board's name.", 1, "board", name))
	}
	h, flag := g.Health, map[bool]int{true: 1}
	if h == nil {
		return families
	}
	if h.Limit > 0 {
		families = append(families, reading("throttle_point_celsius", "The temperature that the agent stays below.", h.Limit))
	}
	return append(families,
		reading("temperature_celsius", "The processor's temperature.", h.Celsius),
		reading("throttled", "Whether the system slows the CPU.", flag[h.Throttled]),
		reading("under_voltage", "Whether the supply is too weak.", flag[h.UnderVoltage]),
		reading("easing", "Whether the agent uses fewer threads to stay cool.", flag[h.Easing]),
		reading("threads", "Threads that models may use now.", h.Threads))
}

func modelGauges(stored []Model) []family {
	loaded := newFamily(gauge, "model_loaded", "For each stored model, whether it is in memory.")
	memory := newFamily(gauge, "model_memory_bytes", "Memory that is promised to each loaded model.")
	for _, m := range stored {
		loaded.add(0, "model", m.ref())
		if m.Loaded != nil {
			loaded.add(1, "model", m.ref())
			memory.add(float64(m.Loaded.MemoryBytes), "model", m.ref())
		}
	}
	return []family{loaded, memory}
}
