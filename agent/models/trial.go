package models

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/store"
)

// holdsLoading marks the context of a trial that has Models.loading.
type holdsLoading struct{}

// A Trial is the test of versions that the store does not have yet.
type Trial struct {
	Candidates []store.Manifest
	// Test runs jobs, which find the candidates through its context.
	Test func(context.Context) error
	// Exclusive runs a task while no other job runs.
	Exclusive func(context.Context, func(context.Context) error) error
	// Activate puts the candidates in the store, with the options of those to pin, by name.
	Activate func(pins map[string][]byte) error
}

// inherited returns how a new version is to be loaded: as its release asks, and
// otherwise as the version that it replaces was.
func (m *Models) inherited(ctx context.Context, next store.Manifest) job.LoadOptions {
	var old job.LoadOptions
	if previous, err := m.resolve(ctx, next.Name); err == nil {
		if old = m.completed(previous.Ref(), old); previous.Quantization != next.Quantization {
			old.Quantization = nil
		}
	}
	return merged(releaseRequest(next), applicable(old, next))
}

func weighted(manifests []store.Manifest) []store.Manifest {
	return slices.DeleteFunc(slices.Clone(manifests), func(m store.Manifest) bool { return m.Architecture == store.Ensemble })
}

// AdmitRelease reports why new versions, given with their sketches by name, could
// not be loaded in the place of the current ones, beside the other pinned models.
func (m *Models) AdmitRelease(ctx context.Context, next []store.Manifest, sketches map[string][]byte) error {
	var requests []*load.Request
	for _, manifest := range weighted(next) {
		r, err := load.OpenSketch(sketches[manifest.Name], m.inherited(ctx, manifest))
		if err != nil {
			return err
		}
		requests = append(requests, r)
	}
	use := m.useBeside(next[0].Release)
	if len(requests) == 1 { // its refusal says what would fit
		_, err := m.device.Admit(requests[0], use)
		return err
	}
	budget, err := m.device.Budget()
	if err == nil {
		_, err = m.device.AdmitAll(requests, use, budget)
	}
	return err
}

// useBeside returns what stays loaded whatever a release needs.
func (m *Models) useBeside(release string) (use load.Use) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, in := range m.loaded {
		if m.pinned(in) && in.manifest.Name != release && in.manifest.Release != release {
			use.Models = append(use.Models, load.Holder{Name: in.manifest.Ref(), Plan: in.plan})
		}
	}
	return use
}

// Try tests the candidates and activates them. Where memory allows, jobs on the
// models that are loaded go on meanwhile. Otherwise they queue.
func (m *Models) Try(ctx context.Context, t Trial) (err error) {
	pins, dismiss := m.nominate(ctx, t.Candidates)
	defer func() { dismiss(err == nil) }()
	trying := store.WithCandidates(ctx, t.Candidates)
	if err = m.tryBeside(trying, t); errors.Is(err, job.InsufficientMemory) {
		err = t.Exclusive(ctx, func(ctx context.Context) error { return t.Test(store.WithCandidates(ctx, t.Candidates)) })
	}
	if err != nil {
		return err
	}
	return m.Switch(ctx, func() error { return t.Activate(pins) })
}

// nominate states the candidates' options, but for the pins, which need them stored.
func (m *Models) nominate(ctx context.Context, candidates []store.Manifest) (pins map[string][]byte, dismiss func(passed bool)) {
	pins, options := map[string][]byte{}, map[string]job.LoadOptions{}
	for _, c := range weighted(candidates) {
		o := m.inherited(ctx, c)
		if job.Or(o.Pin, false) {
			pins[c.Name] = job.Encode(o)
		}
		o.Pin = nil
		options[c.Ref()] = o
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.candidates = candidates
	maps.Copy(m.stated, options)
	return pins, m.dismiss
}

func (m *Models) dismiss(passed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.drop(func(in *instance) bool { return !passed && in.users == 0 && lists(m.candidates, in.manifest) })
	m.candidates = nil
}

// tryBeside keeps other models from loading, so that none is refused or cut down for the trial's sake.
func (m *Models) tryBeside(ctx context.Context, t Trial) error {
	unlock, err := m.lockLoading(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if err := m.checkRoomy(ctx, weighted(t.Candidates)); err != nil {
		return err
	}
	return t.Test(context.WithValue(ctx, holdsLoading{}, true))
}

func (m *Models) checkRoomy(ctx context.Context, candidates []store.Manifest) error {
	var requests []*load.Request
	for _, c := range candidates {
		r, err := load.Open(c.Ref(), m.completed(c.Ref(), job.LoadOptions{}), func(ref string) (string, error) { return m.locate(ctx, ref) })
		if err != nil {
			return err
		}
		defer r.Close()
		requests = append(requests, r)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.roomy(requests, m.use(nil)) {
		return job.InsufficientMemory
	}
	return nil
}
