// Package update joins package ota to the rest: a Host and a Link are a device's
// side, and Pack and Rollout are an operator's.
package update

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/pipit/pipit/agent/ensemble"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/models"
	"github.com/pipit/pipit/agent/queue"
	"github.com/pipit/pipit/firmware/ota"
	"github.com/pipit/pipit/store"
)

// Host is the agent as an ota.Host.
type Host struct {
	*models.Models
	Store  *store.Store
	Queue  *queue.Queue
	Worker job.Runner // runs self-tests, past the queue and so past the journal and the topics
	Link   *Link
	Log    *slog.Logger
}

// Relay implements ota.Host.
func (h Host) Relay() ota.Source { return h.Link }

// Admit implements ota.Host.
func (h Host) Admit(ctx context.Context, m *ota.Manifest) error {
	if _, err := parseLoad(m.Load); err != nil {
		return err
	}
	sketches := map[string][]byte{}
	for _, f := range m.Files {
		sketches[f.Name] = f.Sketch
	}
	return h.AdmitRelease(ctx, m.Models(), sketches)
}

func parseLoad(text []byte) (job.LoadOptions, error) {
	if len(text) == 0 {
		return job.LoadOptions{}, nil
	}
	o, err := job.ParseLoad(text)
	if err != nil {
		return o, fmt.Errorf("the load request: %w", err)
	}
	return o, nil
}

// Trial implements ota.Host.
func (h Host) Trial(ctx context.Context, m *ota.Manifest, candidates []store.Manifest, stated []byte, activate func(map[string][]byte) error) error {
	tests, err := testsOf(m, stated)
	if err != nil {
		return err
	}
	err = h.Try(ctx, models.Trial{
		Candidates: candidates, Exclusive: h.Queue.Exclusive, Activate: activate,
		Test: func(ctx context.Context) error { return runTests(ctx, h.Worker, tests) },
	})
	if errors.Is(err, job.InsufficientMemory) || errors.Is(err, job.ModelInUse) || errors.Is(err, job.ErrStopped) {
		return fmt.Errorf("%w: %w", ota.ErrNotNow, err)
	}
	return err
}

// Switch implements ota.Host. No job runs meanwhile, so whatever must be unloaded can be.
func (h Host) Switch(ctx context.Context, change func() error) error {
	return h.Queue.Exclusive(ctx, func(ctx context.Context) error { return h.Models.Switch(ctx, change) })
}

// Settle implements ota.Host.
func (h Host) Settle(ctx context.Context) (needed []string, err error) {
	if err := h.Queue.Outlast(ctx); err != nil {
		return nil, err
	}
	err = h.Queue.Exclusive(ctx, func(ctx context.Context) error {
		if err := h.Retire(ctx); err != nil && ctx.Err() == nil {
			h.Log.Error("cannot load a pinned model; its next job tries again", "error", err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	stored, err := h.Store.List(ctx)
	return h.needed(stored), err
}

// needed returns what the ensembles that stay name, through nesting.
func (h Host) needed(stored []store.Manifest) (refs []string) {
	obsolete := store.Obsolete(stored)
	for _, m := range stored {
		if !slices.Contains(obsolete, m) {
			refs = append(refs, m.Ref())
		}
	}
	for i := 0; i < len(refs); i++ {
		at := slices.IndexFunc(stored, func(m store.Manifest) bool { return m.Architecture == store.Ensemble && m.Ref() == refs[i] })
		if at < 0 {
			continue
		}
		if f, err := ensemble.Parse(store.ReadEnsemble(h.Store.Path(stored[at]))); err == nil {
			refs = append(refs, slices.DeleteFunc(f.Models(), func(ref string) bool { return slices.Contains(refs, ref) })...)
		}
	}
	return refs
}
