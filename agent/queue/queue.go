// Package queue makes jobs durable and puts them in order. A job that it
// accepts gets one result, across restarts, however often it is sent.
package queue

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/store"
)

// Limits on the unfinished jobs. Cancels, which empty the queue, have an
// allowance beyond them.
const (
	MaxJobs    = 2000
	MaxBytes   = 64 << 20
	cancelRoom = 100
)

// Worker runs what the queue starts.
type Worker interface {
	job.Runner
	// Pin names the job's model by its version, so that a second run is the same.
	Pin(ctx context.Context, r job.Request) (job.Request, error)
	// Width returns how many jobs a pinned model takes at once. It is asked
	// again when a job reports job.Loaded.
	Width(model string) int
}

// Options are a Queue's parts.
type Options struct {
	Journal   *store.Journal
	Worker    Worker
	MaxResult int    // bytes; a larger result is replaced by a failure
	Changed   func() // called when Counts may differ; must not block
	Log       *slog.Logger
}

// Queue is a job.Runner.
type Queue struct {
	o    Options
	life context.Context // ends with job.ErrStopped
	stop context.CancelCauseFunc

	mu       sync.Mutex
	entries  map[string]*entry // the journal's unfinished jobs, by id
	stalled  map[*entry]bool   // those that may have stalls to forgive
	count    int               // of all entries, transient ones too
	bytes    int               // their size in the journal
	left     sync.Cond         // count has fallen
	draining bool
	line     line
}

// An entry is an unfinished job, or an exclusive task.
type entry struct {
	request     job.Request // pinned and seeded
	fingerprint []byte      // of the job as it was sent
	size        int
	since       time.Time
	target      *entry // of a cancel, if that was unfinished
	exclusive   bool
	suspect     bool       // it may have brought the agent down; guarded by Queue.mu
	runs        store.Runs // likewise

	ctx    context.Context
	cancel context.CancelCauseFunc
	saved  func() error  // waits until it is on disk
	turn   chan struct{} // closed when it may start
	gone   chan struct{} // closed when it has left the queue
}

func newEntry(r job.Request, record store.JobRecord) *entry {
	return &entry{
		request: r, fingerprint: record.Fingerprint, size: record.Size, since: time.Now(),
		runs: record.Runs, suspect: record.Runs.Starts >= aloneAfter,
		saved: func() error { return nil }, turn: make(chan struct{}), gone: make(chan struct{}),
	}
}

func (e *entry) awaitTurn() error {
	select {
	case <-e.turn:
	case <-e.ctx.Done():
	}
	return context.Cause(e.ctx)
}

// New returns an empty queue. Give it the jobs from Unfinished before any other.
func New(o Options) *Queue {
	q := &Queue{o: o, entries: map[string]*entry{}, stalled: map[*entry]bool{}, line: line{width: o.Worker.Width}}
	q.left.L = &q.mu
	q.life, q.stop = context.WithCancelCause(context.Background())
	return q
}

// Unfinished returns the jobs that were accepted before a restart and have no
// result. Run takes each up again, if given them in this order.
func (q *Queue) Unfinished() ([]job.Request, error) {
	records, err := q.o.Journal.Unfinished()
	if err != nil {
		return nil, err
	}
	requests := make([]job.Request, len(records))
	for i, record := range records {
		encoded, err := q.o.Journal.Request(record)
		if err == nil {
			err = json.Unmarshal(encoded, &requests[i])
		}
		if err != nil {
			return nil, err
		}
		requests[i].Pool = record.Pool
	}
	slices.SortStableFunc(requests, func(a, b job.Request) int { return cmp.Compare(urgency(b), urgency(a)) })
	return requests, nil
}

// urgency is the priority, except that a cancel must find its target in the queue.
func urgency(r job.Request) int64 {
	if r.Op == job.Cancel {
		return math.MinInt64
	}
	return int64(r.Priority)
}

// Drain takes no new job but a cancel, and waits until the unfinished ones have
// ended or limit has passed. Then it closes the queue.
func (q *Queue) Drain(limit time.Duration) {
	defer time.AfterFunc(limit, q.Close).Stop()
	q.mu.Lock()
	q.draining = true
	q.awaitEmpty()
	q.mu.Unlock()
	q.Close()
}

// Close interrupts the running jobs. They stay in the journal with the waiting
// ones, and each Run returns job.ErrStopped.
func (q *Queue) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stop(job.ErrStopped)
	q.awaitEmpty()
}

func (q *Queue) awaitEmpty() {
	for q.count > 0 {
		q.left.Wait()
	}
}

// Counts returns the numbers of waiting and running jobs.
func (q *Queue) Counts() (waiting, running int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.line.waiting), len(q.line.running)
}

// Run accepts a job and returns its result, whatever its status; for an id that
// has finished, the stored one. The end of ctx cancels the job. An error other
// than job.ErrUnderway and job.ErrStopped is a refusal.
//
// A job that is run again after a fault reports job.Running again, and its
// events start over.
func (q *Queue) Run(ctx context.Context, r job.Request, emit func(job.Event)) (job.Result, error) {
	a, err := q.admit(ctx, r)
	if err != nil {
		return job.Result{}, err
	}
	if a.result != nil {
		var stored job.Result
		err := json.Unmarshal(a.result, &stored)
		return stored, err
	}
	if !a.repeat {
		defer q.leave(a.entry)
		defer context.AfterFunc(ctx, func() { a.cancel(job.ErrCancelled) })()
	}
	emit(job.Event{Kind: job.Placed})
	if err := a.saved(); err != nil {
		return job.Result{}, storageFailed(err)
	}
	emit(job.Event{Kind: job.Accepted})
	if a.repeat {
		return job.Result{}, job.ErrUnderway
	}
	return q.complete(a.entry, emit)
}

// Exclusive runs task once the jobs that run now have ended, and starts no other
// until it returns. Cancels still work. The task's context ends with ctx, or when
// the queue closes. It must not wait for a job of this queue.
func (q *Queue) Exclusive(ctx context.Context, task func(context.Context) error) error {
	e := newEntry(job.Request{Transient: true}, store.JobRecord{})
	e.exclusive = true
	q.mu.Lock()
	if q.draining || q.life.Err() != nil {
		q.mu.Unlock()
		return job.ErrStopped
	}
	q.enter(e)
	q.mu.Unlock()
	defer q.leave(e)
	defer context.AfterFunc(ctx, func() { e.cancel(context.Cause(ctx)) })()
	if err := e.awaitTurn(); err != nil {
		return err
	}
	return task(e.ctx)
}

func (q *Queue) enter(e *entry) *entry {
	e.ctx, e.cancel = context.WithCancelCause(q.life)
	e.target = q.entries[e.request.Target]
	if !e.request.Transient {
		q.entries[e.request.ID] = e
	}
	if e.runs.Stalls > 0 {
		q.stalled[e] = true
	}
	q.count, q.bytes = q.count+1, q.bytes+e.size
	q.line.add(e)
	q.o.Changed()
	return e
}

func (q *Queue) leave(e *entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !e.request.Transient {
		delete(q.entries, e.request.ID)
	}
	delete(q.stalled, e)
	q.count, q.bytes = q.count-1, q.bytes-e.size
	q.line.remove(e)
	e.cancel(nil)
	close(e.gone)
	q.left.Broadcast()
	q.o.Changed()
}
