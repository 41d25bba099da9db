package models

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/store"
)

const pinJob = loadJob + `,"pin":true`

func (r *rig) restart() error {
	r.Close()
	r.Models = New(r.store, r.device)
	return r.Restore(r.t.Context())
}

func (r *rig) reserved() int64 {
	_, reserved := r.Memory()
	return reserved
}

func TestAPinnedModelIsNotEvicted(t *testing.T) {
	r := newRig(t, "a", "b", "c")
	r.limitTo(2)
	r.expect("", pinJob, "a")
	r.expect("", loadJob, "b")
	r.expect("", pinJob, "c")
	r.expectLoaded("a@1 c@1")
	if e := r.expect(job.InsufficientMemory, loadJob, "b").Error; fmt.Sprint(e.WouldFit.Unload) != "[a@1]" {
		t.Error(e)
	}
	r.expect("", `"op":"load","model":"c","pin":false`)
	r.expect("", loadJob, "b")
	r.expectLoaded("a@1 b@1")
}

func TestPinsOutlastARestart(t *testing.T) {
	r := newRig(t, "a", "unpinned", "unloaded", "removed", "refused")
	for _, name := range []string{"a", "unpinned", "unloaded", "removed"} {
		r.expect("", pinJob, name)
	}
	want := r.expect("", `"op":"load","model":"a","context":300,"kv_cache":"f16"`).Shape
	r.expect("", `"op":"load","model":"unpinned","pin":false`)
	r.expect("", `"op":"unload","model":"unloaded"`)
	r.expect(job.Quantization, pinJob+`,"quantization":{"bits":4}`, "refused")
	if err := errors.Join(r.store.Remove(t.Context(), "removed"), r.restart()); err != nil {
		t.Fatal(err)
	}
	if r.expectLoaded("a@1"); *r.Shape("a@1") != *want || !want.Pinned || want.KVCache != "f16" {
		t.Errorf("%+v, want %+v", r.Shape("a@1"), want)
	}

	r.setMemory(1)
	if err := r.restart(); !errors.Is(err, job.InsufficientMemory) {
		t.Fatal(err)
	}
	r.setMemory(200 << 20)
	if r.expect("", `"model":"a","prompt":"x","max_tokens":1`); *r.Shape("a@1") != *want {
		t.Errorf("after a failure to restore: %+v", r.Shape("a@1"))
	}
}

func TestALoadedModelStillHasItsRequestsValidated(t *testing.T) {
	r := newRig(t, "a")
	r.expect("", loadJob, "a")
	first := r.loaded[0]
	r.expect(job.ZeroCachedShards, loadJob+`,"max_cached_shards":0`, "a")
	r.expect(job.Quantization, loadJob+`,"quantization":{"bits":4}`, "a")
	if r.expect("", loadJob+`,"quantization":{"bits":8},"drafting":{"mode":"lookup"}`, "a"); r.loaded[0] != first {
		t.Error("it was loaded again, the same way")
	}
}

func TestQuantizingOnLoadEqualsQuantizingOnAdd(t *testing.T) {
	r, source := newRig(t), modeltest.Write(t, modeltest.Options{Format: quant.BF16})
	for name, format := range map[string]string{"float": "none", "8": "q8_0", "5": "q5_0", "4": "q4_0"} {
		if _, err := r.store.Add(t.Context(), name, source, store.AddOptions{Quantize: format}); err != nil {
			t.Fatal(err)
		}
	}
	answer := func(model string) string {
		return string(job.Encode(r.expect("", `"model":%q,"prompt":"x","max_tokens":8,"logprobs":2`, model).Logprobs))
	}
	r.setMemory(r.device.Need(load.Use{}).Total() + r.expect("", loadJob, "float").MemoryBytes - 1)
	r.expect("", `"op":"unload","model":"float"`)
	r.expect(job.InsufficientMemory, loadJob, "float")
	for _, bits := range []string{"8", "5", "4"} {
		shape := r.expect("", loadJob+`,"quantization":{"bits":%s}`, "float", bits).Shape
		if shape.Quantization != "Q"+bits+"_0" || answer("float") != answer(bits) {
			t.Errorf("%s bits: %+v answers differently", bits, shape)
		}
	}
}

func TestPressureTakesCachesAndThenIdleModels(t *testing.T) {
	r := newRig(t, "a", "b", "pinned", "busy")
	const large, ask = `"op":"load","model":%q,"context":20000,"max_batch_size":1,"pin":%t`, `"model":"pinned","prompt":"x","max_tokens":%d,"logprobs":2`
	r.expect("", large, "pinned", true)
	r.expect("", ask, 4)
	want := r.expect("", ask, 4)
	in, _ := r.hold("busy")
	defer r.release(in)
	r.expect("", large, "a", false)
	r.expect("", large, "b", false)
	own := r.find("a@1").plan.Own
	const slack = 16 << 20 // half of the reserve
	withoutCaches := r.reserved() - 3*own.KVCache

	r.setMemory(withoutCaches + own.KVCache/2)
	r.relieve()
	got := r.expect("", ask, 4)
	if want.Usage.CachedTokens == 0 || got.Usage.CachedTokens != 0 || string(job.Encode(got.Logprobs)) != string(job.Encode(want.Logprobs)) {
		t.Errorf("%s, and before the pressure %s", job.Encode(got), job.Encode(want))
	}
	r.expectLoaded("busy@1 a@1 b@1 pinned@1")

	r.setMemory(withoutCaches - slack - 1)
	r.relieve()
	r.expectLoaded("busy@1 b@1 pinned@1")

	r.setMemory(withoutCaches - 2*(own.Total()-own.KVCache) + own.KVCache/2)
	r.expect(job.InsufficientMemory, `"model":"pinned","prompt":"x","max_tokens":19000`)
	r.expectLoaded("busy@1 b@1 pinned@1")
	r.expect("", ask, 4)
	r.expectLoaded("busy@1 pinned@1")

	r.setMemory(1)
	r.relieve()
	r.expectLoaded("busy@1 pinned@1")
}

// A lobby stands for the queue: it keeps the jobs that Pin accepts until their context ends.
type lobby struct {
	*Models
	verdict chan error
}

func (l lobby) Run(ctx context.Context, r job.Request, _ func(job.Event)) (job.Result, error) {
	_, err := l.Pin(ctx, r)
	if l.verdict <- err; err == nil {
		<-ctx.Done()
	}
	return job.Result{}, err
}

func TestJobsTakeOnlySpareMemory(t *testing.T) {
	r := newRig(t, "a")
	r.expect("", loadJob, "a")
	idle := r.reserved()
	r.setMemory(idle)
	ctx, leave := context.WithCancel(t.Context())
	var jobs sync.WaitGroup
	l := lobby{r.Models, make(chan error)}
	send := func(op job.Op, bytes int) error {
		jobs.Go(func() { _, _ = r.Metered(l).Run(ctx, job.Request{Op: op, Prompt: strings.Repeat("x", bytes)}, nil) })
		return <-l.verdict
	}
	if err := send(job.Generate, 1_000_000); !errors.Is(err, job.InsufficientMemory) {
		t.Errorf("a huge job: %v", err)
	}
	jobs.Wait()
	accepted := 0
	for accepted < 1000 && send(job.Generate, 1000) == nil {
		accepted++
	}
	if err := send(job.Generate, 1000); accepted < 128 || !errors.Is(err, job.QueueFull) || send(job.Cancel, 0) != nil {
		t.Errorf("after %d jobs: %v", accepted, err)
	}
	if r.setMemory(idle + 40<<20); send(job.Generate, 1_000_000) != nil || r.reserved() < idle+24<<20 {
		t.Error("spare memory was not given to a huge job")
	}
	leave()
	if jobs.Wait(); r.reserved() != idle {
		t.Errorf("%d bytes stay reserved", r.reserved()-idle)
	}
}

func TestCostlyJobsTakeTurns(t *testing.T) {
	r := newRig(t, "a")
	r.expect("", loadJob, "a")
	r.setMemory(r.reserved())
	c := cost{running: r.device.JobRoom(r.budget, r.use(nil), 0) * 3 / 4}
	done, _ := r.startWork(t.Context(), c)
	freed, _ := r.tryWork(c)
	if freed == nil {
		t.Fatal("two ran in the room of one")
	}
	done()
	<-freed
	if _, err := r.startWork(t.Context(), c); err != nil {
		t.Error(err)
	}
}
