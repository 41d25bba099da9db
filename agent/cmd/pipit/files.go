package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/store"
)

const (
	maxInputBytes = 64 << 20
	hubScheme     = "hf://"
)

// readFile reads a file of up to limit bytes, or standard input for "-".
func readFile(path string, limit int64) ([]byte, error) {
	f := os.Stdin
	if path != "-" {
		var err error
		if f, err = os.Open(path); err != nil {
			return nil, err
		}
		defer func() { _ = f.Close() }()
	}
	data, err := io.ReadAll(io.LimitReader(f, limit+1))
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("%s is over the limit of %s", f.Name(), bytesText(limit))
	}
	return data, err
}

// readText is readFile for what people edit: it obeys and drops a byte order mark.
func readText(path string, limit int64) ([]byte, error) {
	data, err := readFile(path, limit)
	if err != nil {
		return nil, err
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return data, err
}

// isPath tells whether a MODEL argument is a file or folder. A stored name wins over a bare one.
func (a *app) isPath(model string) bool {
	switch {
	case strings.HasPrefix(model, hubScheme):
		return false
	case strings.Contains(model, "/"):
		return true
	}
	if _, err := os.Stat(model); err != nil {
		return false
	}
	_, err := a.resolve(model)
	return err != nil
}

func (a *app) resolve(ref string) (store.Manifest, error) {
	s, err := a.store()
	if err != nil {
		return store.Manifest{}, err
	}
	return s.Resolve(a.ctx, ref)
}

// stored returns a MODEL argument's manifest. A source is added at its first use only.
func (a *app) stored(model string) (store.Manifest, error) {
	if !strings.HasPrefix(model, hubScheme) && !a.isPath(model) {
		return a.resolve(model)
	}
	s, err := a.store()
	if err != nil {
		return store.Manifest{}, err
	}
	if m, err := s.FindSource(a.ctx, model); !errors.Is(err, store.ErrUnknownModel) {
		return m, err
	}
	return a.add(s, a.nameFor(model), model, "")
}

var notInName = regexp.MustCompile(`[^a-z0-9._-]+`)

// nameFor names a source after its last element. It never makes the source a
// new version of a model from elsewhere, which jobs may be asking for.
func (a *app) nameFor(source string) string {
	if abs, err := filepath.Abs(source); err == nil && !strings.HasPrefix(source, hubScheme) {
		source = abs
	}
	base := strings.TrimSuffix(strings.ToLower(filepath.Base(source)), ".gguf")
	name := strings.Trim(fmt.Sprintf("%.50s", notInName.ReplaceAllString(base, "-")), "._-")
	if m, err := a.resolve(name); store.CheckName(name) == nil && (err != nil || m.Source == source) {
		return name
	}
	sum := sha256.Sum256([]byte(source))
	return strings.TrimPrefix(fmt.Sprintf("%s-%x", name, sum[:4]), "-")
}

// locate is a load.Locator for MODEL arguments. A file or folder is read in place.
func (a *app) locate(model string) (string, error) {
	if a.isPath(model) {
		return model, nil
	}
	m, err := a.stored(model)
	if err != nil {
		return "", err
	}
	return a.opened.Path(m), nil
}

func (a *app) checkpoint(model string) (*checkpoint.Checkpoint, error) {
	path, err := a.locate(model)
	if err != nil {
		return nil, err
	}
	c, err := checkpoint.Open(path)
	if err != nil {
		return nil, load.Invalid(err)
	}
	return c, nil
}
