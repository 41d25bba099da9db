package blob

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/pipit/pipit/store/internal/shared"
)

// Staged is a complete, synced file that is not yet a blob.
type Staged struct {
	Digest string // "sha256:…"
	Size   int64
	dir    *Dir
	file   *os.File // locked while open, which keeps Sweep away
}

// Stage saves what write produces. The caller must Close the result.
// Do not call it within Locked.
func (d *Dir) Stage(ctx context.Context, write func(io.Writer) error) (*Staged, error) {
	s := &Staged{dir: d}
	if err := d.Locked(ctx, s.create); err != nil {
		return nil, err
	}
	if err := s.fill(ctx, write); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Path returns where the file can be read until it is committed or closed.
func (s *Staged) Path() string { return s.file.Name() }

// Commit makes the file a blob. It replaces any blob of that digest, and so
// mends a damaged one. Call it within Locked.
func (s *Staged) Commit() error {
	return shared.Rename(s.Path(), s.dir.Path(s.Digest))
}

// Close discards the file unless it was committed.
func (s *Staged) Close() {
	_ = os.Remove(s.Path()) // if this fails, the next sweep tries again
	_ = s.file.Close()
}

// create runs under the folder's lock, so that no sweep sees the file unlocked.
func (s *Staged) create() (err error) {
	s.file, err = shared.Create(filepath.Join(s.dir.path, stagedPrefix+rand.Text()))
	if err != nil {
		return err
	}
	if _, err = shared.TryLock(s.file); err != nil {
		s.Close()
	}
	return err
}

// fill syncs before any rename, or a power cut could leave the name without the content.
func (s *Staged) fill(ctx context.Context, write func(io.Writer) error) error {
	out := newDigester(ctx, s.file)
	buffered := bufio.NewWriterSize(out, bufferBytes)
	if err := write(buffered); err != nil {
		return err
	}
	if err := buffered.Flush(); err != nil {
		return err
	}
	s.Digest, s.Size = out.digest(), out.size
	return s.file.Sync()
}

// removeAbandoned removes a staged file unless its writer is alive.
func removeAbandoned(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return unlessGone(err)
	}
	defer func() { _ = f.Close() }()
	if abandoned, err := shared.TryLock(f); !abandoned {
		return err
	}
	return unlessGone(os.Remove(path))
}

// unlessGone allows for a writer that discards its file during a sweep.
func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
