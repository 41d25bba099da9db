// Package models runs jobs on stored models, which it loads, lends and evicts.
package models

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/store"
)

// Models is a job.Runner for every op but cancel. It is safe for concurrent use.
type Models struct {
	// MaxResult, if set before any job, is the bytes of JSON past which vectors are not worth making.
	MaxResult int

	store  *store.Store
	device load.Device
	// loading is held throughout a load or an unload, so that one happens at a time.
	loading chan struct{}

	mu         sync.Mutex
	loaded     []*instance                // least recently used first
	arriving   *instance                  // admitted, and being read
	stated     map[string]job.LoadOptions // by load jobs; it outlasts an eviction
	candidates []store.Manifest           // on trial, and so not in the store
	listed     []store.Manifest           // at the last Refresh
	observer   func()
	transfers  int64 // bytes that updates hold
	jobs       ledger
	budget     load.Budget
	budgetTime time.Time // when it was read
	short      bool      // other programs have taken memory that was promised
}

// New returns Models with none loaded.
func New(s *store.Store, d load.Device) *Models {
	return &Models{store: s, device: d, loading: make(chan struct{}, 1), stated: map[string]job.LoadOptions{}, jobs: newLedger()}
}

// Close unloads every model. No job may be running.
func (m *Models) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.drop(func(*instance) bool { return true })
}

// Run implements job.Runner.
func (m *Models) Run(ctx context.Context, r job.Request, emit func(job.Event)) (job.Result, error) {
	manifest, err := m.choose(ctx, r)
	if err != nil {
		return job.Result{}, err
	}
	result := job.Result{Model: new(Identify(manifest)), Timings: &job.Timings{}}
	if r.Op == job.Unload {
		return result, m.unload(ctx, r.Model)
	}
	if err := m.checkConstraint(r, manifest.Ref()); err != nil {
		return result, err
	}
	began := time.Now()
	in, err := m.lease(ctx, manifest, r.LoadOptions)
	if err != nil {
		return result, err
	}
	defer m.release(in)
	result.Timings.LoadMS = time.Since(began).Milliseconds()
	emit(job.Event{Kind: job.Loaded})
	if r.Op == job.Load {
		result.Shape = m.Shape(manifest.Ref())
		return result, nil
	}
	defer in.tidy()
	w := &work{in, m, r, result, emit}
	err = kindOf(manifest).run(w, ctx)
	return w.result, err
}

// Pin returns r with its model as name@version. An unload keeps a bare name,
// which means every version. It refuses a job that memory has no room for.
func (m *Models) Pin(ctx context.Context, r job.Request) (job.Request, error) {
	if r.Op == job.Cancel {
		return r, nil
	}
	manifest, err := m.choose(ctx, r)
	if err != nil {
		return r, err
	}
	if r.Op != job.Unload {
		r.Model = manifest.Ref()
	}
	return r, m.checkRoom(r, manifest)
}

// Width returns how many jobs name@version runs at once: 1 until it is loaded.
func (m *Models) Width(ref string) int {
	if shape := m.Shape(ref); shape != nil {
		return shape.MaxBatchSize
	}
	return 1
}

// Shape returns how name@version is loaded, or nil.
func (m *Models) Shape(ref string) *job.Shape {
	m.mu.Lock()
	defer m.mu.Unlock()
	in := m.find(ref)
	if in == nil {
		return nil
	}
	shape := in.plan.Shape()
	shape.Pinned = m.pinned(in)
	return shape
}

// Refresh returns the stored models, and unloads idle ones that have been removed.
func (m *Models) Refresh(ctx context.Context) ([]store.Manifest, error) {
	m.mu.Lock() // or a model added and loaded after the listing would seem removed
	defer m.mu.Unlock()
	stored, err := m.store.List(ctx)
	if err != nil {
		return nil, err
	}
	m.drop(func(in *instance) bool {
		return in.users == 0 && !lists(stored, in.manifest) && !lists(m.candidates, in.manifest)
	})
	if m.observer != nil && !slices.Equal(stored, m.listed) {
		m.observer()
	}
	m.listed = stored
	return stored, nil
}

// Observe makes Refresh call changed, which must not block, when the stored models differ.
func (m *Models) Observe(changed func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.observer = changed
}

func lists(all []store.Manifest, one store.Manifest) bool {
	return slices.ContainsFunc(all, func(m store.Manifest) bool {
		return m.Name == one.Name && m.Version == one.Version && m.Digest == one.Digest
	})
}

// Identify returns the part of a manifest that results carry.
func Identify(m store.Manifest) job.Model {
	return job.Model{Name: m.Name, Version: m.Version, Digest: m.Digest}
}

func (m *Models) locate(ctx context.Context, ref string) (string, error) {
	manifest, err := m.resolve(ctx, ref)
	if err != nil {
		return "", err
	}
	return m.store.Path(manifest), nil
}

// resolve asks the store every time, since other processes change it.
func (m *Models) resolve(ctx context.Context, ref string) (store.Manifest, error) {
	manifest, err := m.store.Resolve(ctx, ref)
	if errors.Is(err, store.ErrUnknownModel) {
		err = job.Errorf(job.UnknownModel, "%v", err)
	}
	m.adoptRequest(manifest)
	return manifest, err
}
