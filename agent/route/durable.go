package route

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/queue"
	"github.com/pipit/pipit/store"
)

const (
	maxStarts  = 5 // runs of one input that the agent did not outlive
	firstRetry = 50 * time.Millisecond
	lastRetry  = 2 * time.Second
)

// The most inputs that one route keeps in the journal. A test lowers it.
var maxRecorded = queue.MaxJobs

// record journals an input, and releases it.
func (w *Worker) record(in input) error {
	defer w.release(in)
	count, bytes, err := w.o.Journal.CountInputs(w.Name)
	if err == nil && (count >= maxRecorded || bytes+int64(len(in.payload)) > queue.MaxBytes) {
		return job.Errorf(job.QueueFull, "the route has %d undelivered inputs in %d bytes, and takes no more until some have gone", count, bytes)
	}
	if err == nil {
		err = w.o.Journal.AddInput(store.RouteInput{Route: w.Name, Topic: in.topic, Sealed: in.sealed}, in.payload)
	}
	if err != nil {
		return job.Errorf(job.StorageFailed, "an input could not be recorded: %v", err)
	}
	return nil
}

// passing tells whether an error is no fault of the input, which can then be tried again.
func passing(err error) bool {
	return slices.ContainsFunc([]error{job.QueueFull, job.StorageFailed, job.UnknownModel, job.ErrStopped, job.ErrCancelled, context.Canceled},
		func(kind error) bool { return errors.Is(err, kind) })
}

func (w *Worker) serveJournal(ctx context.Context) {
	for pause := firstRetry; ctx.Err() == nil; {
		if err := w.serveOldest(ctx); err == nil || ctx.Err() != nil {
			pause = firstRetry
		} else {
			w.warn(err)
			sleep(ctx, pause)
			pause = min(2*pause, lastRetry)
		}
	}
}

// serveOldest takes the oldest input a step further. After an error it is still there.
func (w *Worker) serveOldest(ctx context.Context) error {
	row, found, err := w.o.Journal.OldestInput(w.Name)
	switch {
	case err != nil:
		return err
	case !found:
		w.awaitInput(ctx)
		return nil
	case row.Answer == nil:
		return w.answerRow(ctx, row)
	case (row.Output == "") != (w.ToTopic == ""): // the route has changed its kind of output
		row.Answer = nil
		return w.o.Journal.UpdateInput(row)
	}
	if err := w.deliver(ctx, output{row.Output, row.Answer, row.Sealed || w.CRC}); err != nil {
		return err
	}
	w.sent()
	return w.o.Journal.RemoveInput(row)
}

// answerRow stores the answer before it goes, so that every copy is the same.
func (w *Worker) answerRow(ctx context.Context, row store.RouteInput) error {
	if w.pace(ctx); ctx.Err() != nil {
		return ctx.Err()
	}
	out, err := w.runRow(ctx, row)
	switch {
	case passing(err), err != nil && ctx.Err() != nil:
		return err
	case err != nil:
		w.fail(&w.state.Failed, err)
		return w.o.Journal.RemoveInput(row)
	}
	row.Output, row.Answer = out.topic, out.text
	return w.o.Journal.UpdateInput(row)
}

// runRow counts a start on disk for as long as the job runs, so that an input which ends the agent cannot do so for ever.
func (w *Worker) runRow(ctx context.Context, row store.RouteInput) (out output, err error) {
	if row.Starts >= maxStarts {
		return out, fmt.Errorf("the agent died %d times while it ran an input, which is dropped", row.Starts)
	}
	in := input{topic: row.Topic, sealed: row.Sealed}
	if err := w.hold(&in, row.Size); err != nil {
		return out, err
	}
	if in.payload, err = w.o.Journal.Payload(row); err != nil {
		w.release(in)
		return out, job.Errorf(job.StorageFailed, "an input could not be read back: %v", err)
	}
	begun := row
	out, err = w.run(ctx, in, func(e job.Event) {
		if e.Kind == job.Running { // holds up only this job, as the queue's own count does
			begun.Starts++
			_ = w.o.Journal.UpdateInput(begun) // a failure recurs with the answer
		}
	})
	if begun.Starts != row.Starts && passing(err) {
		_ = w.o.Journal.UpdateInput(row) // at worst, the stop counts against it
	}
	return out, err
}
