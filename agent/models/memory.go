package models

import (
	"context"
	"log/slog"
	"runtime/debug"
	"slices"
	"time"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
)

// watchEvery is how often the system's memory is read, and how old a budget may be.
const watchEvery = 500 * time.Millisecond

// Memory returns the bytes available to the whole process, and how many of them are promised.
func (m *Models) Memory() (budget, reserved int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.recentBudget().Available, m.device.Need(m.use(nil)).Total()
}

// use lists what holds memory, apart from one model.
func (m *Models) use(except *instance) load.Use {
	use := load.Use{Jobs: m.jobs.total()}
	for _, in := range append(slices.Clip(m.loaded), m.arriving) {
		if in != nil && in != except {
			idle := in.users == 0 && in != m.arriving
			use.Models = append(use.Models, load.Holder{Name: in.manifest.Ref(), Plan: in.plan, Evictable: idle && !m.pinned(in)})
		}
	}
	return use
}

func (m *Models) recentBudget() load.Budget {
	if time.Since(m.budgetTime) > watchEvery {
		m.readBudget()
	}
	return m.budget
}

// readBudget keeps the last budget if the system's cannot be read. The next load reports that.
func (m *Models) readBudget() {
	if b, err := m.device.Budget(); err == nil {
		m.setBudget(b)
	}
}

func (m *Models) setBudget(b load.Budget) {
	m.budget, m.budgetTime = b, time.Now()
	m.boundHeap()
}

func (m *Models) boundHeap() { m.device.BoundHeap(m.budget, m.use(nil)) }

// Watch gives memory back when other programs take it, until ctx ends.
func (m *Models) Watch(ctx context.Context, log *slog.Logger) {
	for tick := time.Tick(watchEvery); ; {
		if evicted := m.relieve(); len(evicted) > 0 {
			log.Warn("other programs took memory; unloaded idle models", "models", evicted)
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}

// relieve drops garbage and idle models, with their cached prefixes, if the
// process could no longer have all that it was promised.
func (m *Models) relieve() (evicted []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.readBudget()
	evicted, short := m.device.Shed(m.budget, m.use(nil))
	m.drop(func(in *instance) bool { return slices.Contains(evicted, in.manifest.Ref()) })
	if short && !m.short {
		debug.FreeOSMemory()
	}
	m.short = short
	return evicted
}

// checkPressure stops a job from starting on memory that other programs have
// taken, when its model is pinned or busy and so could not be unloaded.
func (m *Models) checkPressure(in *instance, tokens int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.short {
		return nil
	}
	required := m.device.Need(m.use(nil)).Total() - in.plan.Unreached(in.users, tokens)
	if available := m.budget.Available; required > available {
		return noMemory(required, available, `other programs have taken memory; stop them, or lower "max_tokens"`)
	}
	return nil
}

func noMemory(required, available int64, remedy string) error {
	e := job.Errorf(job.InsufficientMemory, "with this job the process needs %s, and %s is available; %s",
		load.Size(required), load.Size(available), remedy)
	e.RequiredBytes, e.AvailableBytes = required, available
	return e
}
