package main

import (
	"github.com/pipit/pipit/agent/ensemble"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/store"
)

// defaultMaxResult is that of an agent without --max-result.
const defaultMaxResult = 1_000_000

// add stores a model or an ensemble.
func (a *app) add(s *store.Store, name, source, quantize string) (store.Manifest, error) {
	defer a.catchSignals()()
	return s.Add(a.ctx, name, source, store.AddOptions{Quantize: quantize, Progress: progress, CheckEnsemble: func(text []byte) error {
		_, err := ensemble.NewCatalog(s).Check(a.ctx, name, text)
		return err
	}})
}

// graph returns the ensemble that a MODEL argument stands for, or nil for a model.
func (a *app) graph(model string) (*ensemble.Graph, error) {
	if a.isPath(model) {
		return a.graphInFile(model)
	}
	m, err := a.resolve(model)
	if err != nil || m.Architecture != store.Ensemble {
		return nil, nil //nolint:nilerr // it is reported when it is opened as a model
	}
	return ensemble.NewCatalog(a.opened).Open(a.ctx, m, nil)
}

func (a *app) graphInFile(path string) (*ensemble.Graph, error) {
	text := store.ReadEnsemble(path)
	if text == nil {
		return nil, nil
	}
	s, err := a.store()
	if err != nil {
		return nil, err
	}
	return ensemble.NewCatalog(s).Check(a.ctx, "", text)
}

// admit plans the load of a model, or of all the models of an ensemble, on an empty device.
func (a *app) admit(device load.Device, model string, o job.LoadOptions) (load.Admission, error) {
	g, err := a.graph(model)
	if err != nil {
		return load.Admission{}, err
	}
	refs, open := []string{model}, load.Open
	if g != nil {
		refs, open = g.Models(), load.OpenMember
	}
	requests := make([]*load.Request, len(refs))
	for i, ref := range refs {
		if requests[i], err = open(ref, o, a.locate); err != nil {
			return load.Admission{}, err
		}
		defer requests[i].Close()
	}
	if g == nil {
		return device.Admit(requests[0], load.Use{})
	}
	budget, err := device.Budget()
	if err != nil {
		return load.Admission{}, err
	}
	group, err := device.AdmitAll(requests, load.Use{Jobs: g.Memory(defaultMaxResult)}, budget)
	return group.Admission, err
}
