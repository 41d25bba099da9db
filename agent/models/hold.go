package models

import (
	"context"
	"errors"
	"slices"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/store"
)

// Held is some models that stay loaded until Release, and a job.Runner for them
// whose emit may block.
type Held struct {
	models *Models
	leases []*instance
	bytes  int64
}

// An arrival is a model that has to be loaded.
type arrival struct {
	*instance
	request *load.Request
}

// Hold loads all of refs, and sets bytes aside beside them. It admits them as one:
// after a refusal, nothing has been loaded or unloaded. The options apply to each that has a use for them.
func (m *Models) Hold(ctx context.Context, refs []string, o job.LoadOptions, bytes int64) (*Held, error) {
	manifests := make([]store.Manifest, len(refs))
	for i, ref := range refs {
		var err error
		if manifests[i], err = m.resolve(ctx, ref); err != nil {
			return nil, err
		}
	}
	unlock, err := m.lockLoading(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	h, err := m.hold(ctx, manifests, o, bytes, false)
	if errors.Is(err, job.InsufficientMemory) { // one may have been loaded when it had the memory to itself
		return m.hold(ctx, manifests, o, bytes, true)
	}
	return h, err
}

// hold keeps the models that are loaded as they are, unless it may reshape them.
func (m *Models) hold(ctx context.Context, manifests []store.Manifest, o job.LoadOptions, bytes int64, reshape bool) (*Held, error) {
	h := &Held{models: m}
	missing, err := h.gather(ctx, manifests, o, reshape)
	for _, a := range missing {
		defer a.request.Close()
	}
	if err == nil {
		err = h.reserve(missing, bytes)
	}
	if err == nil {
		err = h.load(ctx, missing)
	}
	for _, manifest := range manifests {
		if o := applicable(o, manifest); err == nil && o != (job.LoadOptions{}) {
			err = m.remember(ctx, manifest, m.completed(manifest.Ref(), o))
		}
	}
	if err != nil {
		h.Release()
		return nil, err
	}
	return h, nil
}

// gather borrows the models that are loaded, and opens the others.
func (h *Held) gather(ctx context.Context, manifests []store.Manifest, o job.LoadOptions, reshape bool) (missing []arrival, err error) {
	m := h.models
	for _, manifest := range manifests {
		ref, o := manifest.Ref(), applicable(o, manifest)
		keep := !reshape || !m.isIdle(ref)
		if h.borrow(ref, func(load.Plan) bool { return keep && o == job.LoadOptions{} }) {
			continue
		}
		r, err := m.open(ctx, ref, o)
		if err != nil {
			return missing, err
		}
		if keep && h.borrow(ref, r.MetBy) {
			r.Close()
		} else {
			missing = append(missing, arrival{&instance{manifest: manifest}, r})
		}
	}
	return missing, nil
}

func applicable(o job.LoadOptions, m store.Manifest) job.LoadOptions {
	return load.Applicable(o, model.KindOf(m.Architecture))
}

func (m *Models) isIdle(ref string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	in := m.find(ref)
	return in != nil && in.users == 0 && !m.pinned(in)
}

func (h *Held) borrow(ref string, suits func(load.Plan) bool) bool {
	in := h.models.borrow(ref, suits)
	if in != nil {
		h.leases = append(h.leases, in)
	}
	return in != nil
}

// reserve is Models.reserve for several loads, and for bytes of a job's own.
func (h *Held) reserve(missing []arrival, bytes int64) error {
	m := h.models
	m.mu.Lock()
	defer m.mu.Unlock()
	var requests []*load.Request
	var replaced []string
	for _, a := range missing {
		if old := m.find(a.manifest.Ref()); old != nil && old.users > 0 {
			return inUse(old)
		}
		requests, replaced = append(requests, a.request), append(replaced, a.manifest.Ref())
	}
	use := m.use(nil)
	use.Jobs += bytes
	use.Models = slices.DeleteFunc(use.Models, func(h load.Holder) bool { return slices.Contains(replaced, h.Name) })
	if len(missing) > 0 { // a reading takes too long for every job
		m.readBudget()
	}
	use, rivals := m.withoutRivals(use, missing)
	g, err := m.device.AdmitAll(requests, use, m.recentBudget())
	if err != nil {
		return err
	}
	m.evict(slices.Concat(replaced, rivals, g.Evict))
	for i, a := range missing {
		a.plan = g.Plans[i]
	}
	h.bytes = bytes
	m.jobs.waiting += bytes
	m.arriving = &instance{plan: g.Plan}
	m.boundHeap()
	return nil
}

// load loads all of missing, or none.
func (h *Held) load(ctx context.Context, missing []arrival) (err error) {
	m := h.models
	var loaded []*instance
	for _, a := range missing {
		if err = context.Cause(ctx); err == nil {
			a.Loaded, err = m.device.Load(a.request, a.plan)
		}
		if err != nil {
			break
		}
		loaded = append(loaded, a.instance)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	defer m.boundHeap()
	m.arriving = nil
	for _, in := range loaded {
		if err != nil {
			in.Close()
		} else {
			m.lend(in)
			h.leases = append(h.leases, in)
		}
	}
	return err
}

// Release lets the models be evicted again. No job may be running.
func (h *Held) Release() {
	m := h.models
	for _, in := range h.leases {
		m.release(in)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.jobs.waiting -= h.bytes
}

// Shape returns the memory of all the models, and the least of their limits.
func (h *Held) Shape() *job.Shape {
	h.models.mu.Lock()
	defer h.models.mu.Unlock()
	var plans []load.Plan
	pinned := len(h.leases) > 0
	for _, in := range h.leases {
		plans, pinned = append(plans, in.plan), pinned && h.models.pinned(in)
	}
	shape := load.Sum(plans).Shape()
	shape.Pinned = pinned
	return shape
}
