package blob

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"syscall"
	"testing"
)

// abcDigest is the first example in FIPS 180-2.
const abcDigest = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openDir(t *testing.T) *Dir {
	d, err := Open(t.TempDir())
	check(t, err)
	return d
}

func writeABC(w io.Writer) error {
	_, err := io.WriteString(w, "abc")
	return err
}

func wantFiles(t *testing.T, d *Dir, n int) {
	t.Helper()
	if entries, err := os.ReadDir(d.path); err != nil || len(entries) != n {
		t.Errorf("got %v, %v; want %d files", entries, err, n)
	}
}

func TestLifeOfABlob(t *testing.T) {
	d := openDir(t)
	staged, err := d.Stage(t.Context(), writeABC)
	check(t, err)
	if staged.Digest != abcDigest || staged.Size != 3 {
		t.Fatalf("got %+v", staged)
	}
	if err := d.Copy(t.Context(), io.Discard, abcDigest); !errors.Is(err, ErrCorrupt) {
		t.Errorf("before the commit: %v", err)
	}
	check(t, errors.Join(d.Sweep(nil), staged.Commit()))
	staged.Close()
	check(t, d.Sweep(map[string]bool{abcDigest: true}))
	var got bytes.Buffer
	if err := d.Copy(t.Context(), &got, abcDigest); err != nil || got.String() != "abc" {
		t.Errorf("read %q, %v", &got, err)
	}
	check(t, d.Sweep(nil))
	wantFiles(t, d, 0)
}

func TestFailedWriteLeavesNothing(t *testing.T) {
	d := openDir(t)
	_, err := d.Stage(t.Context(), func(w io.Writer) error {
		_, err := w.Write(make([]byte, 2*bufferBytes))
		return errors.Join(err, syscall.ENOSPC)
	})
	if !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("got %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	if _, err := d.Stage(ctx, func(w io.Writer) error { cancel(); return writeABC(w) }); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	wantFiles(t, d, 0)
}

func TestSweepLeavesOtherFiles(t *testing.T) {
	d := openDir(t)
	check(t, os.Mkdir(d.path+"/lost+found", 0o700))
	check(t, d.Sweep(nil))
	wantFiles(t, d, 1)
}
