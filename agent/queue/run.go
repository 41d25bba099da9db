package queue

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/decode"
	"github.com/pipit/pipit/store"
)

const diskRetry = 2 * time.Second

// complete takes an accepted job to its result, which it stores unless the job is transient.
func (q *Queue) complete(e *entry, emit func(job.Event)) (job.Result, error) {
	result, err := q.attempt(e, emit)
	if errors.Is(err, job.ErrStopped) {
		return job.Result{}, err
	}
	result = result.Ended(e.request.ID, err)
	if q.finishing(e); e.request.Transient {
		return result, nil
	}
	result, encoded := q.fit(result)
	if err := q.persist(func() <-chan error { return q.o.Journal.Finish(result.ID, encoded) }); err != nil {
		return job.Result{}, err
	}
	emit(job.Event{Kind: job.Stored})
	return result, nil
}

// attempt runs a job until a run ends without a fault, or the job is given up on.
// A transient job's sender has seen its events, so that has one run only.
func (q *Queue) attempt(e *entry, emit func(job.Event)) (job.Result, error) {
	for {
		if err := q.verdict(e); err != nil {
			return job.Result{}, err
		}
		if err := e.awaitTurn(); err != nil {
			return job.Result{}, err
		}
		if e.request.Op == job.Cancel {
			return job.Result{}, q.cancelTarget(e)
		}
		result, err := q.start(e, emit)
		if !errors.Is(err, job.Crashed) || e.request.Transient {
			return result, err
		}
		q.revise(e, func(r *store.Runs) {
			*r = ended(*r, true)
			q.line.again(e)
		})
	}
}

func (q *Queue) start(e *entry, emit func(job.Event)) (job.Result, error) {
	if err := q.holdBack(e); err != nil {
		return job.Result{}, err
	}
	if err := q.begin(e); err != nil {
		return job.Result{}, err
	}
	waited := time.Since(e.since)
	emit(job.Event{Kind: job.Running})
	result, err := q.work(e, emit)
	if errors.Is(err, job.ErrStopped) {
		return result, errors.Join(err, <-q.revise(e, unbegin))
	}
	timings := job.Or(result.Timings, job.Timings{})
	timings.QueueMS = waited.Milliseconds()
	result.Timings = &timings
	return result, err
}

// work returns job.Crashed for a fault that the process has outlived.
func (q *Queue) work(e *entry, emit func(job.Event)) (result job.Result, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = q.fault(e, fmt.Errorf("%v\n%s", cause, debug.Stack()))
		}
	}()
	ctx := e.ctx
	if limit := e.request.Timeout(); limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, limit,
			job.Errorf(job.Timeout, `the job did not finish in %v; raise "timeout_s" or lower "max_tokens"`, limit))
		defer cancel()
	}
	result, err = q.o.Worker.Run(ctx, e.request, q.watch(e, emit))
	switch {
	case err != nil && ctx.Err() != nil:
		err = context.Cause(ctx)
	case errors.Is(err, decode.ErrFault):
		err = q.fault(e, err)
	}
	return result, err
}

func (q *Queue) fault(e *entry, cause error) error {
	q.o.Log.Error("fault during a job", "id", e.request.ID, "error", cause)
	return job.Errorf(job.Crashed, "the agent faulted during this job; its log has the details")
}

// watch passes on a run's events, each of which is a step.
func (q *Queue) watch(e *entry, emit func(job.Event)) func(job.Event) {
	steps := 0
	return func(event job.Event) {
		if event.Kind == job.Loaded {
			q.widen()
		}
		steps++
		q.stepped(e, steps)
		emit(event)
	}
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
