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
// The reading is a large part of what an idle agent costs.
const watchEvery = time.Second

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
			use.Models = append(use.Models, load.Holder{
				Name: in.manifest.Ref(), Plan: in.plan, Evictable: idle && !m.pinned(in), Spare: in.plan.Unreached(in.users, in.plan.Context),
			})
		}
	}
	if m.transfers > 0 {
		use.Models = append(use.Models, load.Holder{Name: "the update in transfer", Plan: load.Plan{Own: job.Need{Scratch: m.transfers}}})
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

// relieve drops cached prefixes and garbage if the process could no longer have
// all that it was promised, and idle models if that is not enough.
func (m *Models) relieve() (evicted []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.readBudget()
	wasShort, room := m.short, m.budget.Bearable()
	if m.short = m.device.Need(m.use(nil)).Total() > room; !m.short {
		return nil
	}
	for _, in := range m.loaded {
		in.Forget()
	}
	if !wasShort {
		debug.FreeOSMemory()
	}
	evicted, _ = m.device.Shed(m.use(nil), room)
	m.evict(evicted)
	return evicted
}

func (m *Models) evict(refs []string) {
	m.drop(func(in *instance) bool { return slices.Contains(refs, in.manifest.Ref()) })
}

// checkPressure stops a job from starting on memory that other programs have
// taken, unless unloading idle models makes up for that.
func (m *Models) checkPressure(in *instance, tokens int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.short {
		return nil
	}
	use, available := m.use(in), m.budget.Available
	use.Models = append(use.Models, load.Holder{Plan: in.plan, Spare: in.plan.Unreached(in.users, tokens)})
	idle, required := m.device.Shed(use, available)
	if required > available {
		return noMemory(required, available, `other programs have taken memory; stop them, or lower "max_tokens"`)
	}
	m.evict(idle)
	return nil
}

func noMemory(required, available int64, remedy string) error {
	e := job.Errorf(job.InsufficientMemory, "with this job the process needs %s, and %s is available; %s",
		load.Size(required), load.Size(available), remedy)
	e.RequiredBytes, e.AvailableBytes = required, available
	return e
}
