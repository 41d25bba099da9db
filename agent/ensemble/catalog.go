package ensemble

import (
	"context"
	"errors"
	"os"
	"sync"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/store"
)

// A member is what a step's model_name stands for.
type member struct {
	store.Manifest
	file  *File // of an ensemble; the rest is for a model
	kind  model.Kind
	width int // of an embedding
}

// A finder looks up name or name@version.
type finder func(ref string) (member, error)

// Catalog links ensembles to the models in a store. It is safe for concurrent use.
type Catalog struct {
	store  *store.Store
	widths sync.Map // by digest, since a header takes milliseconds to read
}

// NewCatalog returns the Catalog of a store.
func NewCatalog(s *store.Store) *Catalog { return &Catalog{store: s} }

// Check validates a file as the next version of name.
func (c *Catalog) Check(ctx context.Context, name string, data []byte) (*Graph, error) {
	f, err := Parse(data)
	if err != nil {
		return nil, err
	}
	self := member{Manifest: store.Manifest{Name: name}, file: f}
	return link(self, func(ref string) (member, error) {
		if ref == name {
			return self, nil
		}
		return c.find(ctx, ref)
	})
}

// Open links a stored ensemble. A model that it names without a version gets
// the one in versions, or else the latest.
func (c *Catalog) Open(ctx context.Context, m store.Manifest, versions map[string]int) (*Graph, error) {
	self, err := c.describe(m)
	if err != nil {
		return nil, err
	}
	return link(self, func(ref string) (member, error) {
		if version, pinned := versions[ref]; pinned {
			ref = store.Manifest{Name: ref, Version: version}.Ref()
		}
		return c.find(ctx, ref)
	})
}

func (c *Catalog) find(ctx context.Context, ref string) (member, error) {
	m, err := c.store.Resolve(ctx, ref)
	if errors.Is(err, store.ErrUnknownModel) {
		err = job.Errorf(job.UnknownModel, "%v", err)
	}
	if err != nil {
		return member{}, err
	}
	return c.describe(m)
}

func (c *Catalog) describe(m store.Manifest) (found member, err error) {
	found.Manifest = m
	if m.Architecture == store.Ensemble {
		found.file, err = readFile(c.store.Path(m))
	} else if found.kind = model.KindOf(m.Architecture); found.kind == model.Embedding {
		found.width, err = c.width(m)
	} else if found.kind == model.Drafter {
		return found, load.NotAlone(m.Ref())
	}
	if err != nil {
		err = job.Errorf(job.InvalidModel, "%v; add %s again", err, m.Ref())
	}
	return found, err
}

func readFile(path string) (*File, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return Parse(data)
}

func (c *Catalog) width(m store.Manifest) (int, error) {
	if width, known := c.widths.Load(m.Digest); known {
		return width.(int), nil
	}
	file, err := checkpoint.Open(c.store.Path(m))
	if err != nil {
		return 0, err
	}
	defer func() { _ = file.Close() }()
	d, err := model.Describe(file)
	if err == nil {
		c.widths.Store(m.Digest, d.Width)
	}
	return d.Width, err
}
