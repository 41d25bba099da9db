package update

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/pipit/pipit/agent/ensemble"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/firmware/ota"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/store"
)

// A Packer checks a model and drafts its release.
type Packer struct {
	Store   *store.Store // has the model, or an ensemble's models
	Scratch string       // a folder for rewritten ensembles, which the draft refers to
	Name    string
	Version int
	Load    []byte // a load request, or nil
	Tests   []byte

	options job.LoadOptions
	files   []ota.DraftFile
	names   map[string]string // in the release, by name@version in the store
}

// Pack drafts the release of a stored model or ensemble.
func (p *Packer) Pack(ctx context.Context, m store.Manifest) (ota.Draft, error) {
	return p.draft(func() error { return p.add(ctx, p.Name, m) })
}

// PackEnsemble drafts the release of an ensemble's file.
func (p *Packer) PackEnsemble(ctx context.Context, text []byte) (ota.Draft, error) {
	return p.draft(func() error { return p.addEnsemble(ctx, p.Name, text) })
}

// Check reports a load request or self-tests that no device would take.
func (p *Packer) Check() (err error) {
	if len(p.Tests) > ota.MaxTestBytes {
		return fmt.Errorf("the self-tests are over the limit of %d bytes", ota.MaxTestBytes)
	}
	if p.options, err = parseLoad(p.Load); err == nil {
		_, err = parseTests(p.Tests, p.Name)
	}
	return err
}

func (p *Packer) draft(add func() error) (ota.Draft, error) {
	p.names = map[string]string{}
	if err := p.Check(); err != nil {
		return ota.Draft{}, err
	}
	if err := add(); err != nil {
		return ota.Draft{}, err
	}
	slices.Reverse(p.files) // an ensemble was added after its models
	d := ota.Draft{Version: p.Version, Tests: p.Tests, Files: p.files}
	if options := job.Encode(p.options); !bytes.Equal(options, []byte("{}")) {
		d.Load = options
	}
	return d, nil
}

// add verifies the file first, or the release would carry its damage under a good signature.
func (p *Packer) add(ctx context.Context, name string, m store.Manifest) error {
	if model.KindOf(m.Architecture) == model.Drafter {
		return fmt.Errorf(`%s is a drafter, which cannot be released; put it on each device with "pipit model add"`, m.Name)
	}
	if err := p.Store.Verify(ctx, m.Ref()); err != nil {
		return err
	}
	path := p.Store.Path(m)
	if m.Architecture == store.Ensemble {
		return p.addEnsemble(ctx, name, store.ReadEnsemble(path))
	}
	sketch, err := p.sketch(path)
	p.files = append(p.files, ota.DraftFile{Path: path, File: ota.File{
		Name: name, Object: ota.Object{Size: m.Size}, Architecture: m.Architecture, Quantization: m.Quantization, Context: m.Context, Sketch: sketch,
	}})
	return err
}

// sketch also holds the load request against the model.
func (p *Packer) sketch(path string) ([]byte, error) {
	c, err := checkpoint.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = c.Close() }()
	sketch, err := load.Sketch(c)
	if err == nil {
		_, err = load.OpenSketch(sketch, p.options)
	}
	return sketch, err
}

// addEnsemble gives the models names of the release's own, and its version. So
// they change places together, and the device's other models are left alone.
func (p *Packer) addEnsemble(ctx context.Context, name string, text []byte) error {
	if _, err := ensemble.NewCatalog(p.Store).Check(ctx, name, text); err != nil {
		return err
	}
	var failure error
	text, err := ensemble.Rename(text, func(ref string) string {
		member, err := p.addMember(ctx, ref)
		failure = cmp.Or(failure, err)
		return store.Manifest{Name: member, Version: p.Version}.Ref()
	})
	if err := cmp.Or(failure, err); err != nil {
		return err
	}
	path := filepath.Join(p.Scratch, name+".json")
	p.files = append(p.files, ota.DraftFile{Path: path, File: ota.File{Name: name, Object: ota.Object{Size: int64(len(text))}, Architecture: store.Ensemble}})
	return os.WriteFile(path, text, 0o600)
}

func (p *Packer) addMember(ctx context.Context, ref string) (name string, err error) {
	m, err := p.Store.Resolve(ctx, ref)
	if err != nil || p.names[m.Ref()] != "" {
		return p.names[m.Ref()], err
	}
	name = p.Name + "." + m.Name
	for _, taken := range p.names {
		if taken == p.Name+"."+m.Name { // by another version
			name = fmt.Sprintf("%s-%d", taken, m.Version)
		}
	}
	if err := store.CheckName(name); err != nil {
		return name, fmt.Errorf("%w; an ensemble's models are released as NAME.MODEL, so take a shorter --name", err)
	}
	p.names[m.Ref()] = name
	return name, p.add(ctx, name, m)
}
