package ota

import (
	"cmp"
	"context"
	"errors"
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
	const connections, perIndexByte = 2 << 20, 3 // the index, and the layout made from it
	largest := slices.MaxFunc(m.Files, func(a, b File) int { return cmp.Compare(a.Index.Size, b.Index.Size) })
	return workers*maxChunkBytes + connections + perIndexByte*largest.Index.Size + m.Tests.Size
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
	if holds(f, chunk{Object: o}, data) {
		return data, nil
	}
	if err := t.get(ctx, o, data); err != nil {
		return nil, err
	}
	_, err = f.WriteAt(data, 0)
	return data, err
}

// holds reads a chunk's place into data, and reports whether the chunk is there.
func holds(f *os.File, c chunk, data []byte) bool {
	_, err := f.ReadAt(data, c.offset)
	return err == nil && objectOf(data) == c.Object
}

func (t transfer) file(ctx context.Context, f File) error {
	index, err := t.object(ctx, f.Index)
	if err != nil {
		return err
	}
	a := &assembly{transfer: t, want: f}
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
	done    atomic.Int64 // bytes in place
	written atomic.Int64
}

func (a *assembly) complete() bool { return a.done.Load() == a.want.Size }

func (a *assembly) mark(c *chunk) {
	c.placed = true
	a.done.Add(c.Size)
	a.placed(c.Size)
}

// place writes verified data wherever it belongs. Calls for different objects may overlap.
func (a *assembly) place(o Object, data []byte) error {
	for _, c := range a.places(o) {
		if c.placed {
			continue
		}
		if _, err := a.out.WriteAt(data, c.offset); err != nil {
			return err
		}
		a.mark(c)
		if a.written.Add(c.Size)%syncBytes < c.Size {
			if err := a.out.Sync(); err != nil {
				return err
			}
		}
	}
	return nil
}

// resume finds what earlier attempts have written.
func (a *assembly) resume(ctx context.Context) error { return a.compare(ctx, a.out) }

// salvage takes the sound chunks of a damaged copy, whose header may be unreadable.
func (a *assembly) salvage(ctx context.Context) error {
	f, err := os.Open(a.store.Path(store.Manifest{Digest: a.want.Digest.String()}))
	if err != nil {
		return nil // there is none, except in a repair
	}
	defer func() { _ = f.Close() }()
	return a.compare(ctx, f)
}

// compare takes the chunks that f has in their places.
func (a *assembly) compare(ctx context.Context, f *os.File) error {
	buffer := make([]byte, maxChunkBytes)
	for i := 0; i < len(a.chunks) && ctx.Err() == nil; i++ {
		c := &a.chunks[i]
		if c.placed || !holds(f, *c, buffer[:c.Size]) {
			continue
		}
		if f == a.out {
			a.mark(c)
		}
		if err := a.place(c.Object, buffer[:c.Size]); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

var errComplete = errors.New("no chunk is missing")

// reuse searches the installed models. One that cannot be read is passed over.
func (a *assembly) reuse(ctx context.Context) error {
	donors, err := a.donors(ctx)
	for i := 0; i < len(donors) && err == nil && !a.complete(); i++ {
		_ = cut(ctx, a.store.Path(donors[i]), a.want, func(data []byte) error {
			if a.hasSize(len(data)) {
				err = a.place(objectOf(data), data)
			}
			if a.complete() {
				return errComplete
			}
			return err
		})
	}
	return cmp.Or(err, context.Cause(ctx))
}

// donors returns each file of the same architecture once, the name's own latest first.
func (a *assembly) donors(ctx context.Context) ([]store.Manifest, error) {
	stored, err := a.store.List(ctx)
	var own, others []store.Manifest
	seen := map[string]bool{a.want.Digest.String(): true}
	for _, m := range slices.Backward(stored) {
		switch {
		case m.Architecture != a.want.Architecture || seen[m.Digest]:
			continue
		case m.Name == a.want.Name:
			own = append(own, m)
		default:
			others = append(others, m)
		}
		seen[m.Digest] = true
	}
	return append(own, others...), err
}

func (a *assembly) download(ctx context.Context) error {
	var missing []*chunk
	for i := range a.chunks {
		if c := &a.chunks[i]; !c.placed && a.places(c.Object)[0] == c {
			missing = append(missing, c)
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	var taken atomic.Int32
	for range min(workers, len(missing)) {
		group.Go(func() (err error) {
			buffer := make([]byte, maxChunkBytes)
			for i := int(taken.Add(1)); i <= len(missing) && err == nil; i = int(taken.Add(1)) {
				o := missing[i-1].Object
				if err = cmp.Or(context.Cause(ctx), a.get(ctx, o, buffer[:o.Size])); err == nil {
					err = a.place(o, buffer[:o.Size])
				}
			}
			return err
		})
	}
	return group.Wait()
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
