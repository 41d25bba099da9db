package ota

import (
	"cmp"
	"context"
	"io"
	"os"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/pipit/pipit/store"
	"github.com/pipit/pipit/store/blob"
)

const (
	workers = 4 // chunks in flight
	// syncBytes bounds what a power cut loses, and how long the job journal waits behind a flush.
	syncBytes = 64 << 20
)

// transferBytes returns the most memory that a transfer of m holds.
func transferBytes(m *Manifest) int64 {
	const connections = 2 << 20
	const perWorker = 2 * maxChunkBytes // a chunk, and what has been read ahead of it
	const perIndexByte = 6              // its index and an installed model's, and the layouts made from them
	largest := slices.MaxFunc(m.Files, func(a, b File) int { return cmp.Compare(a.Index.Size, b.Index.Size) })
	return workers*perWorker + connections + perIndexByte*largest.Index.Size + m.Tests.Size
}

// A transfer brings a release's files into an inbox.
type transfer struct {
	*fetcher
	store  *store.Store
	inbox  *store.Inbox
	placed func(bytes int64)
}

func (t transfer) files(ctx context.Context, m *Manifest) error {
	wanted := slices.Clone(t.inbox.Missing)
	for _, f := range m.Files {
		at := slices.IndexFunc(wanted, func(w store.Manifest) bool { return w.Digest == f.Digest.String() })
		if at < 0 {
			t.placed(f.Size)
			continue
		}
		if err := t.file(ctx, f); err != nil {
			return err
		}
		wanted = slices.Delete(wanted, at, at+1)
	}
	return nil
}

// object returns an index or the self-tests, which stay in the inbox for the next attempt.
func (t transfer) object(ctx context.Context, o Object) ([]byte, error) {
	if o.Size == 0 {
		return nil, nil
	}
	f, err := t.inbox.Open(o.Digest.String())
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	data := make([]byte, o.Size)
	if holds(f, &chunk{Object: o}, data) {
		return data, nil
	}
	if err := t.get(ctx, o, data); err != nil {
		return nil, err
	}
	_, err = f.WriteAt(data, 0)
	return data, err
}

// holds reads a chunk's place into data, and reports whether the chunk is there.
func holds(f *os.File, c *chunk, data []byte) bool {
	_, err := f.ReadAt(data, c.offset)
	return err == nil && objectOf(data) == c.Object
}

func (t transfer) file(ctx context.Context, f File) error {
	index, err := t.object(ctx, f.Index)
	if err != nil {
		return err
	}
	a := &assembly{transfer: t, want: f}
	for i := range a.cutters {
		a.cutters[i] = newCutter()
	}
	if a.layout, err = parseIndex(index, f.Size); err != nil {
		return final{err}
	}
	if a.out, err = t.inbox.Open(f.Digest.String()); err != nil {
		return err
	}
	defer func() { _ = a.out.Close() }()
	for _, step := range []func(context.Context) error{a.resume, a.salvage, a.reuse, a.download, a.seal} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// An assembly puts each chunk of one file in its place. The file itself is the
// only record of which are there.
type assembly struct {
	transfer
	layout
	want    File
	out     *os.File
	cutters [workers]*cutter
	done    atomic.Int64 // bytes in place
	written atomic.Int64
}

func (a *assembly) complete() bool { return a.done.Load() == a.want.Size }

func (a *assembly) count(c *chunk) {
	a.done.Add(c.Size)
	a.placed(c.Size)
}

// each calls do for the numbers below n, on all workers, until one call fails or the file is complete.
func (a *assembly) each(ctx context.Context, n int, do func(ctx context.Context, i int, c *cutter) error) error {
	group, ctx := errgroup.WithContext(ctx)
	var taken atomic.Int32
	for _, c := range a.cutters {
		group.Go(func() (err error) {
			for i := int(taken.Add(1)); i <= n && err == nil && !a.complete(); i = int(taken.Add(1)) {
				if err = context.Cause(ctx); err == nil {
					err = do(ctx, i-1, c)
				}
			}
			return err
		})
	}
	return group.Wait()
}

// lacks reports whether o has a place that is still empty.
func (a *assembly) lacks(o Object) bool {
	return slices.ContainsFunc(a.places(o), func(c *chunk) bool { return !c.placed.Load() })
}

// place writes verified data wherever it belongs. After an error the assembly is of no more use.
func (a *assembly) place(o Object, data []byte) error {
	for _, c := range a.places(o) {
		if c.placed.Swap(true) {
			continue
		}
		if _, err := a.out.WriteAt(data, c.offset); err != nil {
			return err
		}
		a.count(c)
		if a.written.Add(c.Size)%syncBytes < c.Size {
			if err := a.out.Sync(); err != nil {
				return err
			}
		}
	}
	return nil
}

// resume finds what earlier attempts have written.
func (a *assembly) resume(ctx context.Context) error {
	return a.each(ctx, len(a.chunks), func(_ context.Context, i int, w *cutter) error {
		if c := &a.chunks[i]; holds(a.out, c, w.buffer[:c.Size]) {
			c.placed.Store(true)
			a.count(c)
		}
		return nil
	})
}

func (a *assembly) download(ctx context.Context) error {
	return a.each(ctx, len(a.chunks), func(ctx context.Context, i int, w *cutter) error {
		c := &a.chunks[i]
		if a.places(c.Object)[0] != c || !a.lacks(c.Object) {
			return nil
		}
		data := w.buffer[:c.Size]
		if err := a.get(ctx, c.Object, data); err != nil {
			return err
		}
		return a.place(c.Object, data)
	})
}

// seal checks the whole file while the disk takes the last of it.
func (a *assembly) seal(ctx context.Context) error {
	if err := a.out.Truncate(a.want.Size); err != nil {
		return err
	}
	var syncing errgroup.Group
	syncing.Go(a.out.Sync)
	err := blob.Check(ctx, io.Discard, a.out, a.want.Digest.String())
	return cmp.Or(syncing.Wait(), err)
}
