package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/mqtt"
)

type submitCommand struct {
	File string `arg:"" help:"Jobs as JSON, a JSON array or JSON Lines; - for standard input."`
	remote
	naming
	Pool    string        `placeholder:"NAME" help:"Send to any member of this pool, in place of one device."`
	Timeout time.Duration `default:"10m" help:"Give up after this long; 0 never does."`
}

func (c *submitCommand) Run(a *app) error {
	if err := c.checkPool(a); err != nil {
		return err
	}
	client, err := c.client(a, c.naming)
	if err != nil {
		return err
	}
	client.Pool = c.Pool
	b, err := readBatch(c.File)
	if err != nil {
		return err
	}
	defer a.catchSignals()()
	ctx, cancel := c.deadline(a.ctx)
	defer cancel()
	err = client.Submit(ctx, b.jobs, nil, func(r job.Result) {
		*b.byID[r.ID].result = r
		b.printReady(a)
	})
	if err != nil && ctx.Err() == nil {
		return err
	}
	b.abandon(err)
	return b.finish(a)
}

func (c *submitCommand) checkPool(a *app) error {
	if !onCommandLine(a.line, "pool") {
		return nil
	}
	if onCommandLine(a.line, "device") {
		return usagef("give --device or --pool, not both")
	}
	if err := mqtt.CheckName("--pool", c.Pool); err != nil {
		return usageError{err}
	}
	return nil
}

func (c *submitCommand) deadline(ctx context.Context) (context.Context, context.CancelFunc) {
	if c.Timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, c.Timeout, fmt.Errorf("--timeout %v passed", c.Timeout))
}

// A batch is a file's jobs, and their results in the file's order.
type batch struct {
	jobs    []job.Request // to send: the valid ones, each once
	byID    map[string]sent
	results []*job.Result // without a status until they come
	shown   int
	showErr error
}

type sent struct {
	fingerprint []byte
	result      *job.Result
}

func readBatch(path string) (*batch, error) {
	data, err := readText(path, maxInputBytes)
	if err != nil {
		return nil, err
	}
	texts, err := job.Split(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	b := &batch{byID: map[string]sent{}}
	for _, text := range texts {
		b.results = append(b.results, b.add(text))
	}
	return b, nil
}

// add returns the place of a job's result. An invalid job has one at once.
func (b *batch) add(text []byte) *job.Result {
	r, err := job.Parse(text)
	if err == nil {
		r.ID = cmp.Or(r.ID, mqtt.NewID())
		r = r.Seeded()
	}
	earlier, repeated := b.byID[r.ID]
	switch {
	case err != nil:
		return new(job.Refusal(r.ID, err))
	case !repeated:
		b.jobs, b.byID[r.ID] = append(b.jobs, r), sent{r.Fingerprint(), &job.Result{ID: r.ID}}
	case !bytes.Equal(earlier.fingerprint, r.Fingerprint()):
		return new(job.Refusal(r.ID, job.Errorf(job.IDConflict, "a different job in the file has the id %q; give each its own", r.ID)))
	}
	return b.byID[r.ID].result
}

func (b *batch) abandon(cause error) {
	for _, r := range b.results {
		if r.Status == "" {
			*r = r.Ended(r.ID, job.Errorf(job.Timeout, "no result yet: %v; the job may still run, so send it again with this id to get its result", cause))
		}
	}
}

func (b *batch) printReady(a *app) {
	for ; !a.JSON && b.shown < len(b.results) && b.results[b.shown].Status != ""; b.shown++ {
		b.showErr = cmp.Or(b.showErr, a.print(nil, string(job.Encode(b.results[b.shown]))+"\n"))
	}
}

func (b *batch) finish(a *app) error {
	b.printReady(a)
	if err := cmp.Or(b.showErr, a.print(b.results, "")); err != nil {
		return err
	}
	var undone []string
	for i, r := range b.results {
		if r.Status != job.Done {
			undone = append(undone, fmt.Sprintf("job %d: %s", i+1, job.Or(r.Error, job.Error{Message: string(r.Status)}).Message))
		}
	}
	if len(undone) > 0 {
		return fmt.Errorf("%d of %d jobs are not done; %s", len(undone), len(b.results), undone[0])
	}
	return nil
}
