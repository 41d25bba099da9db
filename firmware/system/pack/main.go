// Pack makes tarballs, Debian packages and checksums of the programs in dist/.
// It is a module of its own, so that nfpm stays out of the product's.
//
// Usage: pack ROOT
//
// Its output depends only on the files that it packs: versions and times are
// those that Go stamped on the programs.
package main

import (
	"bytes"
	"crypto/sha256"
	"debug/buildinfo"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

const system = "firmware/system/"

// A target is an architecture, by its names in dist/ and in Debian.
type target struct{ name, debian string }

var targets = []target{{"amd64", "amd64"}, {"arm64", "arm64"}, {"armv7", "armhf"}}

func (t target) program() string { return "dist/pipit-linux-" + t.name }
func (t target) tarball() string { return t.program() + ".tar.gz" }
func (t target) deb() string     { return "dist/pipit_" + t.debian + ".deb" }

// A file goes into both kinds of archive.
type file struct {
	source, inTarball, installed string
	mode                         os.FileMode
}

// A release is what one target's archives hold.
type release struct {
	target
	version string // Debian's form
	time    time.Time
	files   []file
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: pack ROOT")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal("pack: ", err)
	}
}

func run(root string) error {
	if err := os.Chdir(root); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "pack")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	common, err := commonFiles(scratch)
	if err != nil {
		return err
	}
	var packing errgroup.Group
	for _, t := range targets {
		packing.Go(func() error { return t.pack(common) })
	}
	if err := packing.Wait(); err != nil {
		return err
	}
	return create("dist/SHA256SUMS", writeChecksums)
}

// commonFiles has the native program write its completions into scratch.
func commonFiles(scratch string) ([]file, error) {
	files := []file{
		{system + "pipit.service", "pipit.service", "/lib/systemd/system/pipit.service", 0o644},
		{system + "config.toml", "config.toml", configFile, 0o640},
	}
	for _, c := range [][2]string{{"bash", "bash-completion/completions/pipit"}, {"zsh", "zsh/vendor-completions/_pipit"}, {"fish", "fish/vendor_completions.d/pipit.fish"}} {
		f := file{filepath.Join(scratch, c[0]), "completions/" + filepath.Base(c[1]), "/usr/share/" + c[1], 0o644}
		script, err := exec.Command("dist/pipit", "--config", os.DevNull, "completion", c[0]).Output()
		if err == nil {
			err = os.WriteFile(f.source, script, 0o600)
		}
		if err != nil {
			return nil, fmt.Errorf("completions for %s: %w", c[0], err)
		}
		files = append(files, f)
	}
	return append(files, documents()...), nil
}

// documents leaves out hidden files and Python's caches. Modes go by name, since a checkout's vary.
func documents() (files []file) {
	for _, pattern := range []string{"README.md", "docs/[^.]*.*", "examples/[^.]*.*", "examples/[^._]*/[^.]*.*"} {
		paths, _ := filepath.Glob(pattern) // the patterns are well formed
		for _, path := range paths {
			f := file{path, path, "/usr/share/doc/pipit/" + path, 0o644}
			if kind := filepath.Ext(path); kind == ".sh" || kind == ".py" {
				f.mode = 0o755
			}
			files = append(files, f)
		}
	}
	return files
}

func (t target) pack(common []file) error {
	info, err := buildinfo.ReadFile(t.program())
	if err != nil {
		return err
	}
	r := release{t, debianVersion(info.Main.Version), commitTime(info), append([]file{{t.program(), "pipit", "/usr/bin/pipit", 0o755}}, common...)}
	if err := create(t.tarball(), r.writeTarball); err != nil {
		return err
	}
	return create(t.deb(), r.writeDeb)
}

// debianVersion keeps Go's order: a tilde sorts before the release that it leads to.
func debianVersion(module string) string {
	version, stamped := strings.CutPrefix(module, "v")
	if !stamped {
		return "0.0.0~0"
	}
	return strings.ReplaceAll(strings.Replace(version, "-", "~", 1), "-", ".")
}

// commitTime has a fixed answer for a build outside a repository.
func commitTime(info *buildinfo.BuildInfo) time.Time {
	for _, setting := range info.Settings {
		if at, err := time.Parse(time.RFC3339, setting.Value); setting.Key == "vcs.time" && err == nil {
			return at
		}
	}
	return time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)
}

func writeChecksums(w io.Writer) error {
	for _, t := range targets {
		for _, path := range []string{t.program(), t.tarball(), t.deb()} {
			data, err := os.ReadFile(path)
			if err == nil {
				_, err = fmt.Fprintf(w, "%x  %s\n", sha256.Sum256(data), filepath.Base(path))
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func create(path string, write func(io.Writer) error) error {
	var content bytes.Buffer
	if err := write(&content); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	fmt.Println(path)
	return os.WriteFile(path, content.Bytes(), 0o644)
}
