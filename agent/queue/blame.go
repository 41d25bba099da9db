package queue

import (
	"context"
	"time"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/store"
)

// This file decides when to give up on a job. One that brings the agent down
// must not loop, yet a power cut must not fail an innocent one.
//
// A run is counted on disk before it starts, as if it had ended badly. An orderly
// stop takes that back, and progress takes back the stall. An entry's runs change
// under q.mu, so their writes reach the journal in order.

const (
	maxFaults  = 2 // with the job running alone
	maxStalls  = 5 // unexplained stops in a row, with no progress
	aloneAfter = 2 // runs that ended badly, after which a job runs by itself
)

// probation is how long the agent must stay up, idle, before a job's last run. Tests change it.
var probation = 5 * time.Second

// ended returns r after the run under way was cut short, by a recorded fault or not.
func ended(r store.Runs, fault bool) store.Runs {
	if fault {
		r.Starts, r.Stalls = max(r.Starts, aloneAfter), 0
		if r.Company == store.Alone {
			r.Faults++
		}
	}
	r.Company = store.NotRunning
	return r
}

// Blame settles the runs that were under way when the journal's last agent
// stopped, by a recorded fault or not. Call it before New.
func Blame(j *store.Journal, fault bool) error {
	records, err := j.Unfinished()
	for _, r := range records {
		if r.Runs.Company != store.NotRunning && err == nil {
			err = <-j.SetRuns(r.ID, ended(r.Runs, fault))
		}
	}
	return err
}

// verdict returns the failure of a job that is given up on, or nil.
func (q *Queue) verdict(e *entry) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch r := e.runs; {
	case r.Faults >= maxFaults:
		return job.Errorf(job.Crashed, "the agent faulted %d times with only this job running; its log has the details", r.Faults)
	case r.Stalls >= maxStalls:
		return job.Errorf(job.Crashed,
			"the agent stopped %d times in a row during this job, with no progress; check the device's power and memory", r.Stalls)
	}
	return nil
}

// holdBack delays the run that could condemn a job, which has the agent to itself. If the
// agent stops meanwhile, the cause lies elsewhere: so until begin, the journal shows no stalls.
func (q *Queue) holdBack(e *entry) error {
	q.mu.Lock()
	runs := e.runs
	last := runs.Stalls == maxStalls-1
	if runs.Stalls = 0; last {
		q.o.Journal.SetRuns(e.request.ID, runs)
	}
	q.mu.Unlock()
	if !last {
		return nil
	}
	q.o.Log.Warn("the agent keeps stopping during a job; waiting to see whether it stops without it", "id", e.request.ID, "wait", probation)
	select {
	case <-time.After(probation):
	case <-e.ctx.Done():
	}
	return context.Cause(e.ctx)
}

// begin counts a run, and returns once that is on disk.
func (q *Queue) begin(e *entry) error {
	q.mu.Lock()
	e.runs.Starts++
	e.runs.Stalls++
	e.runs.Company = store.Alone
	q.stalled[e] = true
	q.mu.Unlock()
	return q.persist(func() <-chan error {
		q.mu.Lock()
		defer q.mu.Unlock()
		for _, other := range q.line.running {
			if len(q.line.running) > 1 && other.runs.Company == store.Alone {
				if other.runs.Company = store.Together; other != e {
					q.record(other)
				}
			}
		}
		return q.record(e)
	})
}

// revise changes a job's runs, and starts to record them.
func (q *Queue) revise(e *entry, change func(r *store.Runs)) <-chan error {
	q.mu.Lock()
	defer q.mu.Unlock()
	change(&e.runs)
	return q.record(e)
}

// unbegin takes back a run that was stopped in good order.
func unbegin(r *store.Runs) {
	r.Starts, r.Stalls, r.Company = r.Starts-1, max(r.Stalls-1, 0), store.NotRunning
}

// stepped notes that a job has got clearly further than in any earlier run, which is
// progress. A first run records nothing, and later ones write ever more rarely.
func (q *Queue) stepped(e *entry, steps int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if r := &e.runs; r.Starts > 1 && steps > r.Reached+r.Reached/8 {
		r.Reached, r.Stalls = steps, 0
		q.record(e)
	}
}

// finishing is progress for every other job. Its writes share the sync of the result.
func (q *Queue) finishing(e *entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for other := range q.stalled {
		if other.runs.Stalls = 0; other != e {
			q.record(other)
		}
	}
	clear(q.stalled)
}

// record starts to write a job's runs. Only begin must wait for that: any other
// write that fails makes the count a little stricter.
func (q *Queue) record(e *entry) <-chan error {
	if e.request.Transient {
		done := make(chan error)
		close(done)
		return done
	}
	return q.o.Journal.SetRuns(e.request.ID, e.runs)
}
