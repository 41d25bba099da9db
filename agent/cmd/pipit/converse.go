package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/mqtt"
)

const cancelTimeout = 10 * time.Second

// A conversation shows the answer to the last of some jobs, as it comes.
type conversation struct {
	quiet   bool // --json
	id      string
	abort   context.CancelCauseFunc
	shown   int        // bytes of the answer
	outcome job.Result // the first that is not done, or else the answer
}

// converse sends jobs, and cancels the last if it is interrupted or another
// fails. ctx ends if the agent does.
func converse(ctx context.Context, a *app, client mqtt.Client, jobs []job.Request) error {
	last := jobs[len(jobs)-1]
	wanted, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	defer context.AfterFunc(a.ctx, func() { abort(job.ErrCancelled) })()
	c := &conversation{quiet: a.JSON, id: last.ID, abort: abort}
	err := client.Submit(wanted, jobs, func(_, text string) { c.show(text) }, c.done)
	if err != nil && wanted.Err() != nil && ctx.Err() == nil {
		ctx, cancel := context.WithTimeout(ctx, cancelTimeout)
		defer cancel()
		// The job goes again, so that the cancel surely finds it and its result comes back.
		_ = client.Submit(ctx, []job.Request{last, {ID: mqtt.NewID(), Op: job.Cancel, Target: last.ID}}, nil, c.done)
	}
	return c.finish(a, err)
}

func (c *conversation) show(text string) {
	if c.quiet || c.outcome.Error != nil {
		return
	}
	c.shown += len(text)
	if _, err := io.WriteString(os.Stdout, text); err != nil {
		c.abort(err)
	}
}

func (c *conversation) done(r job.Result) {
	switch {
	case c.outcome.Status != "":
	case r.ID == c.id:
		c.outcome = r
	case r.Status != job.Done:
		c.outcome = r
		c.abort(job.ErrCancelled)
	}
}

func (c *conversation) finish(a *app, sendErr error) error {
	r := c.outcome
	if r.Status == "" {
		return sendErr
	}
	rest := ""
	if r.Embeddings != nil {
		rest = string(job.Encode(r.Embeddings[0])) + "\n"
	} else if r.Answer != nil {
		// The stream may have had a gap.
		if rest = r.Text[min(c.shown, len(r.Text)):]; !strings.HasSuffix(r.Text, "\n") {
			rest += "\n"
		}
	}
	printErr := a.print(r, rest)
	switch {
	case r.Error != nil:
		return r.Error
	case r.Status != job.Done:
		return cmp.Or(sendErr, errors.New("the job was cancelled by someone else"))
	}
	return printErr
}
