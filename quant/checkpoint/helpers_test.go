package checkpoint_test

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/pipit/pipit/quant/checkpoint"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func open(t testing.TB, path string) *checkpoint.Checkpoint {
	t.Helper()
	c, err := checkpoint.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func save(t testing.TB, dir, name string, data []byte) (path string) {
	t.Helper()
	path = filepath.Join(dir, name)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func encode(t testing.TB, c *checkpoint.Checkpoint) []byte {
	t.Helper()
	var file bytes.Buffer
	if err := c.WriteGGUF(&file); err != nil {
		t.Fatal(err)
	}
	if int64(file.Len()) != c.GGUFSize() {
		t.Errorf("wrote %d bytes, and GGUFSize is %d", file.Len(), c.GGUFSize())
	}
	return file.Bytes()
}

func packed(t *checkpoint.Tensor) []byte {
	data := make([]byte, t.Size())
	must(t.ReadAt(data, 0))
	return data
}

func wantSame(t *testing.T, got, want *checkpoint.Checkpoint) {
	t.Helper()
	if !reflect.DeepEqual(got.Meta, want.Meta) || len(got.Tensors) != len(want.Tensors) {
		t.Fatalf("got %d tensors and %v\nwant %d and %v", len(got.Tensors), got.Meta, len(want.Tensors), want.Meta)
	}
	for _, w := range want.Tensors {
		if g := got.Tensor(w.Name); g == nil || g.Format != w.Format || !reflect.DeepEqual(g.Shape, w.Shape) || !bytes.Equal(packed(g), packed(w)) {
			t.Errorf("tensor %s differs", w.Name)
		}
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want %s", err, want)
	}
}

// wantRefused also checks that the refusal takes little memory.
func wantRefused(t *testing.T, path, want string) {
	t.Helper()
	before := memory().TotalAlloc
	_, err := checkpoint.Open(path)
	if used := memory().TotalAlloc - before; used > 1<<20 {
		t.Errorf("%s: allocated %d bytes", want, used)
	}
	wantError(t, err, want)
}

func memory() (stats runtime.MemStats) {
	runtime.ReadMemStats(&stats)
	return stats
}

// tinyFolder is a model that transformers saved.
func tinyFolder(name string) string { return filepath.Join("..", "reference", "testdata", name) }

func copyFolder(t testing.TB, name string) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(tinyFolder(name))); err != nil {
		t.Fatal(err)
	}
	return dir
}
