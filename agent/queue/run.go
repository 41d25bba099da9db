package queue

import (
	"context"
	"errors"
	"time"

	"github.com/pipit/pipit/agent/job"
)

const diskRetry = 2 * time.Second

// complete takes an accepted job to its stored result.
func (q *Queue) complete(e *entry, emit func(job.Event)) (job.Result, error) {
	result, err := q.attempt(e, emit)
	if errors.Is(err, job.ErrStopped) {
		return job.Result{}, err
	}
	result, encoded := q.fit(result.Ended(e.request.ID, err))
	if err := q.persist(func() <-chan error { return q.o.Journal.Finish(result.ID, encoded) }); err != nil {
		return job.Result{}, err
	}
	emit(job.Event{Kind: job.Stored})
	return result, nil
}

func (q *Queue) attempt(e *entry, emit func(job.Event)) (job.Result, error) {
	if e.starts >= giveUpAfter {
		return job.Result{}, job.Errorf(job.Crashed,
			"the agent died %d times while it ran this job; see its log, and check the device's power and memory", e.starts)
	}
	select {
	case <-e.turn:
	case <-e.ctx.Done():
	}
	if err := context.Cause(e.ctx); err != nil {
		return job.Result{}, err
	}
	if e.request.Op == job.Cancel {
		return job.Result{}, q.cancelTarget(e)
	}
	return q.start(e, emit)
}

// start counts the run on disk first, and takes that back after an orderly
// stop. What remains is the number of times that the agent died under the job.
func (q *Queue) start(e *entry, emit func(job.Event)) (job.Result, error) {
	id := e.request.ID
	if err := q.persist(func() <-chan error { return q.o.Journal.SetStarts(id, e.starts+1) }); err != nil {
		return job.Result{}, err
	}
	waited := time.Since(e.since)
	emit(job.Event{Kind: job.Running})
	result, err := q.work(e, emit)
	if errors.Is(err, job.ErrStopped) {
		return result, errors.Join(err, <-q.o.Journal.SetStarts(id, e.starts))
	}
	timings := job.Or(result.Timings, job.Timings{})
	timings.QueueMS = waited.Milliseconds()
	result.Timings = &timings
	return result, err
}

func (q *Queue) work(e *entry, emit func(job.Event)) (job.Result, error) {
	ctx := e.ctx
	if limit := e.request.Timeout(); limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, limit,
			job.Errorf(job.Timeout, `the job did not finish in %v; raise "timeout_s" or lower "max_tokens"`, limit))
		defer cancel()
	}
	result, err := q.o.Worker.Run(ctx, e.request, func(event job.Event) {
		if event.Kind == job.Loaded {
			q.widen()
		}
		emit(event)
	})
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return result, err
}

func (q *Queue) widen() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.line.advance()
	q.o.Changed()
}

// cancelTarget returns once the target's result is stored. Were the cancel to
// finish first, a restart between the two would run the target after all.
func (q *Queue) cancelTarget(e *entry) error {
	if e.target != nil {
		e.target.cancel(job.ErrCancelled)
		<-e.target.gone
	}
	record, found, err := q.o.Journal.Find(e.request.Target)
	switch {
	case err != nil:
		return err
	case record.Result != nil:
		return nil
	case found && q.life.Err() != nil:
		return job.ErrStopped
	}
	return job.Errorf(job.UnknownJob, `this device has no job %q to cancel; check "target"`, e.request.Target)
}

// persist repeats a write until the disk takes it or the queue closes.
func (q *Queue) persist(write func() <-chan error) error {
	for {
		err := <-write()
		if err == nil {
			return nil
		}
		q.o.Log.Error("cannot write the job journal; trying again", "error", err)
		select {
		case <-time.After(diskRetry):
		case <-q.life.Done():
			return job.ErrStopped
		}
	}
}
