package models

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/store"
)

// releaseRequest returns the load request that a model was released with.
func releaseRequest(manifest store.Manifest) (o job.LoadOptions) {
	_ = json.Unmarshal([]byte(manifest.Load), &o) // it is empty, or was parsed at admission
	return applicable(o, manifest)
}

// adoptRequest makes a release's load request the default for its model. Its pin
// was made at activation, and may have been undone since.
func (m *Models) adoptRequest(manifest store.Manifest) {
	if manifest.Load == "" {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, stated := m.stated[manifest.Ref()]; !stated {
		o := releaseRequest(manifest)
		o.Pin = nil
		m.stated[manifest.Ref()] = o
	}
}

// withoutRivals takes the idle other versions of released models out of use if
// the loads would suffer beside them, and returns them. Even a pinned one gives
// way, or jobs that were accepted before a switch would fail after it.
func (m *Models) withoutRivals(use load.Use, arrivals []arrival) (load.Use, []string) {
	var rivals []string
	var requests []*load.Request
	for _, a := range arrivals {
		requests = append(requests, a.request)
		for _, in := range m.loaded {
			if in.users == 0 && in.manifest.Name == a.manifest.Name && cmp.Or(in.manifest.Release, a.manifest.Release) != "" {
				rivals = append(rivals, in.manifest.Ref())
			}
		}
	}
	if len(rivals) == 0 || m.roomy(requests, use) {
		return use, nil
	}
	use.Models = slices.DeleteFunc(use.Models, func(h load.Holder) bool { return slices.Contains(rivals, h.Name) })
	return use, rivals
}

// roomy reports whether the loads get all beside use that they would get alone, and evict nothing.
func (m *Models) roomy(requests []*load.Request, use load.Use) bool {
	m.readBudget()
	beside, err := m.device.AdmitAll(requests, use, m.budget)
	if err != nil || len(beside.Evict) > 0 {
		return false
	}
	alone, err := m.device.AdmitAll(requests, load.Use{Jobs: use.Jobs}, m.budget)
	return err == nil && alone.Own == beside.Own
}

// Switch runs a change to the store's versions, pins or files while no model
// loads. Then it takes up the pins, and unloads what came from a mended file.
func (m *Models) Switch(ctx context.Context, change func() error) error {
	unlock, err := m.lockLoading(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	before, err := m.store.List(ctx)
	if err != nil {
		return err
	}
	if err := change(); err != nil {
		return err
	}
	after, err := m.store.List(context.WithoutCancel(ctx))
	if err != nil {
		return err
	}
	mended := slices.DeleteFunc(before, func(old store.Manifest) bool { return !old.Damaged || slices.Contains(after, old) })
	m.mu.Lock()
	defer m.mu.Unlock()
	m.drop(func(in *instance) bool { return in.users == 0 && lists(mended, in.manifest) })
	return m.readPins()
}

// readPins makes the pins in stated those of the store.
func (m *Models) readPins() error {
	pins, err := m.store.Pins()
	if err != nil {
		return err
	}
	for ref, o := range m.stated {
		o.Pin = nil
		m.stated[ref] = o
	}
	for _, pin := range pins {
		var o job.LoadOptions
		err = cmp.Or(err, json.Unmarshal(pin.Options, &o))
		m.stated[pin.Ref] = o
	}
	return err
}

// Retire unloads the idle, unpinned versions that releases have replaced, and
// loads the pinned models that gave way to them.
func (m *Models) Retire(ctx context.Context) error {
	stored, err := m.Refresh(ctx)
	if err != nil {
		return err
	}
	m.mu.Lock()
	m.drop(func(in *instance) bool { return in.users == 0 && !m.pinned(in) && replaced(stored, in.manifest) })
	maps.DeleteFunc(m.stated, func(ref string, _ job.LoadOptions) bool {
		return !slices.ContainsFunc(slices.Concat(stored, m.candidates), func(s store.Manifest) bool { return s.Ref() == ref })
	})
	m.mu.Unlock()
	return m.Restore(ctx)
}

func replaced(stored []store.Manifest, one store.Manifest) bool {
	name := cmp.Or(one.Release, one.Name)
	serving := store.Serving(stored, name)
	return lists(stored, one) && (len(serving) == 0 || serving[0] != one.Version) &&
		slices.ContainsFunc(stored, func(s store.Manifest) bool { return s.Release == name })
}

// Occupy counts the bytes of a transfer as in use, until release is called. They come out of no job's share.
func (m *Models) Occupy(bytes int64) (release func()) {
	add := func(bytes int64) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.transfers += bytes
	}
	add(bytes)
	return func() { add(-bytes) }
}
