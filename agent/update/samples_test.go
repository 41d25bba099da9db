package update

import (
	"testing"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/agent/models"
	"github.com/pipit/pipit/firmware/ota"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/store"
)

func sure[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestEachKindIsAdmittedFromItsSketchAndRunByItsDefaultTest(t *testing.T) {
	s, pool := sure(store.Open(t.TempDir())), kernel.NewPool(1)
	device := load.Device{Tier: kernel.Tiers()[0], Pool: pool, Memory: load.HostMemory}
	runner := models.New(s, device)
	defer func() { runner.Close(); pool.Close(); _ = s.Close() }()
	for name, source := range modeltest.OfEachKind(t) {
		m := sure(s.Add(t.Context(), name, source, store.AddOptions{}))
		file := sure(checkpoint.Open(s.Path(m)))
		sketch := sure(load.Sketch(file))
		_ = file.Close()
		admitted := sure(device.Admit(sure(load.OpenSketch(sketch, job.LoadOptions{})), load.Use{}))
		requests := sure(defaultJobs(ota.File{Architecture: m.Architecture, Sketch: sketch}))
		r := requests[0]
		r.Model = name
		got := sure(runner.Run(t.Context(), r, func(job.Event) {}))
		ran := got.Usage.PromptTokens+got.Usage.CompletionTokens > 0 && (name != "see" || got.Usage.PromptTokens > modeltest.VisionRows)
		if loaded := runner.Shape(m.Ref()); r.Validate() != nil || !ran || *loaded != *admitted.Shape() {
			t.Errorf("%s: %s, loaded as %+v and admitted as %+v", name, job.Encode(got), loaded, admitted.Shape())
		}
	}
}
