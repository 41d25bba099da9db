package ota

import (
	"context"
	"os"
	"slices"

	"github.com/pipit/pipit/store"
)

// salvage takes the sound chunks of a damaged copy, whose header may be unreadable.
func (a *assembly) salvage(ctx context.Context) error {
	f, err := os.Open(a.store.Path(store.Manifest{Digest: a.want.Digest.String()}))
	if err != nil {
		return nil // there is none, except in a repair
	}
	defer func() { _ = f.Close() }()
	return a.copyFrom(ctx, f, a.chunks)
}

// reuse searches the installed models.
func (a *assembly) reuse(ctx context.Context) error {
	donors, err := a.donors(ctx)
	for i := 0; i < len(donors) && err == nil && !a.complete(); i++ {
		err = a.search(ctx, donors[i])
	}
	return err
}

// search passes over what cannot be read.
func (a *assembly) search(ctx context.Context, donor store.Manifest) error {
	f, err := os.Open(a.store.Path(donor))
	if err != nil {
		return nil
	}
	defer func() { _ = f.Close() }()
	index, _ := a.store.Index(donor) // only a released one has any
	if l, err := parseIndex(index, donor.Size); err == nil && headerGrain(donor.Size) == headerGrain(a.want.Size) {
		return a.copyFrom(ctx, f, l.chunks)
	}
	return a.scan(ctx, f)
}

// copyFrom reads only those of f's chunks that are of use.
func (a *assembly) copyFrom(ctx context.Context, f *os.File, chunks []chunk) error {
	return a.each(ctx, len(chunks), func(_ context.Context, i int, w *cutter) error {
		if c := &chunks[i]; a.lacks(c.Object) && holds(f, c, w.buffer[:c.Size]) {
			return a.place(c.Object, w.buffer[:c.Size])
		}
		return nil
	})
}

// scan cuts a file whose chunks are not known.
func (a *assembly) scan(ctx context.Context, f *os.File) error {
	all, _ := sections(f, a.want)
	return a.each(ctx, len(all), func(ctx context.Context, i int, w *cutter) (err error) {
		_ = w.cut(ctx, all[i], func(data []byte) error {
			if a.hasSize(len(data)) {
				err = a.place(objectOf(data), data)
			}
			return err
		})
		return err
	})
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
