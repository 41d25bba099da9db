package store

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/pipit/pipit/store/blob"
	"github.com/pipit/pipit/store/internal/shared"
)

// An Inbox is the folder in which a release's files are put together. What is
// in it outlasts the process, so that a transfer can resume. Only the agent uses it.
type Inbox struct {
	store   *Store
	release string
	models  []Manifest
	// Missing are the models whose content the store lacks, or has only damaged.
	Missing []Manifest
}

// OpenInbox prepares for the models of one release, whose names and digests the
// caller has checked. Of what earlier transfers left it keeps their files and
// those with the digests in also. The error is ErrDiskFull if the rest will not fit.
func (s *Store) OpenInbox(ctx context.Context, models []Manifest, also []string) (*Inbox, error) {
	in := &Inbox{store: s, release: models[0].Release, models: models}
	for _, m := range models {
		if slices.ContainsFunc(in.Missing, func(other Manifest) bool { return other.Digest == m.Digest }) {
			continue
		}
		if err := s.blobs.Copy(ctx, io.Discard, m.Digest); errors.Is(err, blob.ErrCorrupt) {
			in.Missing, also = append(in.Missing, m), append(slices.Clip(also), m.Digest)
		} else if err != nil {
			return nil, err
		}
	}
	return in, in.Explain(in.prepare(also))
}

func (s *Store) inboxDir(release string) string { return filepath.Join(s.dir, "updates", release) }

func (in *Inbox) path(digest string) string {
	return filepath.Join(in.store.inboxDir(in.release), strings.Replace(digest, ":", "-", 1))
}

func (in *Inbox) prepare(digests []string) error {
	dir := in.store.inboxDir(in.release)
	if err := errors.Join(shared.Mkdir(filepath.Dir(dir)), shared.Mkdir(dir)); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if !slices.Contains(digests, strings.Replace(entry.Name(), "-", ":", 1)) {
			err = errors.Join(err, os.Remove(filepath.Join(dir, entry.Name())))
		}
	}
	if err != nil || len(in.Missing) == 0 {
		return err
	}
	return in.store.checkSpace(in.unwritten())
}

// unwritten returns the bytes that the missing files have yet to take. They have holes.
func (in *Inbox) unwritten() (bytes int64) {
	const blockBytes = 512
	for _, m := range in.Missing {
		var stat syscall.Stat_t
		_ = syscall.Stat(in.path(m.Digest), &stat) // a file that is not there has no blocks
		bytes += max(m.Size-stat.Blocks*blockBytes, 0)
	}
	return bytes
}

// Explain marks a write that failed for want of space as ErrDiskFull.
func (in *Inbox) Explain(err error) error { return explainFull(in.store.dir, err) }

// Open opens the file for a digest, with whatever it holds so far.
func (in *Inbox) Open(digest string) (*os.File, error) {
	f, err := shared.Create(in.path(digest))
	if errors.Is(err, fs.ErrExist) {
		return os.OpenFile(in.path(digest), os.O_RDWR, 0)
	}
	return f, err
}

// Candidates returns the models as they can be loaded before Activate.
func (in *Inbox) Candidates() []Manifest {
	candidates := slices.Clone(in.models)
	for i, m := range candidates {
		if slices.ContainsFunc(in.Missing, func(other Manifest) bool { return other.Digest == m.Digest }) {
			candidates[i].file = in.path(m.Digest)
		}
	}
	return candidates
}

// Mend puts the files in the place of the damaged ones.
func (in *Inbox) Mend(ctx context.Context) error {
	return in.commit(ctx, func(*sql.Tx) error { return nil })
}

// commit puts the files, which must be whole and synced, in place before it
// records them: a crash in between leaves spare files, which OpenInbox finds again.
func (in *Inbox) commit(ctx context.Context, record func(*sql.Tx) error) error {
	s := in.store
	return in.Explain(s.blobs.Locked(ctx, func() error {
		for _, m := range in.Missing {
			if err := shared.Rename(in.path(m.Digest), s.blobs.Path(m.Digest)); err != nil {
				return err
			}
		}
		return s.transact(ctx, func(tx *sql.Tx) error {
			for _, m := range in.models {
				_, gone := os.Stat(s.blobs.Path(m.Digest)) // a shared file may have been removed meanwhile
				if err := errors.Join(gone, markDamaged(ctx, tx, m.Digest, false)); err != nil {
					return err
				}
			}
			return record(tx)
		})
	}))
}

// KeepIndex keeps the inbox's file with the digest index for as long as the model with the digest model.
func (in *Inbox) KeepIndex(model, index string) error {
	return os.Rename(in.path(index), in.store.indexes.Path(model))
}

// Index returns what KeepIndex has kept for a model, unchecked.
func (s *Store) Index(m Manifest) ([]byte, error) { return os.ReadFile(s.indexes.Path(m.Digest)) }

// DiscardInbox removes what has been received for a release's name.
func (s *Store) DiscardInbox(release string) error { return os.RemoveAll(s.inboxDir(release)) }
