// Package store keeps a device's data folder: model manifests and the job
// journal in SQLite, and model files by their digest.
//
// A Store is safe for concurrent use, and any number of processes may have one
// folder open at once.
package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	"github.com/pressly/goose/v3"
	_ "modernc.org/sqlite" // the "sqlite" driver

	"github.com/pipit/pipit/store/blob"
	"github.com/pipit/pipit/store/internal/shared"
)

//go:embed migrations/*.sql
var migrations embed.FS

// Store is an open data folder.
type Store struct {
	dir    string // absolute
	db     *sql.DB
	reader *reader
	blobs  *blob.Dir
	// indexes has a list of chunks for some blobs, under their digests.
	indexes *blob.Dir
}

// Open opens a data folder, creating it and updating its schema as needed.
func Open(dir string) (*Store, error) {
	s, err := open(context.Background(), dir)
	if err != nil {
		return nil, fmt.Errorf("open the data folder %q: %w", dir, explainFull(dir, err))
	}
	return s, nil
}

// Close closes the database.
func (s *Store) Close() error { return s.db.Close() }

func open(ctx context.Context, dir string) (*Store, error) {
	dir, err := makeFolder(dir)
	if err != nil {
		return nil, err
	}
	// Neither the switch to WAL nor a migration waits for another process's.
	unlock, err := shared.Lock(ctx, dir)
	if err != nil {
		return nil, err
	}
	defer unlock()
	blobs, err := blob.Open(filepath.Join(dir, "blobs"))
	if err != nil {
		return nil, err
	}
	indexes, err := blob.Open(filepath.Join(dir, "indexes"))
	if err != nil {
		return nil, err
	}
	db, err := openDatabase(ctx, filepath.Join(dir, "pipit.db"))
	if err != nil {
		return nil, err
	}
	return &Store{dir: dir, db: db, reader: &reader{db: db}, blobs: blobs, indexes: indexes}, nil
}

// makeFolder creates the data folder and returns its absolute path.
func makeFolder(dir string) (string, error) {
	if dir == "" {
		return "", errors.New("the path is empty")
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return "", err
	}
	return dir, shared.Mkdir(dir)
}

func openDatabase(ctx context.Context, path string) (*sql.DB, error) {
	if err := createDatabase(path); err != nil {
		return nil, err
	}
	db, err := sql.Open("sqlite", dataSourceName(path))
	if err != nil {
		return nil, err
	}
	if err := migrate(ctx, db); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", filepath.Base(path), err), db.Close())
	}
	return db, nil
}

// createDatabase makes the file group-writable, which SQLite would not; its
// -wal and -shm files copy the mode. An existing file must not be opened here:
// closing it would drop this process's SQLite locks.
func createDatabase(path string) error {
	f, err := shared.Create(path)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return f.Close()
}

func dataSourceName(path string) string {
	query := url.Values{
		"_pragma": {"busy_timeout(30000)", "journal_mode(WAL)", "synchronous(FULL)", "foreign_keys(1)"},
		// A deferred transaction that goes on to write fails without waiting.
		"_txlock": {"immediate"},
	}
	return (&url.URL{Scheme: "file", Path: path, RawQuery: query.Encode()}).String()
}

// migrate accepts a schema newer than its own, so that a device can go back to
// an earlier program. Migrations therefore only ever add.
func migrate(ctx context.Context, db *sql.DB) error {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectSQLite3, db, files)
	if err != nil {
		return err
	}
	_, err = provider.Up(ctx)
	return err
}
