package ota

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/pipit/pipit/store"
)

func (a *attempt) install(ctx context.Context) error {
	if err := a.checkVersion(ctx); err != nil {
		return err
	}
	if err := a.host.Admit(ctx, a.manifest); err != nil {
		return err
	}
	var tests []byte
	inbox, err := a.receive(ctx, func(t transfer) (err error) {
		if err = a.begin(ctx); err == nil {
			tests, err = t.object(ctx, a.manifest.Tests)
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := a.record(ctx, a.known(), assembled, ""); err != nil {
		return err
	}
	a.show(Status{})
	return a.try(ctx, inbox, tests)
}

func (a *attempt) begin(ctx context.Context) error {
	r := a.known()
	if r.ID != a.manifest.ID() {
		r.ID, r.Strikes = a.manifest.ID(), 0
	}
	if r != a.known() || Phase(r.Phase) != Downloading {
		if err := a.record(ctx, r, admitted, ""); err != nil {
			return err
		}
	}
	a.show(Status{})
	return nil
}

func (a *attempt) repair(ctx context.Context) error {
	inbox, err := a.receive(ctx, func(transfer) error {
		a.showEvent(damaged, "", false)
		a.working.Phase = Repairing
		return nil
	})
	if err != nil {
		return err
	}
	if err := a.host.Switch(ctx, func() error { return inbox.Mend(ctx) }); err != nil {
		return err
	}
	a.o.Log.Info("repaired", "release", a.manifest.Ref())
	a.settle.raise()
	return errors.Join(a.reread(ctx), a.o.Store.DiscardInbox(a.name))
}

// receive returns an inbox with every file whole. It calls begin once there is room for them.
func (a *attempt) receive(ctx context.Context, begin func(transfer) error) (*store.Inbox, error) {
	defer a.host.Occupy(transferBytes(a.manifest))()
	f, closeSource, err := a.fetcher()
	if err != nil {
		return nil, final{err}
	}
	defer closeSource()
	a.startProgress()
	// Before gigabytes are read again, the source must show that it is back.
	if o := a.task.stuck; o.Size > 0 {
		if err := f.get(ctx, o, make([]byte, o.Size)); err != nil {
			return nil, err
		}
	}
	inbox, err := a.o.Store.OpenInbox(ctx, a.manifest.Models(), a.manifest.objects())
	if err != nil {
		return nil, err
	}
	t := transfer{f, a.o.Store, inbox, func(bytes int64) { a.addProgress(bytes, 0) }}
	if err = begin(t); err == nil {
		err = t.files(ctx, a.manifest)
	}
	if err = inbox.Explain(err); errors.Is(err, store.ErrDiskFull) {
		_ = a.o.Store.DiscardInbox(a.name) // something else has filled the disk, and jobs need it more
	}
	return inbox, err
}

func (a *attempt) startProgress() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.progress = Progress{Total: a.manifest.Size(), Fetched: a.task.shown.Fetched}
	a.shownAt = time.Now()
	a.task.shown.Total = a.progress.Total
}

// objects returns the digests of the indexes and the self-tests.
func (m *Manifest) objects() []string {
	digests := []string{m.Tests.Digest.String()}
	for _, f := range m.Files {
		digests = append(digests, f.Index.Digest.String())
	}
	return digests
}

func (a *attempt) fetcher() (f *fetcher, closeSource func(), err error) {
	a.task.silence.CompareAndSwap(0, int64(a.pacing.firstSilence))
	f = &fetcher{
		pacing: a.pacing, local: a.o.Folder, limiter: newLimiter(a.o.Rate), silence: &a.task.silence,
		waiting: a.showWaiting, fetched: func(bytes int64) { a.addProgress(0, bytes) },
	}
	switch {
	case a.via == ViaFolder:
		f.source, f.local, f.limiter, f.advice = a.o.Folder, "", nil, "the folder cannot be read"
	case a.entry.URL == "":
		f.source, f.advice = a.host.Relay(), "nothing answers through the broker; run `pipit rollout` with --serve"
	default:
		w, err := newWeb(a.entry.URL, a.o.Hosts)
		if err != nil {
			return nil, nil, err
		}
		f.source, f.advice = w, w.base.Host+" has stalled"
		return f, w.client.CloseIdleConnections, nil
	}
	return f, func() {}, nil
}

// try condemns a release only for what the release has done.
func (a *attempt) try(ctx context.Context, inbox *store.Inbox, tests []byte) error {
	tested := false
	err := a.host.Trial(ctx, a.manifest, inbox.Candidates(), tests, func(pins map[string][]byte) error {
		tested = true
		return a.activate(ctx, inbox, pins)
	})
	a.settle.raise() // the trial may have unloaded models
	switch r := a.known(); {
	case Phase(r.Phase) != Trial:
	case tested || ctx.Err() != nil || errors.Is(err, ErrNotNow):
		return errors.Join(err, a.record(ctx, r, interrupted, ""))
	default:
		err = a.record(ctx, r, flunked, fmt.Sprintf("the trial failed: %v", err))
	}
	return errors.Join(err, a.o.Store.DiscardInbox(a.name))
}

func (a *attempt) activate(ctx context.Context, inbox *store.Inbox, pins map[string][]byte) error {
	r := a.known()
	offer, err := json.Marshal(a.entry)
	if err != nil {
		return err
	}
	r.Strikes, r.Stamp, r.Offer = 0, max(r.Stamp, a.manifest.Stamp), string(offer)
	others := a.book.others(r, replaced, func(int) bool { return true })
	a.mu.Lock()
	a.forget(a.name)
	a.mu.Unlock()
	return a.advance(ctx, r, passed, "", func(ctx context.Context, r store.Release) error {
		if err := inbox.Activate(ctx, pins, append(others, r)...); err != nil {
			return err
		}
		for _, f := range a.manifest.Files {
			_ = inbox.KeepIndex(f.Digest.String(), f.Index.Digest.String()) // without it, the next update cuts the file itself
		}
		return nil
	})
}
