package store

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/pipit/pipit/store/blob"
)

func TestVersionsRiseAndAreNeverReused(t *testing.T) {
	d := newDataFolder(t)
	a, b := tinyGGUF(t, 1), tinyGGUF(t, 2)
	for i, step := range []struct {
		remove, add string
		version     int
	}{{"", a, 1}, {"", a, 1}, {"", b, 2}, {"", a, 3}, {"m@3", a, 4}, {"m", a, 5}} {
		if step.remove != "" {
			d.check(d.Remove(t.Context(), step.remove))
		}
		m := d.add("m", step.add, "")
		if latest, err := d.Resolve(t.Context(), "m"); err != nil || m.Version != step.version || latest != m {
			t.Fatalf("step %d: added %+v, and the latest is %+v, %v", i, m, latest, err)
		}
	}
}

func TestSharedFileGoesWithItsLastManifest(t *testing.T) {
	d := newDataFolder(t)
	source := tinyGGUF(t, 1)
	d.add("a", source, "")
	a2, b := d.add("a", tinyGGUF(t, 2), ""), d.add("b", source, "")
	d.check(d.Remove(t.Context(), "a@1"))
	d.wantOnly(a2, b)
	d.check(d.Remove(t.Context(), "b"))
	d.wantOnly(a2)
}

func TestUnknownModels(t *testing.T) {
	d := newDataFolder(t)
	d.wantError(d.Verify(t.Context(), "chat"), "the store is empty")
	m := d.add("chat", tinyGGUF(t, 1), "")
	for _, ref := range []string{"", "cha", "%", "chat@2", "chat@0", "chat@", "chat@-1", "chat@1@1", "chat@99999999999999999999", "' OR 1 --"} {
		_, err := d.Resolve(t.Context(), ref)
		if removal := d.Remove(t.Context(), ref); !errors.Is(err, ErrUnknownModel) || !errors.Is(removal, ErrUnknownModel) {
			t.Errorf("%q: got %v and %v", ref, err, removal)
		}
	}
	d.wantError(d.Verify(t.Context(), "cha"), "the store has chat@1")
	d.wantOnly(m)
}

func TestFindSource(t *testing.T) {
	d := newDataFolder(t)
	folder := t.TempDir()
	d.check(os.CopyFS(folder, os.DirFS(tinySafetensors)))
	m := d.add("m", folder, "")
	file := d.write(d.read(d.Path(m)))
	d.add("m", file, "")
	t.Chdir(folder)
	for source, changed := range map[string]string{".": "config.json", file: file} {
		if found, err := d.FindSource(t.Context(), source); err != nil || found != m {
			t.Errorf("%s: found %+v, %v", source, found, err)
		}
		d.check(os.Chtimes(changed, time.Time{}, time.Unix(1, 0)))
	}
	for _, source := range []string{".", file, "absent", hubSource} {
		if _, err := d.FindSource(t.Context(), source); !errors.Is(err, ErrUnknownModel) {
			t.Errorf("%s: got %v", source, err)
		}
	}
}

func TestDamageIsFoundAndMended(t *testing.T) {
	d := newDataFolder(t)
	source, target := tinyGGUF(t, 1), d.write([]byte("old"))
	m := d.add("m", source, "")
	damaged := d.read(source)
	damaged[len(damaged)/2] ^= 1
	d.check(os.WriteFile(d.Path(m), damaged, 0o600))
	for _, err := range []error{d.Verify(t.Context(), "m"), d.Export(t.Context(), "m", target)} {
		if !errors.Is(err, blob.ErrCorrupt) {
			t.Errorf("got %v", err)
		}
	}
	if beside, _ := os.ReadDir(filepath.Dir(target)); len(beside) != 1 || string(d.read(target)) != "old" {
		t.Errorf("the failed export left %v", beside)
	}

	d.wantOnly(d.add("m", source, ""))
	d.check(d.Export(t.Context(), "m", target))
	if !bytes.Equal(d.read(target), d.read(source)) {
		t.Error("the export differs from the source")
	}
	d.wantError(d.Export(t.Context(), "m", t.TempDir()), "name a file")
}

func FuzzParseRef(f *testing.F) {
	f.Add("chat@2")
	f.Fuzz(func(t *testing.T, ref string) {
		name, version, err := parseRef(ref)
		if err != nil && !errors.Is(err, ErrUnknownModel) || err == nil && (version == 0) != (name == ref) {
			t.Errorf("got %q, %d, %v", name, version, err)
		}
	})
}
