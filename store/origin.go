package store

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/pipit/pipit/store/hub"
)

// origin is a source in the one form in which it is recorded.
type origin struct {
	address string   // an absolute path or an hf:// address
	stamp   string   // changes when a local source does
	remote  *hub.Ref // nil for a local source
}

// FindSource returns the model most lately added from a source, using no
// network. The error is ErrUnknownModel if there is none, or if a local source
// has changed or gone since.
func (s *Store) FindSource(ctx context.Context, source string) (Manifest, error) {
	from, err := parseOrigin(source)
	if errors.Is(err, fs.ErrNotExist) {
		return Manifest{}, fmt.Errorf("%w: %w", ErrUnknownModel, err)
	}
	if err != nil {
		return Manifest{}, err
	}
	found, err := manifests(ctx, s.db, `JOIN origins USING (name, version)
		WHERE origin = ? AND stamp = ? ORDER BY id DESC LIMIT 1`, from.address, from.stamp)
	if err != nil {
		return Manifest{}, err
	}
	if len(found) == 0 {
		return Manifest{}, fmt.Errorf("%w: none was added from %q", ErrUnknownModel, source)
	}
	return found[0], nil
}

func parseOrigin(source string) (origin, error) {
	if hub.IsAddress(source) {
		ref, err := hub.Parse(source)
		return origin{address: ref.String(), remote: &ref}, err
	}
	stamp, err := stampOf(source)
	if err != nil {
		return origin{}, fmt.Errorf("%w; a source is a GGUF file, a safetensors folder or hf://owner/repo[/file]", err)
	}
	path, err := filepath.Abs(source)
	return origin{address: path, stamp: stamp}, err
}

// stampOf sums up the size and time of a file, or of the files in a folder.
func stampOf(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	if !info.IsDir() {
		return fileStamp(info), nil
	}
	entries, err := os.ReadDir(path)
	sum := sha256.New()
	for _, entry := range entries {
		// Stat follows links, of which Hugging Face's cache folders consist.
		if info, err := os.Stat(filepath.Join(path, entry.Name())); err == nil && !info.IsDir() {
			sum.Write([]byte(entry.Name() + fileStamp(info)))
		}
	}
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}

func fileStamp(info fs.FileInfo) string {
	return fmt.Sprintf("%d@%d", info.Size(), info.ModTime().UnixNano())
}

func (o origin) insert(ctx context.Context, tx *sql.Tx, m Manifest) error {
	_, err := tx.ExecContext(ctx, "INSERT OR REPLACE INTO origins (name, version, origin, stamp) VALUES (?, ?, ?, ?)",
		m.Name, m.Version, o.address, o.stamp)
	return err
}
