package agent

import (
	"github.com/pipit/pipit/agent/ensemble"
	"github.com/pipit/pipit/agent/queue"
)

func (s *service) worker() queue.Worker { return ensemble.NewWorker(s.models, s.Store, s.MaxResult) }
