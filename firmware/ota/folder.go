package ota

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/pipit/pipit/store"
)

const (
	manifestSuffix  = ".manifest.json"
	signatureSuffix = ".minisig"
)

// A Folder holds releases as plain files, of any names and versions, which share
// their chunks. It is a Source.
type Folder string

func (d Folder) path(name string) string { return filepath.Join(string(d), name) }

func (d Folder) manifestPath(name string, version int) string {
	return d.path(fmt.Sprintf("%s@%d%s", name, version, manifestSuffix))
}

// Versions returns the folder's releases by name, each name's in rising order.
func (d Folder) Versions() (map[string][]int, error) {
	entries, err := os.ReadDir(string(d))
	versions := map[string][]int{}
	for _, entry := range entries {
		ref, isManifest := strings.CutSuffix(entry.Name(), manifestSuffix)
		name, digits, _ := strings.Cut(ref, "@")
		if version, _ := strconv.Atoi(digits); isManifest && version > 0 && store.CheckName(name) == nil {
			versions[name] = append(versions[name], version)
			slices.Sort(versions[name])
		}
	}
	return versions, err
}

// Read returns a release's manifest and signature, unchecked.
func (d Folder) Read(name string, version int) (Signed, error) {
	path := d.manifestPath(name, version)
	text, err := readSmall(path)
	if err != nil {
		return Signed{}, err
	}
	signature, err := readSmall(path + signatureSuffix)
	return Signed{text, signature}, err
}

func readSmall(path string) (string, error) {
	f, err := openRegular(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }()
	text, err := io.ReadAll(io.LimitReader(f, MaxManifestBytes+1))
	if len(text) > MaxManifestBytes {
		return "", fmt.Errorf("%s is over the limit of %d bytes", path, MaxManifestBytes)
	}
	return strings.ToValidUTF8(string(text), "\uFFFD"), err // as it will be after a trip in JSON
}

// openRegular refuses pipes and devices, which would block or never end.
func openRegular(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return os.Open(path)
}

// Open implements Source.
func (d Folder) Open(_ context.Context, content Hash, offset int64) (io.ReadCloser, int64, error) {
	f, err := openRegular(d.path(content.path()))
	if err != nil {
		return nil, 0, err
	}
	if _, err := f.Seek(offset, io.SeekStart); err != nil {
		return nil, 0, errors.Join(err, f.Close())
	}
	return f, offset, nil
}

// Check reports a chunk of the release that the folder lacks. It reads only the indexes.
func (d Folder) Check(m *Manifest) error {
	if _, err := os.Stat(d.path(m.Tests.Digest.path())); err != nil && m.Tests.Size > 0 {
		return err
	}
	for _, f := range m.Files {
		index, err := os.ReadFile(d.path(f.Index.Digest.path()))
		if err != nil {
			return err
		}
		l, err := parseIndex(index, f.Size)
		for i := 0; i < len(l.chunks) && err == nil; i++ {
			_, err = os.Stat(d.path(l.chunks[i].Digest.path()))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
