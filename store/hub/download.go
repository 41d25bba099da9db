package hub

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pipit/pipit/store/internal/shared"
)

// Download is one model's files at one commit, on their way into a folder of
// their own. Only one Download of an address is open at a time.
type Download struct {
	client *Client
	repo   string
	commit string
	model  selection
	dir    string // the address's folder, which holds the commit's
	unlock func()
}

// Open finds the files that ref means and claims their folder under cache,
// waiting for any other download of it. The caller must Close the result.
func (c *Client) Open(ctx context.Context, ref Ref, cache string) (*Download, error) {
	commit, err := c.head(ctx, ref.Repo)
	if err != nil {
		return nil, err
	}
	tree, err := c.list(ctx, ref.Repo, commit)
	if err != nil {
		return nil, err
	}
	model, err := choose(ref, tree)
	if err != nil {
		return nil, err
	}
	key := sha256.Sum256([]byte(ref.String()))
	d := &Download{client: c, repo: ref.Repo, commit: commit, model: model, dir: filepath.Join(cache, fmt.Sprintf("%x", key[:8]))}
	if err := d.claim(ctx); err != nil {
		return nil, err
	}
	return d, nil
}

// Size returns the bytes of all the files.
func (d *Download) Size() int64 { return d.model.size() }

// Remaining returns the bytes that are not on disk yet.
func (d *Download) Remaining() int64 {
	remaining := d.Size()
	for _, f := range d.model.files {
		if info, err := os.Stat(d.local(f)); err == nil {
			remaining -= min(info.Size(), f.Size)
		}
	}
	return remaining
}

// Fetch completes and checks every file, and returns the GGUF file or
// safetensors folder to open. The counts given to progress add up to Size.
func (d *Download) Fetch(ctx context.Context, progress func(bytes int64)) (string, error) {
	for _, f := range d.model.files {
		if err := d.fetch(ctx, f, progress); err != nil {
			return "", err
		}
	}
	if first := d.model.files[0]; first.Path == d.model.entry {
		return d.local(first), nil
	}
	return d.commitDir(), nil
}

// FetchConfig gets only a safetensors model's config.json, and returns the
// folder that has it. For a GGUF model it returns "".
func (d *Download) FetchConfig(ctx context.Context) (string, error) {
	at := slices.IndexFunc(d.model.files, func(f file) bool { return isConfig(f) && path.Dir(f.Path) == d.model.entry })
	if at < 0 {
		return "", nil
	}
	return d.commitDir(), d.fetch(ctx, d.model.files[at], func(int64) {})
}

func (d *Download) fetch(ctx context.Context, f file, progress func(bytes int64)) error {
	u := d.client.address(d.repo, "resolve", d.commit, f.Path)
	if err := shared.Mkdir(filepath.Dir(d.local(f))); err != nil {
		return err
	}
	if err := d.client.fetch(ctx, u, f, d.local(f), progress); err != nil {
		return fmt.Errorf("download %s: %w", f.Path, err)
	}
	return nil
}

// Discard deletes the files.
func (d *Download) Discard() error { return os.RemoveAll(d.dir) }

// Close releases the folder. Files that were not discarded stay there for a
// later download to resume.
func (d *Download) Close() { d.unlock() }

func (d *Download) commitDir() string { return filepath.Join(d.dir, d.commit) }

// local keeps a file's path below a safetensors folder. The parts of a GGUF model are all in one folder.
func (d *Download) local(f file) string {
	below, _ := strings.CutPrefix(f.Path, d.model.entry+"/")
	if isGGUF(f.Path) {
		below = path.Base(f.Path)
	}
	return filepath.Join(d.commitDir(), below)
}

func (d *Download) claim(ctx context.Context) (err error) {
	for d.unlock == nil {
		if err := errors.Join(shared.Mkdir(filepath.Dir(d.dir)), shared.Mkdir(d.dir)); err != nil {
			return err
		}
		// The download that we wait for may discard the folder.
		if d.unlock, err = shared.Lock(ctx, d.dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err = errors.Join(d.removeOtherCommits(), shared.Mkdir(d.commitDir())); err != nil {
		d.unlock()
	}
	return err
}

func (d *Download) removeOtherCommits() error {
	entries, err := os.ReadDir(d.dir)
	for _, entry := range entries {
		if entry.Name() != d.commit {
			err = errors.Join(err, os.RemoveAll(filepath.Join(d.dir, entry.Name())))
		}
	}
	return err
}
