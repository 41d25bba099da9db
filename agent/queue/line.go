package queue

import (
	"math"
	"slices"

	"github.com/pipit/pipit/agent/job"
)

// A line decides when jobs start: strictly by priority, then by arrival. Jobs
// run together only on one model, where they share each pass over the weights.
// Two models would share nothing, and the busy one could not be evicted.
type line struct {
	width   func(model string) int
	waiting []*entry
	running []*entry
}

func (l *line) add(e *entry) {
	if e.request.Op == job.Cancel {
		close(e.turn)
		return
	}
	at := len(l.waiting)
	for at > 0 && l.waiting[at-1].rank() < e.rank() {
		at--
	}
	l.waiting = slices.Insert(l.waiting, at, e)
	l.advance()
}

func (l *line) remove(e *entry) {
	is := func(other *entry) bool { return other == e }
	l.waiting = slices.DeleteFunc(l.waiting, is)
	l.running = slices.DeleteFunc(l.running, is)
	l.advance()
}

// again puts a running job back before all that wait, to run alone.
func (l *line) again(e *entry) {
	e.suspect, e.turn = true, make(chan struct{})
	l.running = slices.DeleteFunc(l.running, func(other *entry) bool { return other == e })
	l.waiting = slices.Insert(l.waiting, 0, e)
	l.advance()
}

func (l *line) advance() {
	for len(l.waiting) > 0 && l.hasRoom(l.waiting[0]) {
		next := l.waiting[0]
		l.waiting = slices.Delete(l.waiting, 0, 1)
		l.running = append(l.running, next)
		close(next.turn)
	}
}

func (l *line) hasRoom(e *entry) bool {
	if len(l.running) == 0 {
		return true
	}
	first := l.running[0]
	return e.shares() && first.shares() && e.request.Model == first.request.Model &&
		len(l.running) < l.width(e.request.Model)
}

// shares tells whether other jobs may run beside this one. One that may have
// brought the agent down runs alone, so that only the culprit is given up on.
func (e *entry) shares() bool {
	return !e.suspect && slices.Contains([]job.Op{job.Generate, job.Embed, job.Transcribe}, e.request.Op)
}

func (e *entry) rank() int64 {
	if e.exclusive {
		return math.MaxInt64
	}
	return int64(e.request.Priority)
}
