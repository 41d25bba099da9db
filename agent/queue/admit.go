package queue

import (
	"bytes"
	"context"
	"sync"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/store"
)

// An admission is a job's new entry, the entry that it repeats, or its stored result.
type admission struct {
	*entry
	repeat bool
	result []byte
}

func (q *Queue) admit(ctx context.Context, r job.Request) (admission, error) {
	if r.Transient {
		q.mu.Lock()
		defer q.mu.Unlock()
		return q.accept(ctx, r, nil)
	}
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
		return admission{entry: q.enter(newEntry(r, record))}, nil
	}
}

func (q *Queue) accept(ctx context.Context, r job.Request, fingerprint []byte) (admission, error) {
	if q.life.Err() != nil || (q.draining && r.Op != job.Cancel) {
		return admission{}, job.ErrStopped
	}
	r, err := q.o.Worker.Pin(ctx, r.Seeded())
	if err != nil {
		return admission{}, err
	}
	var encoded []byte
	if !r.Transient {
		encoded = job.Encode(r)
	}
	if err := q.checkRoom(r.Op, len(encoded)); err != nil {
		return admission{}, err
	}
	record := store.JobRecord{ID: r.ID, Fingerprint: fingerprint, Pool: r.Pool, Size: len(encoded)}
	e := newEntry(r, record)
	if !r.Transient {
		written := q.o.Journal.Accept(record, encoded)
		e.saved = sync.OnceValue(func() error { return <-written })
	}
	return admission{entry: q.enter(e)}, nil
}

func (q *Queue) checkRoom(op job.Op, size int) error {
	if op == job.Cancel && q.count < MaxJobs+cancelRoom {
		return nil
	}
	if q.count >= MaxJobs || q.bytes+size > MaxBytes {
		return job.Errorf(job.QueueFull, "the queue holds %d jobs in %d bytes, and its limits are %d jobs and %d bytes; send this one again later",
			q.count, q.bytes, MaxJobs, MaxBytes)
	}
	return nil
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
