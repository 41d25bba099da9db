package models

import (
	"context"
	"errors"
	"runtime/debug"
	"time"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
)

// work is a job on a model that is loaded.
type work struct {
	*instance
	models  *Models
	request job.Request
	result  job.Result
	emit    func(job.Event)
}

// within calls do once there is memory for the job, with so many bytes more than costOf can know without the model.
func (w *work) within(ctx context.Context, more int64, do func() error) error {
	c := costOf(w.request, w.plan.Context)
	c.running += more
	done, err := w.models.startWork(ctx, c)
	if err != nil {
		return err
	}
	defer done()
	// The collector acts only after an allocation, so the next job's pixels would lie beside these.
	const muchGarbage = 16 << 20
	if c.running > muchGarbage && w.request.Size().Media > 0 {
		defer debug.FreeOSMemory()
	}
	return do()
}

// encoding is within for a job that needs no decoder of text. Its time counts as the prompt's.
func (w *work) encoding(ctx context.Context, more int64, do func() error) error {
	return w.within(ctx, more, func() error {
		if err := w.models.checkPressure(w.instance, w.plan.Context); err != nil {
			return err
		}
		defer w.timePrompt(time.Now())
		return do()
	})
}

func (w *work) timePrompt(began time.Time) {
	w.result.Timings.PromptMS += time.Since(began).Milliseconds()
}

// using waits its turn for a network, first come, first served.
func using[N any](ctx context.Context, e load.Exclusive[N], use func(N) error) error {
	select {
	case network := <-e:
		defer func() { e <- network }()
		err := use(network)
		if err == nil || ctx.Err() != nil && errors.Is(err, context.Cause(ctx)) {
			return err
		}
		return job.Errorf(job.InvalidModel, `%v; check it with "pipit model verify"`, err)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
