package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/pipit/pipit/store/blob"
	"github.com/pipit/pipit/store/internal/shared"
)

// Verify reads a model's file and checks its digest. The error is
// blob.ErrCorrupt if the file is missing or has changed. What it finds is
// recorded as the manifest's Damaged.
func (s *Store) Verify(ctx context.Context, ref string) error {
	m, err := s.Resolve(ctx, ref)
	if err != nil {
		return err
	}
	err = s.copyOut(ctx, io.Discard, m)
	if damaged := errors.Is(err, blob.ErrCorrupt); damaged != m.Damaged && (damaged || err == nil) {
		err = errors.Join(err, s.transact(ctx, func(tx *sql.Tx) error { return markDamaged(ctx, tx, m.Digest, damaged) }))
	}
	return err
}

func markDamaged(ctx context.Context, tx *sql.Tx, digest string, damaged bool) error {
	_, err := tx.ExecContext(ctx, "UPDATE manifests SET damaged = ?1 WHERE digest = ?2 AND damaged != ?1", damaged, digest)
	return err
}

// Export writes a model's GGUF file to path, verifying it on the way.
// A file already there is replaced only by a whole and sound copy.
func (s *Store) Export(ctx context.Context, ref, path string) error {
	m, err := s.Resolve(ctx, ref)
	if err != nil {
		return err
	}
	if err := replaceFile(path, func(w io.Writer) error { return s.copyOut(ctx, w, m) }); err != nil {
		return fmt.Errorf("export to %q: %w", path, err)
	}
	return nil
}

func (s *Store) copyOut(ctx context.Context, w io.Writer, m Manifest) error {
	err := s.blobs.Copy(ctx, w, m.Digest)
	switch {
	case !errors.Is(err, blob.ErrCorrupt):
		return err
	case m.Release != "":
		return fmt.Errorf("%s: %w; after `pipit model verify`, the agent repairs it from its release's source", m.Ref(), err)
	}
	return fmt.Errorf("%s: %w; add it again from %s", m.Ref(), err, m.Source)
}

// replaceFile atomically makes path a file with the user's usual permissions.
func replaceFile(path string, write func(io.Writer) error) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return errors.New("that is a folder or a device; name a file")
	}
	f, err := os.Create(filepath.Join(filepath.Dir(path), ".pipit-"+rand.Text()))
	if err != nil {
		return err
	}
	defer func() { _, _ = f.Close(), os.Remove(f.Name()) }()
	if err := write(f); err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	return shared.Rename(f.Name(), path)
}

// sweep removes the files that no manifest refers to, and what killed adds left.
func (s *Store) sweep(ctx context.Context) error {
	return s.blobs.Locked(ctx, func() error {
		stored, err := s.List(ctx)
		if err != nil {
			return err
		}
		inUse := map[string]bool{}
		for _, m := range stored {
			inUse[m.Digest] = true
		}
		return errors.Join(s.blobs.Sweep(inUse), s.indexes.Sweep(inUse))
	})
}
