package agent

import (
	"context"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/queue"
)

// A job's answer depends on how its model is loaded: a shorter context may refuse
// it, and another quantization changes its stream. So what loads have stated
// outlasts a restart that leaves jobs to run again.

// noting is a Worker that records the stated loads, ahead of the result of each job that changes them.
type noting struct {
	queue.Worker
	service *service
}

func (n noting) Run(ctx context.Context, r job.Request, emit func(job.Event)) (job.Result, error) {
	result, err := n.Worker.Run(ctx, r, emit)
	if r.Op == job.Load || r.Op == job.Unload {
		n.service.journal.SetLoads(n.service.models.Stated())
	}
	return result, err
}

// restateLoads takes up the last agent's loads if it left jobs unfinished, and else forgets them.
func (s *service) restateLoads() error {
	stated, err := s.journal.Loads()
	if err != nil || len(stated) == 0 {
		return err
	}
	unfinished, err := s.journal.Unfinished()
	switch {
	case err != nil:
		return err
	case len(unfinished) == 0:
		return <-s.journal.SetLoads(nil)
	}
	return s.models.Restate(stated)
}
