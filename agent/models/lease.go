package models

import (
	"cmp"
	"context"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
	"sync"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/decode"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/store"
)

// An instance is a loaded model.
type instance struct {
	load.Loaded
	manifest store.Manifest
	plan     load.Plan
	engine   *decode.Engine
	users    int // guarded by Models.mu
	tidied   sync.Once
}

func (in *instance) shape() *job.Shape {
	return &job.Shape{Context: in.plan.Context, MaxBatchSize: in.plan.Sequences, MemoryBytes: in.plan.Bytes}
}

func (in *instance) satisfies(want model.Options) bool {
	have := in.plan.Options
	return cmp.Or(want.Context, have.Context) == have.Context && cmp.Or(want.Sequences, have.Sequences) == have.Sequences
}

// tidy returns the load's garbage to the system. It takes a core for some
// milliseconds, which the first token should not wait for.
func (in *instance) tidy() { in.tidied.Do(func() { go debug.FreeOSMemory() }) }

// lease returns a model that stays loaded until it is released.
func (m *Models) lease(ctx context.Context, manifest store.Manifest, want model.Options) (*instance, error) {
	if in := m.borrow(manifest.Ref(), want); in != nil {
		return in, nil
	}
	select {
	case m.loading <- struct{}{}:
		defer func() { <-m.loading }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if in := m.borrow(manifest.Ref(), want); in != nil {
		return in, nil
	}
	return m.load(manifest, want)
}

func (m *Models) borrow(ref string, want model.Options) *instance {
	m.mu.Lock()
	defer m.mu.Unlock()
	in := m.find(ref)
	if in == nil || !in.satisfies(want) {
		return nil
	}
	m.lend(in, want)
	return in
}

// lend makes in the most recently used.
func (m *Models) lend(in *instance, want model.Options) {
	in.users++
	m.loaded = append(slices.DeleteFunc(m.loaded, func(other *instance) bool { return other == in }), in)
	if want != (model.Options{}) {
		m.stated[in.manifest.Ref()] = want
	}
}

func (m *Models) release(in *instance) {
	m.mu.Lock()
	defer m.mu.Unlock()
	in.users--
}

func (m *Models) load(manifest store.Manifest, want model.Options) (*instance, error) {
	c, err := checkpoint.Open(m.store.Path(manifest))
	if err != nil {
		return nil, job.Errorf(job.InvalidModel, `%v; add the model %s again`, err, manifest.Name)
	}
	defer func() { _ = c.Close() }()
	in := &instance{manifest: manifest}
	if in.plan, err = m.makeRoom(c, manifest.Ref(), want); err != nil {
		return nil, err
	}
	if in.Loaded, err = m.device.Load(c, in.plan); err != nil {
		return nil, err
	}
	in.engine = decode.New(in.Model, in.Tokenizer)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lend(in, want)
	return in, nil
}

// makeRoom admits a load. Only then does it unload the model's old instance,
// and the idle models that the plan calls for.
func (m *Models) makeRoom(c *checkpoint.Checkpoint, ref string, want model.Options) (load.Plan, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	old := m.find(ref)
	if old != nil && old.users > 0 {
		return load.Plan{}, inUse(old)
	}
	others, idle := m.others(old)
	plan, err := m.device.Admit(c, cmp.Or(want, m.stated[ref]), others)
	if err == nil {
		m.drop(func(in *instance) bool { return in == old || slices.Contains(idle[:plan.Evict], in) })
	}
	return plan, err
}

func (m *Models) others(except *instance) (others load.Others, idle []*instance) {
	for _, in := range m.loaded {
		if in == except {
			continue
		}
		others.Held += in.plan.Bytes
		if in.users == 0 {
			idle, others.Idle = append(idle, in), append(others.Idle, in.plan.Bytes)
		}
	}
	return others, idle
}

// unload takes name@version, or a name for all of its versions.
func (m *Models) unload(ref string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	meant := func(other string) bool { return other == ref || strings.HasPrefix(other, ref+"@") }
	for _, in := range m.loaded {
		if meant(in.manifest.Ref()) && in.users > 0 {
			return inUse(in)
		}
	}
	m.drop(func(in *instance) bool { return meant(in.manifest.Ref()) })
	maps.DeleteFunc(m.stated, func(ref string, _ model.Options) bool { return meant(ref) })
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
		in.engine.Close()
		in.Model.Close()
		in.Loaded, in.engine = load.Loaded{}, nil
		return true
	})
	if len(m.loaded) < before {
		debug.FreeOSMemory()
	}
}
