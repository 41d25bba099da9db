// Package queue makes jobs durable and puts them in order. A job that it
// accepts gets one result, across restarts, however often it is sent.
package queue

import (
	"bytes"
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
	MaxJobs     = 2000
	MaxBytes    = 16 << 20
	cancelRoom  = 100
	aloneAfter  = 2 // unexplained stops, after which a job runs by itself
	giveUpAfter = 5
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
	runs sync.WaitGroup

	mu      sync.Mutex
	entries map[string]*entry // all unfinished jobs, by id
	bytes   int               // their size
	line    line
}

// An entry is an unfinished job.
type entry struct {
	request     job.Request // pinned and seeded
	fingerprint []byte      // of the job as it was sent
	size        int
	starts      int // as in store.JobRecord
	since       time.Time
	target      *entry // of a cancel, if that was unfinished

	ctx    context.Context
	cancel context.CancelCauseFunc
	saved  func() error  // waits until it is on disk
	turn   chan struct{} // closed when it may start
	gone   chan struct{} // closed when it has left the queue
}

// New returns an empty queue. Give it the jobs from Unfinished before any other.
func New(o Options) *Queue {
	q := &Queue{o: o, entries: map[string]*entry{}, line: line{width: o.Worker.Width}}
	q.life, q.stop = context.WithCancelCause(context.Background())
	if err := q.fitOutbox(); err != nil {
		o.Log.Error("cannot apply --max-result to the results that wait for the broker", "error", err)
	}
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
		if err := json.Unmarshal(record.Request, &requests[i]); err != nil {
			return nil, err
		}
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

// Close interrupts the running jobs. They stay in the journal with the waiting
// ones, and each Run returns job.ErrStopped.
func (q *Queue) Close() {
	q.mu.Lock()
	q.stop(job.ErrStopped)
	q.mu.Unlock()
	q.runs.Wait()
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
func (q *Queue) Run(ctx context.Context, r job.Request, emit func(job.Event)) (job.Result, error) {
	a, err := q.admit(ctx, r)
	if err != nil {
		return job.Result{}, err
	}
	if a.result != nil {
		stored, _, err := q.fitStored(a.result)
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

// An admission is a job's new entry, the entry that it repeats, or its stored result.
type admission struct {
	*entry
	repeat bool
	result []byte
}

func (q *Queue) admit(ctx context.Context, r job.Request) (admission, error) {
	fingerprint := r.Fingerprint()
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.life.Err() != nil {
		return admission{}, job.ErrStopped
	}
	if e := q.entries[r.ID]; e != nil {
		return admission{entry: e, repeat: true}, sameJob(r.ID, e.fingerprint, fingerprint)
	}
	record, found, err := q.o.Journal.Find(r.ID)
	switch {
	case err != nil:
		return admission{}, storageFailed(err)
	case !found:
		return q.accept(ctx, r, fingerprint)
	case record.Result != nil:
		return admission{result: record.Result}, sameJob(r.ID, record.Fingerprint, fingerprint)
	default:
		return admission{entry: q.enter(r, record, func() error { return nil })}, nil
	}
}

func (q *Queue) accept(ctx context.Context, r job.Request, fingerprint []byte) (admission, error) {
	r, err := q.o.Worker.Pin(ctx, r.Seeded())
	if err != nil {
		return admission{}, err
	}
	record := store.JobRecord{Fingerprint: fingerprint, Request: job.Encode(r)}
	if err := q.checkRoom(r.Op, len(record.Request)); err != nil {
		return admission{}, err
	}
	written := q.o.Journal.Accept(r.ID, fingerprint, record.Request)
	return admission{entry: q.enter(r, record, sync.OnceValue(func() error { return <-written }))}, nil
}

func (q *Queue) checkRoom(op job.Op, size int) error {
	if op == job.Cancel && len(q.entries) < MaxJobs+cancelRoom {
		return nil
	}
	if len(q.entries) >= MaxJobs || q.bytes+size > MaxBytes {
		return job.Errorf(job.QueueFull, "the queue holds %d jobs in %d bytes, and its limits are %d jobs and %d bytes; send this one again later",
			len(q.entries), q.bytes, MaxJobs, MaxBytes)
	}
	return nil
}

func (q *Queue) enter(r job.Request, record store.JobRecord, saved func() error) *entry {
	e := &entry{
		request: r, fingerprint: record.Fingerprint, size: len(record.Request), starts: record.Starts,
		since: time.Now(), target: q.entries[r.Target],
		saved: saved, turn: make(chan struct{}), gone: make(chan struct{}),
	}
	e.ctx, e.cancel = context.WithCancelCause(q.life)
	q.entries[r.ID] = e
	q.bytes += e.size
	q.runs.Add(1)
	q.line.add(e)
	q.o.Changed()
	return e
}

func (q *Queue) leave(e *entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.entries, e.request.ID)
	q.bytes -= e.size
	q.line.remove(e)
	e.cancel(nil)
	close(e.gone)
	q.runs.Done()
	q.o.Changed()
}

func sameJob(id string, known, sent []byte) error {
	if bytes.Equal(known, sent) {
		return nil
	}
	return job.Errorf(job.IDConflict, "the id %q belongs to a different job; give this one a new id", id)
}

func storageFailed(err error) error {
	return job.Errorf(job.StorageFailed, "the job could not be recorded: %v; check the data folder's disk, then send it again", err)
}
