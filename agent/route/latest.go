package route

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pipit/pipit/agent/job"
)

// Limits on one route's waiting inputs. Past them, the topic that has waited longest loses its input.
const (
	maxTopics      = 1024
	maxLatestBytes = 2 * job.MaxBytes
)

var errReplaced = errors.New("newer input has come")

// latest holds the newest input of each topic. A topic keeps its place in line, so a busy one starves no other.
type latest struct {
	mu      sync.Mutex
	waiting []input
	bytes   int

	watched  string // a topic
	outdated func() // called when it gets an input; may be nil
}

// put returns the inputs that this one displaces.
func (l *latest) put(in input) (older []input) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.bytes += len(in.payload); l.outdated != nil && in.topic == l.watched {
		l.outdated()
	}
	if at := l.find(in.topic); at >= 0 {
		older, l.waiting[at] = []input{l.waiting[at]}, in
		l.bytes -= len(older[0].payload)
	} else {
		l.waiting = append(l.waiting, in)
	}
	for len(l.waiting) > maxTopics || l.bytes > maxLatestBytes {
		older = append(older, l.shift())
	}
	return older
}

func (l *latest) find(topic string) int {
	return slices.IndexFunc(l.waiting, func(in input) bool { return in.topic == topic })
}

// watch calls outdated whenever the topic has an input, until stop is called.
func (l *latest) watch(topic string, outdated func()) (stop func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.watched, l.outdated = topic, outdated; l.find(topic) >= 0 {
		outdated()
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.outdated = nil
	}
}

func (l *latest) take() (in input, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) == 0 {
		return in, false
	}
	return l.shift(), true
}

func (l *latest) shift() input {
	first := l.waiting[0]
	l.waiting, l.bytes = slices.Delete(l.waiting, 0, 1), l.bytes-len(first.payload)
	return first
}

func (w *Worker) serveLatest(ctx context.Context) {
	for ; ctx.Err() == nil; w.pace(ctx) {
		in, ok := w.latest.take()
		if !ok {
			w.awaitInput(ctx)
			continue
		}
		deadline := in.at.Add(w.maxAge)
		switch err := w.serveFresh(ctx, in, deadline); {
		case err == nil:
			w.sent()
		case ctx.Err() != nil:
		case errors.Is(err, errReplaced):
			w.count(&w.state.Replaced)
		case errors.Is(err, context.DeadlineExceeded) || time.Now().After(deadline):
			w.fail(&w.state.Stale, fmt.Errorf(`the answer could not leave within %v of its input; raise "max_age_s" if that is safe, or check the output`, w.maxAge))
		default:
			w.fail(&w.state.Failed, err)
		}
	}
}

// serveFresh gives the job and the output one deadline. Each output checks it again as the answer leaves.
func (w *Worker) serveFresh(ctx context.Context, in input, deadline time.Time) error {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if ctx.Err() != nil {
		w.release(in)
		return ctx.Err()
	}
	out, err := w.runLatest(ctx, in)
	if err != nil {
		return err
	}
	return w.deliver(ctx, out)
}

// runLatest gives a job up if newer input comes before it starts. The next one goes to the back of
// the queue, where a quick sensor could keep it for ever, so that ends after half of maxAge.
func (w *Worker) runLatest(ctx context.Context, in input) (output, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if w.unserved.IsZero() {
		w.unserved = time.Now()
	}
	until := w.unserved.Add(w.maxAge / 2)
	keep := w.latest.watch(in.topic, func() {
		if time.Now().Before(until) {
			cancel(errReplaced)
		}
	})
	out, err := w.run(ctx, in, func(e job.Event) {
		if e.Kind == job.Running {
			keep()
		}
	})
	if keep(); errors.Is(context.Cause(ctx), errReplaced) {
		return out, errReplaced
	}
	w.unserved = time.Time{}
	return out, err
}
