package models

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/store"
)

// completed fills in o from what earlier loads of the model stated.
func (m *Models) completed(ref string, o job.LoadOptions) job.LoadOptions {
	m.mu.Lock()
	defer m.mu.Unlock()
	return merged(o, m.stated[ref])
}

// merged fills in o from old. The context and the batch size trade against each
// other, so they carry over only as a pair.
func merged(o, old job.LoadOptions) job.LoadOptions {
	if o.Context == nil && o.MaxBatchSize == nil {
		o.Context, o.MaxBatchSize = old.Context, old.MaxBatchSize
	}
	o.Quantization, o.KVCache = cmp.Or(o.Quantization, old.Quantization), cmp.Or(o.KVCache, old.KVCache)
	o.MaxCachedShards, o.Pin = cmp.Or(o.MaxCachedShards, old.MaxCachedShards), cmp.Or(o.Pin, old.Pin)
	o.Drafting = cmp.Or(o.Drafting, old.Drafting)
	return o
}

// remember keeps a load's options for the next one, and those of a pin on disk.
// The model is loaded by now, so a cancel must not come between it and its pin.
func (m *Models) remember(ctx context.Context, manifest store.Manifest, o job.LoadOptions) (err error) {
	ctx = context.WithoutCancel(ctx)
	if job.Or(o.Pin, false) {
		err = m.store.SetPin(ctx, manifest, job.Encode(o))
	} else if o.Pin != nil {
		err = m.store.Unpin(ctx, manifest.Ref())
	}
	if err != nil {
		return pinFailed(err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stated[manifest.Ref()] = o
	return nil
}

func pinFailed(err error) error {
	return job.Errorf(job.StorageFailed, "the change of pin could not be recorded: %v; check the data folder's disk, then send a new job", err)
}

func (m *Models) pinned(in *instance) bool { return job.Or(m.stated[in.manifest.Ref()].Pin, false) }

// Restore loads the pinned models, oldest pin first. One that fails stays pinned,
// and its next job tries again.
func (m *Models) Restore(ctx context.Context) error {
	pins, err := m.store.Pins()
	for _, pin := range pins {
		if failure := m.restore(ctx, pin); failure != nil && ctx.Err() == nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", pin.Ref, failure))
		}
	}
	return err
}

func (m *Models) restore(ctx context.Context, pin store.Pin) error {
	var o job.LoadOptions
	if err := json.Unmarshal(pin.Options, &o); err != nil {
		return err
	}
	m.mu.Lock()
	m.stated[pin.Ref] = o
	m.mu.Unlock()
	_, err := m.Run(ctx, job.Request{Op: job.Load, Model: pin.Ref}, func(job.Event) {})
	return err
}
