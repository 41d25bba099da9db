// Package blob keeps files under the SHA-256 of their content.
//
// A file is staged, which is slow and needs no lock, and then committed, which
// is a rename. No reader ever sees part of one, even after a power cut.
package blob

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/pipit/pipit/store/internal/shared"
)

const (
	blobPrefix   = "sha256-"
	stagedPrefix = "staged-"
	bufferBytes  = 1 << 20
)

// ErrCorrupt means that a file no longer has the content it was stored with.
var ErrCorrupt = errors.New("the stored file is damaged")

// Dir is a folder of blobs, which several processes may use at once.
type Dir struct{ path string }

// Open opens a folder of blobs, creating it if need be.
func Open(path string) (*Dir, error) {
	if err := shared.Mkdir(path); err != nil {
		return nil, err
	}
	return &Dir{path}, nil
}

// Path returns where the blob with a "sha256:…" digest is kept.
func (d *Dir) Path(digest string) string {
	return filepath.Join(d.path, strings.Replace(digest, ":", "-", 1))
}

// Locked runs f while no other process or goroutine does. A commit and the
// recording of its reference belong in one call, as do reading the references
// and Sweep; otherwise a sweep could take a blob that is about to be referenced.
func (d *Dir) Locked(ctx context.Context, f func() error) error {
	unlock, err := shared.Lock(ctx, d.path)
	if err != nil {
		return err
	}
	defer unlock()
	return f()
}

// Copy writes a blob to w. The error is ErrCorrupt if what it wrote does not
// have the digest.
func (d *Dir) Copy(ctx context.Context, w io.Writer, digest string) error {
	f, err := os.Open(d.Path(digest))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: %s is missing", ErrCorrupt, d.Path(digest))
	}
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	return Check(ctx, w, f, digest)
}

// Check is Copy for a file that need not be a blob yet.
func Check(ctx context.Context, w io.Writer, f *os.File, digest string) error {
	out := newDigester(ctx, w)
	if _, err := io.Copy(out, f); errors.Is(err, syscall.EIO) && out.failed == nil {
		return fmt.Errorf("%w: %w", ErrCorrupt, err) // a card's worn-out blocks
	} else if err != nil {
		return err
	}
	if out.digest() != digest {
		return fmt.Errorf("%w: %s now has the digest %s", ErrCorrupt, f.Name(), out.digest())
	}
	return nil
}

// Sweep removes the blobs whose digests are not in use, and staged files whose
// writers have died. Call it within Locked. Open blobs stay readable.
func (d *Dir) Sweep(inUse map[string]bool) error {
	entries, err := os.ReadDir(d.path)
	for _, entry := range entries {
		path := filepath.Join(d.path, entry.Name())
		if sum, ok := strings.CutPrefix(entry.Name(), blobPrefix); ok && !inUse["sha256:"+sum] {
			err = errors.Join(err, os.Remove(path))
		} else if strings.HasPrefix(entry.Name(), stagedPrefix) {
			err = errors.Join(err, removeAbandoned(path))
		}
	}
	return err
}

// digester hashes and counts what passes through it, until its context ends.
type digester struct {
	ctx    context.Context
	w      io.Writer
	hash   hash.Hash
	size   int64
	failed error // of w
}

func newDigester(ctx context.Context, w io.Writer) *digester {
	return &digester{ctx: ctx, w: w, hash: sha256.New()}
}

func (d *digester) Write(p []byte) (int, error) {
	if err := context.Cause(d.ctx); err != nil {
		return 0, err
	}
	n, err := d.w.Write(p)
	d.hash.Write(p[:n])
	d.size, d.failed = d.size+int64(n), err
	return n, err
}

func (d *digester) digest() string { return fmt.Sprintf("sha256:%x", d.hash.Sum(nil)) }
