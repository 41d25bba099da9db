package store

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/model/modeltest"
)

// tinySafetensors is a sharded model that transformers saved.
const tinySafetensors = "../quant/reference/testdata/llama3-sharded"

// dataFolder is a store whose helpers fail the test on an error.
type dataFolder struct {
	*Store
	t testing.TB
}

func newDataFolder(t testing.TB) dataFolder {
	return openDataFolder(t, filepath.Join(t.TempDir(), "data"))
}

func openDataFolder(t testing.TB, dir string) dataFolder {
	t.Helper()
	s, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return dataFolder{s, t}
}

func tinyOptions(seed uint64, format quant.Format) modeltest.Options {
	return modeltest.Options{Seed: seed, Format: format, Layers: 1, Width: 64, FFN: 64, Heads: 2, HeadDim: 32}
}

func tinyGGUF(t testing.TB, seed uint64) string {
	return modeltest.Write(t, tinyOptions(seed, quant.Q8_0))
}

func (d dataFolder) check(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatal(err)
	}
}

func (d dataFolder) add(name, source, quantize string) Manifest {
	d.t.Helper()
	m, err := d.Add(d.t.Context(), name, source, AddOptions{Quantize: quantize})
	d.check(err)
	d.check(d.Verify(d.t.Context(), m.Ref()))
	return m
}

func (d dataFolder) read(path string) []byte {
	d.t.Helper()
	content, err := os.ReadFile(path)
	d.check(err)
	return content
}

// write puts content in a new file outside the store.
func (d dataFolder) write(content []byte) string {
	d.t.Helper()
	path := filepath.Join(d.t.TempDir(), "file")
	d.check(os.WriteFile(path, content, 0o600))
	return path
}

// files lists everything but folders and the database.
func (d dataFolder) files() (paths []string) {
	d.t.Helper()
	d.check(filepath.WalkDir(d.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.HasPrefix(entry.Name(), "pipit.db") {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

// wantOnly checks that the folder holds these models and no other file.
func (d dataFolder) wantOnly(want ...Manifest) {
	d.t.Helper()
	if got, err := d.List(d.t.Context()); err != nil || !slices.Equal(got, want) {
		d.t.Errorf("the store has %+v, %v; want %+v", got, err, want)
	}
	var paths []string
	for _, m := range want {
		paths = append(paths, d.Path(m))
	}
	slices.Sort(paths)
	if got := d.files(); !slices.Equal(got, slices.Compact(paths)) {
		d.t.Errorf("the folder has %q, want %q", got, paths)
	}
}

func (d dataFolder) wantError(err error, text string) {
	d.t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		d.t.Errorf("got %v, want an error with %q", err, text)
	}
}

// callbackBar calls itself with each count.
type callbackBar func(int64)

func (b callbackBar) Add64(n int64) error { b(n); return nil }
func (b callbackBar) Close() error        { return nil }

func onProgress(f func(int64)) AddOptions {
	return AddOptions{Progress: func(string, int64) Bar { return callbackBar(f) }}
}
