// Package health keeps a device below its throttle point, and tells systemd that the agent is alive.
package health

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/pipit/pipit/hal"
)

// In °C. Between the two margins nothing changes, so that the number of threads settles.
const (
	easeMargin    = 4  // below the throttle point: fewer threads
	recoverMargin = 9  // more again
	coolMargin    = 15 // all at once
	reportStep    = 3  // a change that is worth a new state; sensors jitter by a degree or two
)

// The time between readings.
const (
	busyEvery = 3 * time.Second
	idleEvery = time.Minute
)

// Status is the device's heat, and what the agent does about it.
type Status struct {
	hal.Heat
	Easing  bool `json:"easing"`
	Threads int  `json:"threads"` // that models may use now
}

// Workers are threads whose number does not affect their results.
type Workers interface {
	Threads() int
	// Spare leaves so many of them idle.
	Spare(threads int)
}

// Options are a Governor's parts.
type Options struct {
	Read    func() (hal.Heat, bool)
	Limit   float64 // in place of the sensor's, if not 0
	Workers Workers
	Changed func() // called when Reported differs
	Log     *slog.Logger
}

// Governor takes threads away as the processor nears its throttle point.
type Governor struct {
	o Options

	mu       sync.Mutex
	threads  int
	reported *Status
}

// NewGovernor returns a Governor that has read nothing yet.
func NewGovernor(o Options) *Governor {
	return &Governor{o: o, threads: o.Workers.Threads()}
}

// Run governs until ctx ends. stirred gets a value when busy may have changed.
func (g *Governor) Run(ctx context.Context, busy func() bool, stirred <-chan struct{}) {
	for last := (time.Time{}); ; {
		working, every := busy(), idleEvery
		if working {
			every = busyEvery
		}
		if time.Since(last) >= every {
			g.step(working)
			last = time.Now()
		}
		select {
		case <-time.After(every - time.Since(last)):
		case <-stirred:
		case <-ctx.Done():
			return
		}
	}
}

// Now reads the sensors. It returns nil if they say nothing.
func (g *Governor) Now() *Status {
	heat, ok := g.o.Read()
	if !ok {
		return nil
	}
	heat.Limit = cmp.Or(g.o.Limit, heat.Limit)
	g.mu.Lock()
	defer g.mu.Unlock()
	return &Status{Heat: heat, Threads: g.threads, Easing: g.threads < g.o.Workers.Threads()}
}

// Reported returns the last status that differed enough from the one before, or nil.
func (g *Governor) Reported() *Status {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.reported
}

func (g *Governor) step(busy bool) {
	most, s := g.o.Workers.Threads(), g.Now()
	threads := most // without a reading, the system's own throttling is the guard
	if s != nil {
		threads = s.nextThreads(most, busy)
		s.Threads, s.Easing = threads, threads < most
	}
	g.o.Workers.Spare(most - threads)
	g.mu.Lock()
	before, news := g.reported, s.differs(g.reported)
	if g.threads = threads; news {
		g.reported = s
	}
	g.mu.Unlock()
	if news {
		g.announce(*cmp.Or(before, &Status{}), s)
		g.o.Changed()
	}
}

// nextThreads moves by a quarter of the threads. An idle agent is not what heats the device, and gives up none.
func (s *Status) nextThreads(most int, busy bool) int {
	step := (most + 3) / 4
	switch margin := s.Limit - s.Celsius; {
	case s.Limit == 0 || margin >= coolMargin:
		return most
	case margin >= recoverMargin:
		return min(s.Threads+step, most)
	case margin <= easeMargin && busy:
		return max(s.Threads-step, 1)
	}
	return s.Threads
}

func (s *Status) differs(before *Status) bool {
	if s == nil || before == nil {
		return s != before
	}
	asBefore := *s
	asBefore.Celsius, asBefore.Limit = before.Celsius, before.Limit
	return asBefore != *before || math.Abs(s.Celsius-before.Celsius) >= reportStep
}

func (g *Governor) announce(before Status, s *Status) {
	if s == nil {
		g.o.Log.Warn("the temperature can no longer be read")
		return
	}
	log := g.o.Log.With("temperature_c", s.Celsius, "throttle_c", s.Limit, "threads", s.Threads)
	switch {
	case s.Easing && !before.Easing:
		log.Warn("near the throttle point; easing off with fewer threads")
	case before.Easing && !s.Easing:
		log.Info("cooled down; using every thread again")
	}
	switch {
	case s.UnderVoltage && !before.UnderVoltage:
		log.Warn("the supply voltage is too low, which slows the CPU and can damage the card; use a stronger supply or a shorter cable")
	case s.Throttled && !before.Throttled:
		log.Warn("the system is throttling the CPU; improve its cooling")
	}
}
