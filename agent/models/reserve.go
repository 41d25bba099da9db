package models

import (
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
)

// Reserve counts what an adapter is about to hold for a job, such as a request's
// body, with the unfinished jobs and in place of what it held. It refuses as Pin does.
func (m *Models) Reserve(bytes, held int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	use := m.use(nil)
	switch room := m.device.JobRoom(m.recentBudget(), use, 0); {
	case bytes > room:
		return noMemory(m.budget.Available+bytes-room, m.budget.Available, "send less, or leave more memory free with a smaller context or fewer models")
	case bytes > held && use.Jobs+bytes-held > room:
		return job.Errorf(job.QueueFull, "other jobs hold the %s of memory that there is for jobs; send this one again later", load.Size(room))
	}
	m.jobs.waiting += bytes - held
	return nil
}

// Count is Reserve for bytes that are in use already. A negative number gives bytes back.
func (m *Models) Count(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.jobs.waiting += bytes
}
