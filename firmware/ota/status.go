package ota

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/pipit/pipit/store"
)

// These keep the statuses within a last will's 64 KiB, whatever is offered.
const (
	maxStatuses    = 40
	maxReasonRunes = 500
	maxRefusals    = 4 // remembered after their offers have gone
)

// Status is where one release stands on a device.
type Status struct {
	Name     string `json:"name,omitempty"`
	Version  int    `json:"version,omitempty"`
	Phase    Phase  `json:"phase"`
	Reason   string `json:"reason,omitempty"`
	Retrying bool   `json:"retrying,omitempty"` // a refusal whose cause may pass
	Offer    string `json:"offer,omitempty"`    // the ID of the entry that this answers
	Via      Origin `json:"via,omitempty"`
	Progress
}

// Progress counts the bytes of a transfer.
type Progress struct {
	Done    int64 `json:"done_bytes,omitempty"` // in place, from wherever
	Total   int64 `json:"total_bytes,omitempty"`
	Fetched int64 `json:"fetched_bytes,omitempty"` // from the source, since the offer or the agent's start
}

func brief(reason string) string { return fmt.Sprintf("%.*s", maxReasonRunes, reason) }

// Statuses returns the releases that serve, the latest that went wrong, and the answer to each offer.
func (u *Updater) Statuses() []Status {
	u.mu.Lock()
	defer u.mu.Unlock()
	all := u.book.statuses()
	// A repair's key sorts after its name, and so has the last word.
	for _, key := range slices.Sorted(maps.Keys(u.tasks)) {
		all = u.tasks[key].report(all, u.book)
	}
	all = append(all, u.refusals...)
	if len(u.o.Keys) == 0 {
		all = slices.Insert(all, 0, Status{Phase: Off, Reason: "updates are off, since no key is trusted; start the agent with --trust"})
	}
	return all[:min(len(all), maxStatuses)]
}

// report adds what the task has to say. It replaces what is said of the same
// release, but for a refusal, which may be of a forgery.
func (t *task) report(all []Status, b book) []Status {
	s := t.shown
	s.Name, s.Version, s.Offer, s.Via = t.name, t.entry.Version, t.entry.ID, t.via
	at := slices.IndexFunc(all, func(o Status) bool { return o.Name == s.Name && o.Version == s.Version && o.Phase != Refused })
	if s.Phase == none {
		record := b.record(s.Name, s.Version)
		s.Phase, s.Reason = Phase(record.Phase), record.Reason
	}
	switch {
	case at < 0 || s.Phase == Refused:
		return append(all, s)
	case s.Phase != Offered:
		s.Offer, s.Via = cmp.Or(s.Offer, all[at].Offer), cmp.Or(all[at].Via, s.Via)
		all[at] = s
	}
	return all
}

func (b book) statuses() (all []Status) {
	for i, r := range b.records {
		serving := store.Serving(b.stored, r.Name)
		serves := len(serving) > 0 && serving[0] == r.Version && Phase(r.Phase).Serves()
		latest := i+1 == len(b.records) || b.records[i+1].Name != r.Name
		if serves || (latest && Phase(r.Phase).Blocked()) {
			all = append(all, Status{Name: r.Name, Version: r.Version, Phase: Phase(r.Phase), Reason: r.Reason})
		}
	}
	return all
}
