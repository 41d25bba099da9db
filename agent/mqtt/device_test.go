package mqtt

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/queue"
	"github.com/pipit/pipit/hal"
	"github.com/pipit/pipit/store"
)

var (
	quiet = slog.New(slog.DiscardHandler)
	door  = Topics{Prefix: "pipit", Device: "door"}
)

// A device is an Adapter and a real queue, with a worker that echoes each
// prompt word by word, and answers with it max_tokens times.
// It holds the prompt "wait" until the gate closes.
type device struct {
	Topics
	t         testing.TB
	url, dir  string
	journal   *store.Journal
	gate      chan struct{}
	runs      atomic.Int32
	waiting   atomic.Int32 // for its state
	maxResult int
	stop      func()
	log       *slog.Logger
}

func (*device) Width(string) int { return 4 }

func (*device) Pin(_ context.Context, r job.Request) (job.Request, error) { return r, nil }

func (d *device) Run(ctx context.Context, r job.Request, emit func(job.Event)) (job.Result, error) {
	d.runs.Add(1)
	if r.Prompt == "wait" {
		select {
		case <-d.gate:
		case <-ctx.Done():
			return job.Result{}, ctx.Err()
		}
	}
	if r.Prompt == "events" {
		emit(job.Event{Kind: job.Thought, Text: "hm"})
		emit(job.Event{Kind: job.Text, Text: "said", Segment: &job.Segment{End: 1.5}})
	}
	for word := range strings.SplitAfterSeq(r.Prompt, " ") {
		emit(job.Event{Kind: job.Text, Text: word})
	}
	return job.Result{Answer: &job.Answer{Text: strings.Repeat(r.Prompt, int(job.Or(r.MaxTokens, 1)))}}, nil
}

func startDevice(t testing.TB, url string, topics Topics) *device {
	return startLogging(t, url, topics, quiet)
}

func startLogging(t testing.TB, url string, topics Topics, log *slog.Logger) *device {
	journal, err := store.MemoryJournal()
	if err != nil {
		t.Fatal(err)
	}
	d := &device{Topics: topics, t: t, url: url, dir: t.TempDir(), journal: journal, gate: make(chan struct{}), log: log, maxResult: 1e6}
	d.start()
	return d
}

func (d *device) start() {
	online, ended := NewSignal(), make(chan error, 1)
	q := queue.New(queue.Options{Journal: d.journal, Worker: d, MaxResult: d.maxResult, Changed: func() {}, Log: quiet})
	a := New(Options{
		Topics: d.Topics, Broker: brokertest.Address(d.t, d.url), Runner: q, Journal: d.journal, Online: online.Raise, Log: d.log,
		Spool:  NewSpool(d.dir, unlimited),
		State:  func() State { return State{Queue: QueueState{Waiting: int(d.waiting.Load())}} },
		Gauges: func() (m MemoryState, disk hal.Disk) { return m, disk },
	})
	unfinished, _ := q.Unfinished()
	a.Resume(unfinished)
	ctx, cancel := context.WithCancel(context.Background())
	go func() { ended <- a.Serve(ctx) }()
	select {
	case <-online:
	case err := <-ended:
		d.t.Fatal(err)
	}
	d.stop = sync.OnceFunc(func() {
		q.Close()
		cancel()
		if err := errors.Join(<-ended, d.journal.Flush()); err != nil {
			d.t.Error(err)
		}
	})
	d.t.Cleanup(d.stop)
}

func (d *device) result(w *brokertest.Watcher, id string) (r job.Result) {
	d.t.Helper()
	w.Next(d.job(id, "result"), &r)
	return r
}
