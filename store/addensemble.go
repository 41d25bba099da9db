package store

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// Ensemble is the Architecture of an ensemble, whose file is JSON that the store does not read.
const Ensemble = "ensemble"

// MaxEnsembleBytes limits an ensemble's file.
const MaxEnsembleBytes = 1 << 20

// ReadEnsemble returns the text of a file that is meant as an ensemble, or nil
// for any other path. One that is too large is cut a byte past the limit.
func ReadEnsemble(path string) []byte {
	const sniffed = 512
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil // it is reported when it is opened as a model
	}
	defer func() { _ = f.Close() }()
	text, _ := io.ReadAll(io.LimitReader(f, sniffed))
	// A safetensors file starts with a length, whose first byte may be a brace.
	looksLikeJSON := bytes.HasPrefix(bytes.TrimLeft(text, "\uFEFF \t\r\n"), []byte("{")) && !bytes.Contains(text, []byte{0})
	if !looksLikeJSON && !strings.EqualFold(filepath.Ext(path), ".json") {
		return nil
	}
	rest, _ := io.ReadAll(io.LimitReader(f, MaxEnsembleBytes+1-sniffed)) // what is cut short does not parse
	return append(text, rest...)
}

func (a addition) fromEnsemble(ctx context.Context, text []byte) (Manifest, error) {
	switch {
	case a.options.CheckEnsemble == nil:
		return Manifest{}, errors.New("this is JSON, not a model; add an ensemble with `pipit model add`")
	case a.options.Quantize != "":
		return Manifest{}, errors.New("an ensemble has no weights; leave out --quantize")
	}
	if err := a.options.CheckEnsemble(text); err != nil {
		return Manifest{}, err
	}
	staged, err := a.store.blobs.Stage(ctx, func(w io.Writer) error {
		_, err := w.Write(text)
		return err
	})
	if err != nil {
		return Manifest{}, err
	}
	defer staged.Close()
	return a.commit(ctx, staged, Manifest{Name: a.name, Digest: staged.Digest, Size: staged.Size, Source: a.origin.address, Architecture: Ensemble})
}
