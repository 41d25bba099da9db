package ota

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pipit/pipit/store"
)

// A final error is a refusal that trying again would not change.
type final struct{ error }

func finalf(format string, args ...any) error { return final{fmt.Errorf(format, args...)} }

// An attempt takes an offer as far as it will go.
type attempt struct {
	*Updater
	offer
	task *task

	// Updater.mu guards these.
	progress Progress
	working  Status // what to show while the source answers
	shownAt  time.Time
}

func (a *attempt) known() store.Release { return a.book.record(a.name, a.entry.Version) }

func (a *attempt) pursue(ctx context.Context) error {
	if a.fault != nil {
		return final{a.fault}
	}
	if r := a.known(); r.ID != "" && r.ID != a.manifest.ID() && !Phase(r.Phase).unfinished() {
		return finalf("this device has had a different release as %s; give this one a higher version", ref(r))
	}
	if a.order != nil {
		if err := a.obey(ctx); err != nil || a.order.Act == Rollback {
			return err
		}
	}
	r := a.known()
	switch phase := Phase(r.Phase); {
	case phase.Blocked():
		return nil
	case a.via != viaRepair && !a.serving():
		return a.install(ctx)
	case a.book.damaged(r):
		return a.repair(ctx)
	}
	return nil
}

// serving reports whether the release is whole in the store, and what its name stands for.
func (a *attempt) serving() bool {
	r := a.known()
	return Phase(r.Phase).Serves() && len(a.book.models(r)) == len(a.manifest.Files)
}

// obey carries out an order once. An order is old if the device has since
// carried out one with a later stamp, or activated a release with one.
func (a *attempt) obey(ctx context.Context) error {
	r := a.known()
	if a.order.Stamp == r.Stamp {
		return nil
	}
	if a.order.Stamp <= a.book.stamp(a.name) {
		return finalf("the order is older than the last signed act on %s, and may be a replay; give it again, on a computer whose clock is right", a.name)
	}
	r.ID, r.Stamp = a.manifest.ID(), a.order.Stamp
	switch {
	case a.order.Act == Rollback:
		return a.recall(ctx, r)
	case a.serving():
		return a.o.Store.SaveRelease(ctx, r)
	}
	r.Strikes = 0
	return a.record(ctx, r, retried, "")
}

func (a *attempt) recall(ctx context.Context, r store.Release) error {
	if a.serving() && !a.book.hasPrevious(a.name) {
		return finalf("this device has no earlier version of %s to go back to; roll one out with --retry", a.name)
	}
	return a.host.Switch(ctx, func() error { return a.withdraw(ctx, r, recalled, "an operator rolled it back") })
}

// checkVersion refuses what is not newer than all that the name has been, unless
// it was taken up already, which an order may have allowed.
func (a *attempt) checkVersion(ctx context.Context) error {
	last, err := a.o.Store.LastVersion(ctx, a.name)
	if err != nil {
		return err
	}
	r := a.known()
	underWay := Phase(r.Phase).unfinished() && r.ID == a.manifest.ID()
	// The last one may have been removed by hand, or added by hand with this very content.
	again := r.Version == last && (Phase(r.Phase).Serves() || slices.Contains(store.Serving(a.book.stored, a.name), last))
	if r.Version <= last && !underWay && !again {
		return a.tooOld(last)
	}
	if err = a.o.Store.CheckVersions(ctx, a.manifest.Models()); errors.Is(err, store.ErrVersionTaken) {
		return final{err}
	}
	return err
}

func (a *attempt) tooOld(last int) error {
	if a.book.record(a.name, last).ID == "" {
		return finalf("%s is older than or the same as version %d, which `model add` made on this device; release it with --version %d or higher", a.manifest.Ref(), last, int64(last)+1)
	}
	return finalf("%s is older than or a replay of version %d, which this device has had; release a higher version, or order it with --retry", a.manifest.Ref(), last)
}

// conclude shows an attempt's outcome, and sets the time of the next if one is needed.
func (a *attempt) conclude(ctx context.Context, err error) {
	if err != nil && ctx.Err() != nil {
		return
	}
	_, isFinal := errors.AsType[final](err)
	_, isBad := errors.AsType[badSource](err)
	stuck, isStall := errors.AsType[stall](err)
	a.task.stuck = stuck.object
	switch {
	case err == nil:
		a.show(Status{})
	case isStall && !isBad:
		a.showWaiting(err)
		a.retryWithin(a.pacing.lastWait)
		return
	default:
		a.showEvent(refused, err.Error(), !isFinal)
	}
	if err != nil && !isFinal {
		a.retryWithin(a.pacing.lastRefusal)
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.task.done = true
}

func (a *attempt) retryWithin(longest time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.task.pause = min(max(2*a.task.pause, 4*a.pacing.firstPause), longest)
	a.task.due = time.Now().Add(jitter(a.task.pause))
}
