package agent

import "github.com/pipit/pipit/agent/queue"

func (s *service) worker() queue.Worker { return s.models }
