package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/store/blob"
	"github.com/pipit/pipit/store/hub"
)

// AddOptions adjusts Add. The zero value gives the defaults.
type AddOptions struct {
	// Quantize is a format such as "q4_0", or "none". By default a GGUF is kept
	// as it is, and safetensors become Q8_0, or Q4_0 for a text model above 1.3 billion weights.
	Quantize string
	// Progress, if set, starts a bar for each long step, of total bytes.
	Progress func(label string, total int64) Bar
	// CheckEnsemble validates an ensemble's file. Without it, none is taken.
	CheckEnsemble func(text []byte) error
}

// Add stores a GGUF file, a safetensors folder, hf://owner/repo[/file] or an
// ensemble's file as the next version of name. If the latest version has that very
// content, Add returns it instead. On failure the stored models are unchanged.
func (s *Store) Add(ctx context.Context, name, source string, o AddOptions) (Manifest, error) {
	if err := errors.Join(CheckName(name), checkQuantize(o.Quantize)); err != nil {
		return Manifest{}, err
	}
	from, err := parseOrigin(source)
	if err != nil {
		return Manifest{}, err
	}
	a := addition{s, name, from, o}
	var m Manifest
	if from.remote != nil {
		m, err = a.fromHub(ctx)
	} else if text := ReadEnsemble(from.address); text != nil {
		m, err = a.fromEnsemble(ctx, text)
	} else {
		m, err = a.fromPath(ctx, from.address)
	}
	if err != nil {
		return Manifest{}, fmt.Errorf("add %s: %w", source, explainFull(s.dir, err))
	}
	return m, nil
}

// addition is one call of Add.
type addition struct {
	store   *Store
	name    string
	origin  origin
	options AddOptions
}

func (a addition) fromHub(ctx context.Context) (Manifest, error) {
	client, err := hub.New()
	if err != nil {
		return Manifest{}, err
	}
	download, err := client.Open(ctx, *a.origin.remote, filepath.Join(a.store.dir, "downloads"))
	if err != nil {
		return Manifest{}, err
	}
	defer download.Close()
	m, err := a.fromDownload(ctx, download)
	// Files that another try could use are kept.
	if _, useless := errors.AsType[invalidModel](err); err == nil || useless {
		err = errors.Join(err, download.Discard())
	}
	return m, err
}

func (a addition) fromDownload(ctx context.Context, download *hub.Download) (Manifest, error) {
	if err := checkConfig(ctx, download); err != nil {
		return Manifest{}, err
	}
	path, err := a.fetch(ctx, download)
	if err != nil {
		return Manifest{}, err
	}
	return a.fromPath(ctx, path)
}

// checkConfig refuses an unsupported safetensors model before its weights are fetched.
func checkConfig(ctx context.Context, download *hub.Download) error {
	dir, err := download.FetchConfig(ctx)
	if dir == "" || err != nil {
		return err
	}
	if err := checkpoint.CheckConfig(dir); err != nil {
		return invalidModel{err}
	}
	return nil
}

func (a addition) fetch(ctx context.Context, download *hub.Download) (string, error) {
	if err := a.makeRoom(ctx, download.Remaining()); err != nil {
		return "", err
	}
	bar := a.options.start("downloading "+a.origin.remote.Repo, download.Size())
	defer bar.finish()
	return download.Fetch(ctx, bar.add)
}

func (a addition) fromPath(ctx context.Context, path string) (Manifest, error) {
	model, err := prepare(path, a.options.Quantize)
	if err != nil {
		return Manifest{}, err
	}
	defer model.close()
	staged, err := a.stage(ctx, model)
	if err != nil {
		return Manifest{}, err
	}
	defer staged.Close()
	return a.commit(ctx, staged, Manifest{
		Name: a.name, Digest: staged.Digest, Size: staged.Size, Source: a.origin.address,
		Architecture: model.Architecture, Context: model.Context,
		Quantization: model.checkpoint.Quantization(),
	})
}

func (a addition) stage(ctx context.Context, model *prepared) (*blob.Staged, error) {
	if err := a.makeRoom(ctx, model.size); err != nil {
		return nil, err
	}
	bar := a.options.start(model.action, model.size)
	defer bar.finish()
	return a.store.blobs.Stage(ctx, func(w io.Writer) error {
		return model.write(io.MultiWriter(w, bar))
	})
}

func (a addition) makeRoom(ctx context.Context, size int64) error {
	if err := a.store.sweep(ctx); err != nil {
		return err
	}
	return a.store.checkSpace(size)
}

// commit puts the file in place before its manifest: a crash in between leaves
// a spare file, not a missing one.
func (a addition) commit(ctx context.Context, staged *blob.Staged, m Manifest) (Manifest, error) {
	err := a.store.blobs.Locked(ctx, func() (err error) {
		if err = staged.Commit(); err == nil {
			m, err = a.store.record(ctx, m, a.origin)
		}
		return err
	})
	if err != nil {
		err = errors.Join(err, a.store.sweep(context.WithoutCancel(ctx)))
	}
	return m, err
}
