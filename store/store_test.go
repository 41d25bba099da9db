package store

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/model"
)

func TestPragmasHoldOnEveryConnection(t *testing.T) {
	d := newDataFolder(t)
	for range 2 {
		conn, err := d.db.Conn(t.Context())
		d.check(err)
		t.Cleanup(func() { _ = conn.Close() })
		for pragma, want := range map[string]string{"journal_mode": "wal", "synchronous": "2", "busy_timeout": "30000", "foreign_keys": "1"} {
			var got string
			if err := conn.QueryRowContext(t.Context(), "PRAGMA "+pragma).Scan(&got); err != nil || got != want {
				t.Errorf("%s is %q, %v; want %s", pragma, got, err, want)
			}
		}
	}
}

func TestConcurrentOpensAndTransactions(t *testing.T) {
	const writers = 8
	dir := filepath.Join(t.TempDir(), "new")
	var running sync.WaitGroup
	for i := range writers {
		running.Go(func() {
			s, err := Open(dir)
			if err == nil {
				_, err = s.record(t.Context(), Manifest{Name: "m", Digest: fmt.Sprint(i)}, origin{})
				err = errors.Join(err, s.Close())
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	running.Wait()
	if m, err := openDataFolder(t, dir).Resolve(t.Context(), "m"); err != nil || m.Version != writers {
		t.Errorf("got %+v, %v", m, err)
	}
}

func TestOddFolderNames(t *testing.T) {
	for _, name := range []string{"a b", "what?mode=memory", "#1", "100%", "%41", "file:x", "größe&;+"} {
		t.Chdir(t.TempDir())
		openDataFolder(t, name)
		if info, err := os.Stat(filepath.Join(name, "pipit.db-wal")); err != nil || info.Size() == 0 {
			t.Errorf("%s: the database is elsewhere: %v", name, err)
		}
	}
}

func TestOpenNamesTheProblem(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "pipit.db")
	if err := os.WriteFile(file, []byte(strings.Repeat("text ", 200)), 0o600); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{"": "empty", dir: "not a database", file: "not a directory"} {
		if _, err := Open(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", path, err, want)
		}
	}
}

func TestNewerSchemaOpens(t *testing.T) {
	d := newDataFolder(t)
	_, err := d.db.Exec("INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, 1)")
	d.check(err)
	openDataFolder(t, d.dir)
}

func TestFullDiskIsExplained(t *testing.T) {
	d := newDataFolder(t)
	d.db.SetMaxOpenConns(1)
	_, err := d.db.Exec("PRAGMA max_page_count = 1") // holds the database at its present size
	d.check(err)
	_, fullDatabase := d.record(t.Context(), Manifest{Name: "m", Source: strings.Repeat("x", 1<<20)}, origin{})
	for _, err := range []error{
		d.checkSpace(math.MaxInt64),
		explainFull(d.dir, fullDatabase),
		explainFull(d.dir, &os.PathError{Op: "write", Err: syscall.ENOSPC}),
	} {
		if !errors.Is(err, ErrDiskFull) || !strings.Contains(err.Error(), d.dir) {
			t.Errorf("got %v", err)
		}
	}
}

func TestDefaultFormatFollowsSize(t *testing.T) {
	for rows, want := range map[int]quant.Format{135_000: quant.Q8_0, 1_240_000: quant.Q8_0, 1_540_000: quant.Q4_0, 8_000_000: quant.Q4_0} {
		c := &checkpoint.Checkpoint{Tensors: []*checkpoint.Tensor{{Shape: []int{1000, rows}}}}
		if got := defaultFormat(c, model.Text); got != want {
			t.Errorf("%d thousand weights: %v, want %v", rows, got, want)
		}
	}
}

func BenchmarkOpen(b *testing.B) {
	dir := openDataFolder(b, b.TempDir()).dir
	for b.Loop() {
		s, err := Open(dir)
		if err != nil || s.Close() != nil {
			b.Fatal(err)
		}
	}
}
