package ensemble

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/agent/models"
	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/store"
)

type rig struct {
	*Worker
	t testing.TB
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newRig(t testing.TB) rig { return rigWithin(t, 0) }

func rigWithin(t testing.TB, limit int64) rig {
	s, pool := must(store.Open(t.TempDir())), kernel.NewPool(1)
	m := models.New(s, load.Device{Tier: kernel.Tiers()[0], Pool: pool, Memory: load.HostMemory, Limit: limit})
	t.Cleanup(func() { m.Close(); pool.Close(); _ = s.Close() })
	r := rig{NewWorker(m, s, 1<<20), t}
	r.addModel("chat", 1)
	return r
}

func (r rig) addModel(name string, seed uint64) {
	must(r.catalog.store.Add(r.t.Context(), name, modeltest.Write(r.t, modeltest.Options{Format: quant.Q8_0, Seed: seed}), store.AddOptions{}))
}

func (r rig) add(name, file string) (store.Manifest, error) {
	path := filepath.Join(r.t.TempDir(), "ensemble")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		r.t.Fatal(err)
	}
	return r.catalog.store.Add(r.t.Context(), name, path, store.AddOptions{CheckEnsemble: func(text []byte) error {
		_, err := r.catalog.Check(r.t.Context(), name, text)
		return err
	}})
}

func (r rig) pin(members string) (job.Request, error) {
	return r.Pin(r.t.Context(), must(job.Parse([]byte("{"+members+"}"))).Seeded())
}

func (r rig) run(request job.Request) job.Result {
	return must(r.Run(r.t.Context(), request, func(job.Event) {}))
}

func TestARerunUsesTheSameVersions(t *testing.T) {
	r := newRig(t)
	must(r.add("inner", plainFile))
	must(r.add("outer", fileOf("q", "a", stepOf("inner", "q=q", "a=a", ""))))
	const members = `"id":"1","model":"outer","prompt":"hi","temperature":1,"max_tokens":12`
	accepted := must(r.pin(members))
	first := r.run(accepted)

	r.addModel("chat", 2)
	must(r.add("inner", fileOf("q", "a", chat("q", "x"), filled("new {{x}}", "a"))))
	var journaled job.Request
	if err := json.Unmarshal(job.Encode(accepted), &journaled); err != nil {
		t.Fatal(err)
	}
	if again := r.run(journaled); again.Text != first.Text || first.Text == "" {
		t.Errorf("%q, and then %q", first.Text, again.Text)
	}
	if later := r.run(must(r.pin(members))); !strings.HasPrefix(later.Text, "new ") || later.Text == "new "+first.Text {
		t.Errorf("%q, and a new job gave %q", first.Text, later.Text)
	}
	_, err := job.Parse(job.Encode(accepted))
	expectError(t, err, job.InvalidJob, "unknown field")
}

func TestRefusalsAgainstTheStore(t *testing.T) {
	r := newRig(t)
	must(r.add("a", plainFile))
	if got := must(r.pin(`"inputs":{"q":"hi"}`)).Model; got != "a@1" {
		t.Errorf("the only ensemble is %s", got)
	}
	must(r.add("b", fileOf("q", "a", stepOf("a", "q=q", "a=a", ""))))
	_, err := r.add("a", fileOf("q", "a", stepOf("b", "q=q", "a=a", "")))
	expectError(t, err, job.InvalidEnsemble, "cycle", `step 1 ("b"): step 1 ("a")`)
	_, err = r.add("a", changed(`"model_name"`, `"model_version":9,"model_name"`))
	expectError(t, err, job.UnknownModel, "step 1", "chat@9")
	_, err = r.pin(`"model":"chat","inputs":{"q":"hi"}`)
	expectError(t, err, job.InvalidJob, "not an ensemble")
	_, err = r.pin(`"model":"a","inputs":{"x":"hi"}`)
	expectError(t, err, job.InvalidJob, `no input "x"`)
	if err := r.catalog.store.Remove(t.Context(), "chat"); err != nil {
		t.Fatal(err)
	}
	_, err = r.pin(`"model":"b","prompt":"hi"`)
	expectError(t, err, job.UnknownModel, `step 1 ("a"): step 1 ("chat")`)
}

func TestLoadAndUnloadReachEveryModel(t *testing.T) {
	r := newRig(t)
	r.addModel("other", 2)
	must(r.add("pair", fileOf("q", "a", chat("q", "x"), stepOf("other", "prompt=x", "text=a", ""))))
	loaded := r.run(must(r.pin(`"op":"load","model":"pair","context":64,"pin":true`)))
	if other := r.Shape("other@1"); !loaded.Pinned || other.Context != 64 || loaded.MemoryBytes != other.MemoryBytes+r.Shape("chat@1").MemoryBytes || len(must(r.catalog.store.Pins())) != 2 {
		t.Errorf("%s", job.Encode(loaded))
	}
	r.run(must(r.pin(`"op":"unload","model":"pair"`)))
	if r.Shape("chat@1") != nil || r.Shape("other@1") != nil || len(must(r.catalog.store.Pins())) > 0 {
		t.Error("a model is still loaded or pinned")
	}
}

// BenchmarkJob gives what a whole ensemble adds to the one job in it.
func BenchmarkJob(b *testing.B) {
	r := newRig(b)
	must(r.add("ensemble", plainFile))
	for _, name := range []string{"chat", "ensemble"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				r.run(must(r.pin(`"prompt":"hi","max_tokens":1,"model":"` + name + `"`)))
			}
		})
	}
}
