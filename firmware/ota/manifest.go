package ota

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/pipit/pipit/store"
)

const releaseFormat = "pipit-release-1"

// Limits on a release.
const (
	MaxManifestBytes = 64 << 10
	MaxTestBytes     = 4 << 20
	MaxVersion       = math.MaxInt32
	maxFiles         = 64
	maxChunks        = 1 << 17 // of one file, which allows about 80 GB
)

// Hash is a SHA-256.
type Hash [sha256.Size]byte

func (h Hash) String() string { return "sha256:" + hex.EncodeToString(h[:]) }

// MarshalText implements encoding.TextMarshaler.
func (h Hash) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (h *Hash) UnmarshalText(text []byte) error {
	digits, ok := strings.CutPrefix(string(text), "sha256:")
	sum, err := hex.DecodeString(digits)
	if !ok || err != nil || len(sum) != len(h) {
		return fmt.Errorf("%.80q is not a SHA-256 digest", text)
	}
	*h = Hash(sum)
	return nil
}

// path returns where a release's folder has the content.
func (h Hash) path() string { return fmt.Sprintf("chunks/%x/%x", h[:1], h[:]) }

// An Object is content that is known by its hash.
type Object struct {
	Digest Hash  `json:"digest"`
	Size   int64 `json:"size"`
}

func objectOf(data []byte) Object { return Object{sha256.Sum256(data), int64(len(data))} }

// Manifest describes a release.
type Manifest struct {
	Format  string `json:"format"`
	Name    string `json:"name"`
	Version int    `json:"version"`
	// Stamp orders this among the signer's other acts. It is the signer's time in
	// milliseconds, and is only ever compared with other stamps.
	Stamp int64           `json:"stamp"`
	Load  json.RawMessage `json:"load,omitempty"`
	Tests Object          `json:"tests,omitzero"`
	Files []File          `json:"files"` // the first has the release's name; the others are an ensemble's models
}

// File is one model of a release. It takes the release's version.
type File struct {
	Name string `json:"name"`
	Object
	Architecture string `json:"architecture"`
	Quantization string `json:"quantization,omitempty"`
	Context      int    `json:"context,omitempty"`
	Sketch       []byte `json:"sketch,omitempty"` // what the Host needs for admission
	Index        Object `json:"index"`            // lists the chunks
}

// Ref returns "name@version".
func (m *Manifest) Ref() string { return fmt.Sprintf("%s@%d", m.Name, m.Version) }

// ID identifies what the release holds, whenever and by whomever it was signed.
func (m Manifest) ID() string {
	m.Stamp = 0
	text, _ := json.Marshal(m) // it was parsed, or Write has encoded it
	return objectOf(text).Digest.String()
}

// Size returns the bytes of all its files.
func (m *Manifest) Size() (bytes int64) {
	for _, f := range m.Files {
		bytes += f.Size
	}
	return bytes
}

// Models returns the files as the store will have them.
func (m *Manifest) Models() (models []store.Manifest) {
	for _, f := range m.Files {
		models = append(models, store.Manifest{
			Name: f.Name, Version: m.Version, Digest: f.Digest.String(), Size: f.Size, Source: "release " + m.Ref(),
			Architecture: f.Architecture, Quantization: f.Quantization, Context: f.Context, Release: m.Name, Load: string(m.Load),
		})
	}
	return models
}

// ParseManifest reads and checks a manifest. It says nothing of who made it; see Keys.
func ParseManifest(text string) (*Manifest, error) {
	if len(text) > MaxManifestBytes {
		return nil, fmt.Errorf("the manifest has %d bytes, and the limit is %d", len(text), MaxManifestBytes)
	}
	var m Manifest
	err := json.Unmarshal([]byte(text), &m)
	if err == nil {
		err = m.check()
	}
	if err != nil {
		return nil, fmt.Errorf("invalid manifest: %w", err)
	}
	return &m, nil
}

func (m *Manifest) check() error {
	switch {
	case m.Format != releaseFormat:
		return fmt.Errorf("its format is %.40q, and this pipit reads %s", m.Format, releaseFormat)
	case m.Version < 1 || int64(m.Version) > MaxVersion:
		return fmt.Errorf("the version must be from 1 to %d", MaxVersion)
	case m.Tests.Size < 0 || m.Tests.Size > MaxTestBytes:
		return fmt.Errorf("the self-tests may have up to %d bytes", MaxTestBytes)
	case len(m.Files) == 0 || len(m.Files) > maxFiles || m.Files[0].Name != m.Name:
		return fmt.Errorf("it must have 1 to %d files, the first with the release's name", maxFiles)
	}
	seen := map[string]bool{}
	for i, f := range m.Files {
		if seen[f.Name] || (i > 0 && !strings.HasPrefix(f.Name, m.Name+".")) {
			return fmt.Errorf("the file %.80q must have a name of its own that starts with %.80q", f.Name, m.Name+".")
		}
		if err := f.check(); err != nil {
			return err
		}
		seen[f.Name] = true
	}
	return nil
}

func (f File) check() error {
	chunks := f.Index.Size / indexEntryBytes
	if f.Index.Size%indexEntryBytes != 0 || chunks < 1 || chunks > maxChunks || f.Size < chunks || f.Size > chunks*maxChunkBytes {
		return errors.New("a file's size and index do not agree, or it is over 80 GB")
	}
	return store.CheckName(f.Name)
}
