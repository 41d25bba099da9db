package ota

import "time"

// progressGap and a hundredth of the total are how far the shown progress may lag.
// Each change goes out on the link that the transfer needs.
const progressGap = 10 * time.Second

// show sets the task's status, but for its progress, and reports whether that is news.
func (a *attempt) show(s Status) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	old := a.task.shown
	if s.Progress = old.Progress; s == old {
		return false
	}
	a.task.shown = s
	a.o.Changed()
	return true
}

// showEvent shows the phase that an event leads to, without recording it.
func (a *attempt) showEvent(e event, reason string, retrying bool) {
	r, err := after(a.known(), e, reason)
	if err == nil && a.show(Status{Phase: Phase(r.Phase), Reason: r.Reason, Retrying: retrying}) {
		a.log(r)
	}
}

// showWaiting takes nil for a source that answers.
func (a *attempt) showWaiting(err error) {
	if err == nil {
		a.show(a.working)
	} else {
		a.showEvent(stalled, "waiting for a source: "+err.Error(), false)
	}
}

func (a *attempt) addProgress(done, fetched int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	p := &a.progress
	p.Done, p.Fetched = p.Done+done, p.Fetched+fetched
	if p.Done == p.Total || p.Done-a.task.shown.Done > p.Total/100 || time.Since(a.shownAt) > progressGap {
		a.task.shown.Progress, a.shownAt = *p, time.Now()
	}
}
