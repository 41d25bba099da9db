package ota

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"aead.dev/minisign"
)

// A Draft is a release to be written.
type Draft struct {
	Version int
	Load    []byte // JSON, or nil
	Tests   []byte
	Files   []DraftFile
}

// Size returns the bytes of all its files.
func (d Draft) Size() (bytes int64) {
	for _, f := range d.Files {
		bytes += f.Size
	}
	return bytes
}

// A DraftFile is a File whose digest and index are yet to be found.
type DraftFile struct {
	File
	Path string
}

// cut calls each with the file's chunks, in order.
func (f DraftFile) cut(ctx context.Context, each func(chunk []byte) error) error {
	file, err := os.Open(f.Path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	all, err := sections(file, f.File)
	for c := newCutter(); len(all) > 0 && err == nil; all = all[1:] {
		err = c.cut(ctx, all[0], each)
	}
	return err
}

// Write adds a release to the folder. The manifest comes last, so a release that
// can be seen is whole. Writing the same release again signs it anew.
func (d Folder) Write(ctx context.Context, draft Draft, key minisign.PrivateKey, progress func(bytes int64)) (*Manifest, error) {
	m := &Manifest{Format: releaseFormat, Name: draft.Files[0].Name, Version: draft.Version, Stamp: time.Now().UnixMilli(), Load: draft.Load}
	for _, f := range draft.Files {
		file, err := d.writeFile(ctx, f, progress)
		if err != nil {
			return nil, err
		}
		m.Files = append(m.Files, file)
	}
	if len(draft.Tests) > 0 {
		var err error
		if m.Tests, err = d.writeObject(draft.Tests); err != nil {
			return nil, err
		}
	}
	return m, d.writeManifest(m, key)
}

func (d Folder) writeFile(ctx context.Context, f DraftFile, progress func(int64)) (File, error) {
	var index []byte
	whole, size := sha256.New(), int64(0)
	err := f.cut(ctx, func(chunk []byte) error {
		o, err := d.writeObject(chunk)
		whole.Write(chunk)
		index, size = appendEntry(index, o), size+o.Size
		progress(o.Size)
		return err
	})
	if err != nil {
		return File{}, err
	}
	f.Object = Object{Hash(whole.Sum(nil)), size}
	f.Index, err = d.writeObject(index)
	return f.File, err
}

// writeObject leaves a sound file alone, so that a sync to a server sends only what is new.
func (d Folder) writeObject(data []byte) (Object, error) {
	o := objectOf(data)
	path := d.path(o.Digest.path())
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return o, nil
	}
	return o, publish(path, data)
}

func (d Folder) writeManifest(m *Manifest, key minisign.PrivateKey) error {
	if err := d.keepEarlier(m); err != nil {
		return err
	}
	signed, err := sign(key, m)
	if err != nil {
		return err
	}
	if _, err := ParseManifest(signed.Text); err != nil {
		return err
	}
	path := d.manifestPath(m.Name, m.Version)
	if err := publish(path+signatureSuffix, []byte(signed.Signature)); err != nil {
		return err
	}
	return publish(path, []byte(signed.Text))
}

// keepEarlier refuses to give a version other content, and keeps the stamp of one that is written again.
func (d Folder) keepEarlier(m *Manifest) error {
	text, err := readSmall(d.manifestPath(m.Name, m.Version))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if earlier, err := ParseManifest(text); err == nil && earlier.ID() == m.ID() {
		m.Stamp = earlier.Stamp
		return nil
	}
	return fmt.Errorf("%s already has a different %s; give this one a higher --version", d, m.Ref())
}

// publish writes a file that a web server can read, and never sees in part.
func publish(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	partial := fmt.Sprintf("%s.%d.partial", path, os.Getpid())
	if err := os.WriteFile(partial, data, 0o644); err != nil {
		_ = os.Remove(partial)
		return err
	}
	return os.Rename(partial, path)
}
