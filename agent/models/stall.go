package models

import (
	"context"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
)

// StepCost returns the memory of a running job with the settings of r, once it has some media and a prompt that fills its context.
func StepCost(r job.Request, media []job.Part) int64 {
	const promptBytes = 512 << 10
	r.Parts = media
	return costOf(r, load.DefaultContext).running + promptBytes
}

// CheckImages reads the headers of a part's images, if it has any.
func CheckImages(p job.Part) error {
	_, err := part{&p, -1, 0}.images()
	return err
}

// workKey is the context's key for an *int64, where startWork notes a job's running cost.
type workKey struct{}

func noteWork(ctx context.Context, c cost) {
	if running, ok := ctx.Value(workKey{}).(*int64); ok {
		*running = c.running
	}
}

// Run runs a job on one of the models. Its emit may block on the Text events of a
// stream. The job then keeps no sequence, since the engine runs on without it, and
// its memory counts as that of a job that waits, which no other job waits for.
func (h *Held) Run(ctx context.Context, r job.Request, emit func(job.Event)) (job.Result, error) {
	var running int64
	return h.models.Run(context.WithValue(ctx, workKey{}, &running), r, func(e job.Event) {
		if r.Stream && e.Kind == job.Text {
			h.models.stall(running)
			defer h.models.stall(-running)
		}
		emit(e)
	})
}

func (m *Models) stall(bytes int64) {
	m.mu.Lock()
	m.jobs.waiting += bytes
	m.mu.Unlock()
	m.endWork(cost{running: bytes})
}
