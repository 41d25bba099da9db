package ota

import (
	"context"
	"fmt"
	"slices"

	"github.com/pipit/pipit/store"
)

// A book is a reading of the store. It is replaced, never changed.
type book struct {
	records []store.Release
	stored  []store.Manifest
}

func ref(r store.Release) string { return fmt.Sprintf("%s@%d", r.Name, r.Version) }

// record returns one without a phase for a release that is new.
func (b book) record(name string, version int) store.Release {
	if at := slices.IndexFunc(b.records, func(r store.Release) bool { return r.Name == name && r.Version == version }); at >= 0 {
		return b.records[at]
	}
	return store.Release{Name: name, Version: version}
}

// stamp returns that of the latest signed act that was carried out on a name.
func (b book) stamp(name string) (latest int64) {
	for _, r := range b.records {
		if r.Name == name {
			latest = max(latest, r.Stamp)
		}
	}
	return latest
}

// models returns those that a release has in the store.
func (b book) models(r store.Release) []store.Manifest {
	return slices.DeleteFunc(slices.Clone(b.stored), func(m store.Manifest) bool { return m.Release != r.Name || m.Version != r.Version })
}

func (b book) damaged(r store.Release) bool {
	return slices.ContainsFunc(b.models(r), func(m store.Manifest) bool { return m.Damaged && !m.Withdrawn })
}

func (b book) hasPrevious(name string) bool { return len(store.Serving(b.stored, name)) > 1 }

// hasSuccessor reports whether another release of r's name is being installed.
func (b book) hasSuccessor(r store.Release) bool {
	return slices.ContainsFunc(b.records, func(o store.Release) bool { return o.Name == r.Name && Phase(o.Phase) == Downloading })
}

// others returns the records of r's name, but for its own, that an event changes.
func (b book) others(r store.Release, e event, chosen func(version int) bool) (changed []store.Release) {
	for _, other := range b.records {
		if other.Name == r.Name && other.Version != r.Version && chosen(other.Version) {
			if other, err := after(other, e, ""); err == nil {
				changed = append(changed, other)
			}
		}
	}
	return changed
}

func (u *Updater) reread(ctx context.Context) (err error) {
	var b book
	if b.records, err = u.o.Store.Releases(); err != nil {
		return err
	}
	if b.stored, err = u.o.Store.List(ctx); err != nil {
		return err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.book = b
	u.o.Changed()
	return nil
}

// advance takes a release through a transition, which save writes. Once begun it is not interrupted.
func (u *Updater) advance(ctx context.Context, r store.Release, e event, reason string, save func(context.Context, store.Release) error) error {
	ctx = context.WithoutCancel(ctx)
	r, err := after(r, e, reason)
	if err == nil {
		err = save(ctx, r)
	}
	if err != nil {
		return err
	}
	u.log(r)
	return u.reread(ctx)
}

// record is advance for a transition that changes no models.
func (u *Updater) record(ctx context.Context, r store.Release, e event, reason string) error {
	return u.advance(ctx, r, e, reason, u.o.Store.SaveRelease)
}

// withdraw is advance for a transition that puts the previous version back.
func (u *Updater) withdraw(ctx context.Context, r store.Release, e event, reason string) error {
	defer u.settle.raise()
	serving := store.Serving(u.book.stored, r.Name)
	previous := u.book.others(r, restored, func(version int) bool { return len(serving) > 1 && serving[0] == r.Version && serving[1] == version })
	return u.advance(ctx, r, e, reason, func(ctx context.Context, r store.Release) error {
		return u.o.Store.Withdraw(ctx, r.Name, r.Version, append(previous, r)...)
	})
}

func (u *Updater) log(r store.Release) {
	if r.Reason == "" {
		u.o.Log.Info("update", "release", ref(r), "phase", r.Phase)
	} else {
		u.o.Log.Warn("update", "release", ref(r), "phase", r.Phase, "reason", r.Reason)
	}
}
