package ota

import (
	"maps"
	"slices"
	"time"
)

// Offer replaces what an origin desires. Offers of a stage add up instead; each lasts until one
// without a release takes it back, a group's entry for the name changes, or an empty Desired ends them all.
func (u *Updater) Offer(via Origin, d Desired) {
	u.mu.Lock()
	defer u.mu.Unlock()
	old, offers := u.offers[via], map[string]offer{}
	if via == ViaStage && len(d.Releases) > 0 && len(old)+len(d.Releases) <= MaxNames {
		maps.Copy(offers, old)
	}
	for name, e := range d.Releases {
		switch known, ok := old[name]; {
		case ok && known.entry == e:
			offers[name] = known
		case via == ViaStage && e.Release == Signed{}:
			delete(offers, name)
		default:
			if offers[name] = u.read(name, via, e); via.isGroup() {
				delete(u.offers[ViaStage], name)
			}
		}
	}
	u.offers[via] = offers
	u.choose()
}

// Unreadable reports desired state that could not be parsed. What was offered before stands.
func (u *Updater) Unreadable(via Origin, err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.remember(Status{Phase: Refused, Reason: brief(err.Error()), Via: via})
	u.o.Changed()
}

// choose gives each name a task for its best offer.
func (u *Updater) choose() {
	best := map[string]offer{}
	for _, via := range slices.Backward(slices.Sorted(maps.Keys(u.offers))) { // of equals, a group's comes before the folder's
		for name, o := range u.offers[via] {
			if rival, ok := best[name]; !ok || slices.Compare(o.rank(), rival.rank()) > 0 {
				best[name] = o
			}
		}
	}
	for key, t := range u.tasks {
		if o := best[key]; o.name != "" && o.entry == t.entry {
			t.via = o.via
			delete(best, key)
		} else if t.via != viaRepair {
			u.dismiss(key)
		}
	}
	for name, o := range best {
		u.tasks[name] = newTask(o)
		// An order waits for no transfer, and no release waits for another's source.
		if t := u.current; o.fault == nil && t != nil && (o.order != nil || t.shown.Phase == Waiting) {
			t.due = time.Now()
			t.cancel()
		}
	}
	u.wake.raise()
	u.o.Changed()
}

func newTask(o offer) *task { return &task{offer: o, shown: Status{Phase: Offered}} }

// dismiss ends a task. A refusal stays on show, since a rollout takes a refused offer back.
func (u *Updater) dismiss(key string) {
	t := u.tasks[key]
	if t == u.current {
		t.cancel()
	}
	if t.shown.Phase == Refused {
		u.remember(Status{Name: t.name, Version: t.entry.Version, Phase: Refused, Reason: t.shown.Reason})
	}
	delete(u.tasks, key)
}

func (u *Updater) remember(refusal Status) {
	u.forget(refusal.Name)
	u.refusals = append(u.refusals[max(len(u.refusals)+1-maxRefusals, 0):], refusal)
}

func (u *Updater) forget(name string) {
	u.refusals = slices.DeleteFunc(u.refusals, func(s Status) bool { return s.Name == name })
}
