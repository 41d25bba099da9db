package ota

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pipit/pipit/store"
)

// A Stop is how the program's previous run ended. Its value is the strikes that it earns.
type Stop int

// The kinds of stop.
const (
	Orderly     Stop = 0
	Unexplained Stop = 1 // killed, or the power was cut
	Fault       Stop = 2 // it crashed, and said so

	strikesToCondemn = 3
	// strikesWithSuccessor is for kills while a newer version is on its way, which may be their cause or their cure.
	strikesWithSuccessor = 20
)

const folderPoll = 5 * time.Second

// Recover holds a stop against the release that was on trial, or else those on
// probation, and rolls back any that has earned it. Call it before any model is loaded.
func (u *Updater) Recover(ctx context.Context, stop Stop) (err error) {
	suspect := Probation
	if slices.ContainsFunc(u.book.records, func(r store.Release) bool { return Phase(r.Phase) == Trial }) {
		suspect = Trial
	}
	for _, r := range u.book.records {
		if stop != Orderly && Phase(r.Phase) == suspect {
			err = errors.Join(err, u.strike(ctx, r, stop))
		}
	}
	return err
}

func (u *Updater) strike(ctx context.Context, r store.Release, stop Stop) error {
	limit := strikesToCondemn
	if stop == Unexplained && Phase(r.Phase) == Probation && u.book.hasSuccessor(r) {
		limit = strikesWithSuccessor
	}
	r.Strikes += int(stop)
	reason := fmt.Sprintf("the agent crashed or was killed repeatedly during %s", r.Phase)
	switch {
	case r.Strikes < limit:
		return u.record(ctx, r, crashed, "")
	case Phase(r.Phase) == Trial:
		return errors.Join(u.record(ctx, r, condemned, reason), u.o.Store.DiscardInbox(r.Name))
	case u.book.hasPrevious(r.Name):
		return u.withdraw(ctx, r, condemned, reason)
	}
	return u.reprieve(ctx, r, reason)
}

// reprieve keeps a name's only version. Without its pins it cannot keep the agent from starting.
func (u *Updater) reprieve(ctx context.Context, r store.Release, reason string) (err error) {
	for _, m := range u.book.models(r) {
		err = errors.Join(err, u.o.Store.Unpin(ctx, m.Ref()))
	}
	return errors.Join(err, u.record(ctx, r, crashed, reason+"; with no version to go back to, this one stays, and is not pinned"))
}

// review ends the probations that are over, and sets up repairs.
func (u *Updater) review(ctx context.Context) error {
	err := u.reread(ctx)
	proven := map[string]time.Time{}
	for _, r := range u.book.records {
		if Phase(r.Phase) != Probation {
			continue
		}
		if at, known := u.proven[ref(r)]; !known {
			proven[ref(r)] = time.Now().Add(u.o.Probation)
		} else if time.Now().Before(at) {
			proven[ref(r)] = at
		} else if failure := u.record(ctx, r, survived, ""); failure != nil {
			proven[ref(r)], err = time.Now().Add(time.Minute), failure
		}
	}
	u.proven = proven
	u.planRepairs()
	return err
}

// planRepairs keeps a task for each damaged release, made from the entry that
// brought it. That was verified then, by a key that may have been retired since.
func (u *Updater) planRepairs() {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, r := range u.book.records {
		if !u.book.damaged(r) || len(u.o.Keys) == 0 {
			delete(u.tasks, ref(r))
		} else if u.tasks[ref(r)] == nil {
			o := offer{name: r.Name, via: viaRepair}
			if o.fault = json.Unmarshal([]byte(r.Offer), &o.entry); o.fault == nil {
				o.manifest, o.fault = ParseManifest(o.entry.Release.Text)
			}
			o.entry.ID = ""
			u.tasks[ref(r)] = newTask(o)
		}
	}
}

// collect removes obsolete versions after each change, until ctx ends.
func (u *Updater) collect(ctx context.Context) {
	for {
		select {
		case <-u.settle:
		case <-ctx.Done():
			return
		}
		if removed, err := u.collectOnce(ctx); err != nil && ctx.Err() == nil {
			u.o.Log.Error("cannot remove old versions", "error", err)
		} else if len(removed) > 0 {
			u.o.Log.Info("removed old versions", "models", removed)
		}
	}
}

// collectOnce lists before it waits: what turns obsolete later may have newer jobs.
func (u *Updater) collectOnce(ctx context.Context) ([]string, error) {
	stored, err := u.o.Store.List(ctx)
	if err != nil {
		return nil, err
	}
	needed, err := u.host.Settle(ctx)
	if err != nil {
		return nil, err
	}
	return u.o.Store.Collect(ctx, slices.DeleteFunc(store.Obsolete(stored), func(m store.Manifest) bool { return slices.Contains(needed, m.Ref()) }))
}

// watchFolder offers the latest release of each name in the folder, which may come and go.
func (u *Updater) watchFolder(ctx context.Context) {
	var offered map[string]Entry
	for ; ctx.Err() == nil; sleep(ctx, folderPoll) {
		if found := u.o.Folder.latest(); !maps.Equal(found, offered) {
			offered = found
			u.Offer(ViaFolder, Desired{found})
		}
	}
}

func (d Folder) latest() map[string]Entry {
	found := map[string]Entry{}
	all, _ := d.Versions() // no stick is in
	names := slices.Sorted(maps.Keys(all))
	for _, name := range names[:min(len(names), MaxNames)] {
		version := slices.Max(all[name])
		signed, _ := d.Read(name, version) // then it is refused for want of a signature
		found[name] = Entry{Version: version, Release: signed}
	}
	return found
}
