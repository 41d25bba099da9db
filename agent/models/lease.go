package models

import (
	"context"
	"errors"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
	"sync"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/store"
)

// An instance is a loaded model.
type instance struct {
	load.Loaded
	manifest store.Manifest
	plan     load.Plan
	users    int // guarded by Models.mu
	tidied   sync.Once
}

// tidy returns the load's garbage to the system. It takes a core for some
// milliseconds, which the first token should not wait for.
func (in *instance) tidy() { in.tidied.Do(func() { go debug.FreeOSMemory() }) }

// lease returns a model that stays loaded until it is released.
func (m *Models) lease(ctx context.Context, manifest store.Manifest, o job.LoadOptions) (*instance, error) {
	ref, anyShape := manifest.Ref(), func(load.Plan) bool { return o == job.LoadOptions{} }
	if in := m.borrow(ref, anyShape); in != nil {
		return in, nil
	}
	unlock, err := m.lockLoading(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if in := m.borrow(ref, anyShape); in != nil {
		return in, nil
	}
	in, err := m.obtain(ctx, manifest, o)
	if err != nil {
		return nil, err
	}
	if err := m.remember(ctx, manifest, m.completed(ref, o)); err != nil {
		m.release(in)
		return nil, err
	}
	return in, nil
}

func (m *Models) lockLoading(ctx context.Context) (unlock func(), err error) {
	if ctx.Value(holdsLoading{}) != nil {
		return func() {}, nil
	}
	select {
	case m.loading <- struct{}{}:
		return func() { <-m.loading }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// obtain validates a load, and carries it out unless the model is loaded that way already.
func (m *Models) obtain(ctx context.Context, manifest store.Manifest, o job.LoadOptions) (*instance, error) {
	r, err := m.open(ctx, manifest.Ref(), o)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	if in := m.borrow(manifest.Ref(), r.MetBy); in != nil {
		return in, nil
	}
	in := &instance{manifest: manifest}
	if err := m.reserve(in, r); err != nil {
		return nil, err
	}
	in.Loaded, err = m.device.Load(r, in.plan)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.arriving = nil; err != nil {
		m.boundHeap()
		return nil, err
	}
	m.lend(in)
	return in, nil
}

// open validates a load, completed from earlier ones. A draft model changes no answer, so the load
// does without one that only they named, and that has since been removed or has become unsuitable.
func (m *Models) open(ctx context.Context, ref string, stated job.LoadOptions) (*load.Request, error) {
	o, locate := m.completed(ref, stated), func(ref string) (string, error) { return m.locate(ctx, ref) }
	r, err := load.Open(ref, o, locate)
	if stated.Drafting == nil && errors.Is(err, job.UnsupportedDraftingPlan) {
		o.Drafting = nil
		return load.Open(ref, o, locate)
	}
	return r, err
}

func (m *Models) borrow(ref string, suits func(load.Plan) bool) *instance {
	m.mu.Lock()
	defer m.mu.Unlock()
	in := m.find(ref)
	if in == nil || !suits(in.plan) {
		return nil
	}
	m.lend(in)
	return in
}

func (m *Models) lend(in *instance) {
	in.users++
	m.touch(in)
}

func (m *Models) release(in *instance) {
	m.mu.Lock()
	defer m.mu.Unlock()
	in.users--
	m.touch(in)
}

// touch makes in the most recently used.
func (m *Models) touch(in *instance) {
	m.loaded = append(slices.DeleteFunc(m.loaded, func(other *instance) bool { return other == in }), in)
}

// reserve admits a load and counts its memory, in one step. Only then does it
// unload the model's old instance, and the idle models that the plan calls for.
func (m *Models) reserve(in *instance, r *load.Request) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	old := m.find(in.manifest.Ref())
	if old != nil && old.users > 0 {
		return inUse(old)
	}
	use, rivals := m.withoutRivals(m.use(old), []arrival{{in, r}})
	a, err := m.device.Admit(r, use)
	if err != nil {
		return err
	}
	m.drop(func(in *instance) bool { return in == old })
	m.evict(append(rivals, a.Evict...))
	in.plan, m.arriving = a.Plan, in
	m.setBudget(a.Budget)
	return nil
}

// unload takes name@version, or a name for all of its versions.
func (m *Models) unload(ctx context.Context, ref string) error {
	unlock, err := m.lockLoading(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	meant := func(other string) bool { return other == ref || strings.HasPrefix(other, ref+"@") }
	for _, in := range m.loaded {
		if meant(in.manifest.Ref()) && in.users > 0 {
			return inUse(in)
		}
	}
	if err := m.store.Unpin(ctx, ref); err != nil {
		return pinFailed(err)
	}
	m.drop(func(in *instance) bool { return meant(in.manifest.Ref()) })
	maps.DeleteFunc(m.stated, func(ref string, _ job.LoadOptions) bool { return meant(ref) })
	return nil
}

func inUse(in *instance) error {
	return job.Errorf(job.ModelInUse, "%s is running a job; try again when that has ended", in.manifest.Ref())
}

func (m *Models) find(ref string) *instance {
	if at := slices.IndexFunc(m.loaded, func(in *instance) bool { return in.manifest.Ref() == ref }); at >= 0 {
		return m.loaded[at]
	}
	return nil
}

// drop unloads the chosen models, tokenizers included, before it returns.
func (m *Models) drop(chosen func(*instance) bool) {
	before := len(m.loaded)
	m.loaded = slices.DeleteFunc(m.loaded, func(in *instance) bool {
		if !chosen(in) {
			return false
		}
		in.Close()
		return true
	})
	if len(m.loaded) < before {
		debug.FreeOSMemory()
		m.boundHeap()
	}
}
