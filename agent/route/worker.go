package route

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/mqtt"
	"github.com/pipit/pipit/firmware/link"
	"github.com/pipit/pipit/store"
)

// Options are what all routes share.
type Options struct {
	Runner  job.Runner
	Memory  job.Memory
	Journal *store.Journal
	Broker  broker.Address
	Topics  mqtt.Topics
	Ports   map[string]*link.Port // by path
	Log     *slog.Logger
}

// An input is a message or a line.
type input struct {
	topic   string
	payload []byte
	sealed  bool      // the line had a CRC
	at      time.Time // its arrival, on the monotonic clock
	held    int64     // bytes counted in Memory
}

// An output is an answer on its way.
type output struct {
	topic  string
	text   []byte
	sealed bool
}

// Worker runs one route, a job at a time.
type Worker struct {
	*Route
	tally
	o        Options
	latest   latest
	arrived  mqtt.Signal
	started  time.Time // of the last job
	unserved time.Time // since when each job has been replaced before its start
	outlet   atomic.Pointer[broker.Conn]
	parked   sync.Map // a ticket to its parcel

	connected sync.WaitGroup // done after the first connection of each side
	running   sync.WaitGroup
}

// Start runs a route until ctx ends. Give the lines of its port to Hear.
func Start(ctx context.Context, r *Route, o Options) *Worker {
	o.Log = o.Log.With("route", r.Name)
	w := &Worker{Route: r, o: o, arrived: mqtt.NewSignal(), tally: tally{log: o.Log, state: mqtt.RouteState{Name: r.Name}}}
	if r.FromTopic != "" {
		w.connect(ctx, "in", w.subscribe)
	}
	if r.ToTopic != "" {
		w.connect(ctx, "out", w.publishOn)
	}
	if r.Durable {
		w.running.Go(func() { w.serveJournal(ctx) })
	} else {
		w.running.Go(func() { w.serveLatest(ctx) })
	}
	return w
}

// AwaitBroker returns once the route has been connected, or has stopped.
func (w *Worker) AwaitBroker() { w.connected.Wait() }

// Wait returns once the route has stopped, and logs its counts.
func (w *Worker) Wait() {
	w.running.Wait()
	w.o.Log.Info("route stopped", w.counts()...)
}

// hold counts an input of this size, with the copies that the journal or an ensemble's JSON will make.
func (w *Worker) hold(in *input, size int) error {
	const perInput, copies = 256, 4
	bytes := int64(size)
	if w.Durable || w.Inputs != nil {
		bytes *= copies
	}
	bytes += perInput + int64(len(in.topic))
	err := w.o.Memory.Reserve(bytes, 0)
	if err == nil {
		in.held = bytes
	}
	return err
}

func (w *Worker) release(in input) { w.o.Memory.Count(-in.held) }

// accept takes over an input that is held. Only a durable route can fail to.
func (w *Worker) accept(in input) error {
	defer w.arrived.Raise()
	if w.Durable {
		return w.record(in)
	}
	for _, older := range w.latest.put(in) {
		w.release(older)
		w.count(&w.state.Replaced)
	}
	return nil
}

// pace waits until the rate limit allows another job.
func (w *Worker) pace(ctx context.Context) { sleep(ctx, time.Until(w.started.Add(w.minInterval))) }

func (w *Worker) awaitInput(ctx context.Context) {
	select {
	case <-w.arrived:
	case <-ctx.Done():
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// run takes a held input to its answer, and releases it.
func (w *Worker) run(ctx context.Context, in input, emit func(job.Event)) (output, error) {
	out := output{sealed: in.sealed || w.CRC}
	var request job.Request
	v, err := w.values(in)
	if err == nil {
		out.topic, err = w.topic(v, w.o.Topics)
	}
	if err == nil {
		request, err = w.request(v, in.payload)
	}
	if w.release(in); err != nil { // the runner counts the job
		return out, err
	}
	w.started = time.Now()
	result, err := w.o.Runner.Run(ctx, request, emit)
	if err == nil {
		out.text, err = w.answer(result)
	}
	return out, err
}

// deliver makes one attempt.
func (w *Worker) deliver(ctx context.Context, out output) error {
	w.o.Memory.Count(int64(len(out.text)))
	defer w.o.Memory.Count(-int64(len(out.text)))
	switch c := w.outlet.Load(); {
	case w.ToPort != "":
		return w.o.Ports[w.To.Path].Send(ctx, link.Frame{Text: out.text, Sealed: out.sealed})
	case c == nil:
		return errNoBroker
	case w.Durable:
		return c.Publish(ctx, broker.Message{Topic: out.topic, Payload: out.text})
	default:
		return c.SendFresh(ctx, out.topic, out.text)
	}
}
