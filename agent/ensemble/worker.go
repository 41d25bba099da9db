package ensemble

import (
	"context"
	"slices"
	"time"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/models"
	"github.com/pipit/pipit/store"
)

// Worker is a queue.Worker that runs the jobs on ensembles, and leaves the rest to its Models.
type Worker struct {
	*models.Models
	catalog   *Catalog
	maxResult int
}

// NewWorker returns a Worker whose ensembles' outputs may take maxResult bytes.
func NewWorker(m *models.Models, s *store.Store, maxResult int) *Worker {
	return &Worker{Models: m, catalog: NewCatalog(s), maxResult: maxResult}
}

// Pin also fixes the versions of an ensemble's models, and refuses inputs that it does not take.
func (w *Worker) Pin(ctx context.Context, r job.Request) (job.Request, error) {
	if r.Model == "" && r.Inputs != nil {
		r.Model = w.onlyEnsemble(ctx)
	}
	r, err := w.Models.Pin(ctx, r)
	if err != nil || r.Op == job.Cancel {
		return r, err
	}
	_, g, err := w.open(ctx, r)
	if g == nil || err != nil {
		return r, err
	}
	if r.Versions = g.versions; r.Op != job.Load && r.Op != job.Unload {
		err = g.checkArguments(r)
	}
	return r, err
}

// onlyEnsemble returns the name of the store's ensemble, if there is just one.
func (w *Worker) onlyEnsemble(ctx context.Context) string {
	stored, _ := w.catalog.store.List(ctx) // a failure recurs when the model is looked up
	stored = slices.DeleteFunc(stored, func(m store.Manifest) bool { return m.Architecture != store.Ensemble })
	if len(stored) == 0 || stored[0].Name != stored[len(stored)-1].Name {
		return ""
	}
	return stored[0].Name
}

// open returns no graph for a job that Models is to run, or to refuse.
func (w *Worker) open(ctx context.Context, r job.Request) (store.Manifest, *Graph, error) {
	if r.Inputs == nil && w.Shape(r.Model) != nil { // only a plain model is ever loaded
		return store.Manifest{}, nil, nil
	}
	m, err := w.catalog.store.Resolve(ctx, r.Model)
	switch {
	case err == nil && m.Architecture == store.Ensemble:
		g, err := w.catalog.Open(ctx, m, r.Versions)
		return m, g, err
	case err == nil && r.Inputs != nil:
		return m, nil, job.Errorf(job.InvalidJob, `%s is not an ensemble; give it "prompt", "messages" or "parts" in place of "inputs"`, m.Ref())
	}
	return m, nil, nil
}

// Run implements job.Runner.
func (w *Worker) Run(ctx context.Context, r job.Request, emit func(job.Event)) (result job.Result, err error) {
	m, g, err := w.open(ctx, r)
	switch {
	case err != nil:
	case g == nil:
		return w.Models.Run(ctx, r, emit)
	case r.Op == job.Unload:
		err = w.unload(ctx, g)
	default:
		result, err = w.run(ctx, g, r, emit)
	}
	result.Model = new(models.Identify(m))
	return result, err
}

func (w *Worker) unload(ctx context.Context, g *Graph) error {
	for _, ref := range g.Models() {
		if _, err := w.Models.Run(ctx, job.Request{Op: job.Unload, Model: ref}, func(job.Event) {}); err != nil {
			return err
		}
	}
	return nil
}

func (w *Worker) run(ctx context.Context, g *Graph, r job.Request, emit func(job.Event)) (result job.Result, err error) {
	var arguments values
	if r.Op != job.Load {
		if arguments, err = g.arguments(r); err != nil {
			return result, err
		}
	}
	began := time.Now()
	held, err := w.Hold(ctx, g.Models(), r.LoadOptions, g.memory(w.maxResult, arguments))
	if err != nil {
		return result, err
	}
	defer held.Release()
	loadMS := time.Since(began).Milliseconds()
	emit(job.Event{Kind: job.Loaded})
	if r.Op == job.Load {
		result = job.Result{Shape: held.Shape(), Timings: &job.Timings{}}
	} else {
		result, err = g.run(ctx, r, arguments, held, g.newAnswer(w.maxResult, emit))
	}
	result.Timings.LoadMS = loadMS
	return result, err
}
