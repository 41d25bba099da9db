package load

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/hal/testenv"
)

func holder(name string, bytes int64, evictable bool) Holder {
	return Holder{Name: name, Plan: Plan{Own: job.Need{Weights: bytes}}, Evictable: evictable}
}

// three has 300 MiB, of which 200 can be evicted.
var three = Use{Models: []Holder{holder("old", 100*mib, true), holder("pinned", 100*mib, false), holder("new", 100*mib, true)}}

func shape(context, sequences int) string {
	return fmt.Sprintf(`"context":%d,"max_batch_size":%d`, context, sequences)
}

func TestAdmit(t *testing.T) {
	r := newRig(t)
	need := func(context, sequences int) int64 { return r.must("packed", shape(context, sequences)).Need.Total() }
	for name, c := range map[string]struct {
		available   int64
		use         Use
		stated, got string // got is empty for a refusal
	}{
		"an exact fit":               {available: need(4096, 4), got: "4096 4 []"},
		"sequences go first":         {available: need(4096, 4) - 1, got: "4096 3 []"},
		"then the context":           {available: need(1024, 1), got: "1024 1 []"},
		"but not all of it":          {available: need(256, 1) - 1},
		"a stated context stays":     {available: need(2000, 1) - 1, stated: `"context":2000`},
		"so does a stated batch":     {available: need(512, 6), stated: `"max_batch_size":6`, got: "512 6 []"},
		"no eviction for sequences":  {available: need(4096, 1) + 300*mib, use: three, got: "4096 1 []"},
		"eviction for the context":   {available: need(4096, 1) + 300*mib - 1, use: three, got: "4096 4 [old]"},
		"two evictions":              {available: need(4096, 4) + 100*mib, use: three, got: "4096 4 [old new]"},
		"a pinned model counts":      {available: need(256, 1) + 100*mib - 1, use: three},
		"a few jobs are allowed for": {available: need(4096, 4), use: Use{Jobs: jobBytes}, got: "4096 4 []"},
		"many jobs count":            {available: need(4096, 4), use: Use{Jobs: 100 * mib}},
	} {
		r.Memory = leaving(c.available)
		a, err := r.admit("packed", c.stated, c.use)
		if got := fmt.Sprint(a.Context, a.Sequences, a.Evict); c.got != "" && (got != c.got || err != nil) {
			t.Errorf("%s: %s, %v; want %s", name, got, err, c.got)
		}
		if e, _ := errors.AsType[*job.Error](err); c.got == "" &&
			(!errors.Is(err, job.InsufficientMemory) || e.AvailableBytes != c.available || e.RequiredBytes <= c.available || e.Need.Total() != e.RequiredBytes) {
			t.Errorf("%s: %s", name, job.Encode(e))
		}
	}
}

func TestTheDefaultContextIsAtMostTheTrainedOne(t *testing.T) {
	if a := newRig(t).must("short", ``); a.Context != 100 {
		t.Errorf("%+v", a)
	}
}

func TestTheLargestRequestIsRefusedWithFigures(t *testing.T) {
	r := newRig(t)
	r.Memory = HostMemory
	if _, err := r.admit("short", shape(1<<31-1, 64), Use{}); !errors.Is(err, job.InsufficientMemory) || job.AsError(err).RequiredBytes < 1<<45 {
		t.Errorf("got %v", err)
	}
}

func TestBudget(t *testing.T) {
	for _, c := range []struct{ system, limit, want int64 }{
		{100, 0, 68}, {1536, 0, 1488}, {8192, 0, 8128}, {8192, 512, 480}, {512, 8192, 480}, {5, 0, 0},
	} {
		if b, _ := (Device{Memory: fixed(c.system * mib), Limit: c.limit * mib}).Budget(); b.Available != c.want*mib {
			t.Errorf("%+v: %d MiB", c, b.Available/mib)
		}
	}
	if board, _ := BoardMemory(2048 * mib)(); board != 1632*mib {
		t.Errorf("a 2 GiB board has %d MiB", board/mib)
	}
}

func TestEachRemedyFitsAndIsTheBest(t *testing.T) {
	r := newRig(t)
	const f16 = `,"kv_cache":"f16"`
	need := r.must("float", shape(4000, 8)+f16).Need
	r.Memory = leaving(need.Total() + 100*mib - need.Weights*60/100) // 8 bits save only 47%
	_, err := r.admit("float", shape(4000, 8)+f16, three)
	fit := job.AsError(err).WouldFit
	if fit.Bits != 5 || fit.KVCache != "int8" || !slices.Equal(fit.Unload, []string{"pinned"}) || fit.MemoryLimit != 0 {
		t.Fatalf("%v", err)
	}
	for members, fits := range map[string]bool{
		shape(fit.Context, 8) + f16: true, shape(fit.Context+1, 8) + f16: false,
		shape(4000, fit.MaxBatchSize) + f16: true, shape(4000, fit.MaxBatchSize+1) + f16: false,
		shape(4000, 8) + f16 + `,"quantization":{"bits":5}`: true, shape(4000, 8) + f16 + `,"quantization":{"bits":8}`: false,
		shape(4000, 8): true,
	} {
		if _, err := r.admit("float", members, three); (err == nil) != fits {
			t.Errorf("%s: %v", members, err)
		}
	}
	for _, mention := range []string{"weights", "KV cache", "other models 100.0 MiB", fmt.Sprint("up to ", fit.Context), `{"bits": 5}`, "unload of pinned"} {
		if !strings.Contains(err.Error(), mention) {
			t.Errorf("%q lacks %q", err, mention)
		}
	}
}

func TestTheAdvisedLimitIsTheLeast(t *testing.T) {
	r := newRig(t)
	r.Limit = mib
	_, err := r.admit("packed", shape(100_000, 4), Use{})
	r.Limit = job.AsError(err).WouldFit.MemoryLimit
	r.must("packed", shape(100_000, 4))
	r.Limit -= mib
	if _, err := r.admit("packed", shape(100_000, 4), Use{}); err == nil {
		t.Errorf("a limit of %d is enough too", r.Limit)
	}
}

func TestShed(t *testing.T) {
	r := newRig(t)
	for taken, want := range map[int64]string{0: "[] false", 3: "[] false", 20: "[old] false", 120: "[old new] false", 220: "[old new] true"} {
		r.Memory = leaving(r.Need(three).Total() - taken*mib)
		b, _ := r.Budget()
		evict, required := r.Shed(three, b.Bearable())
		if got := fmt.Sprint(evict, required > b.Bearable()); got != want {
			t.Errorf("%d MiB taken: %s, want %s", taken, got, want)
		}
	}
}

// BenchmarkRefusal times the slowest way through admission: every default tried, and every remedy sought.
func BenchmarkRefusal(b *testing.B) {
	r := newRig(b)
	r.paths["float"] = testenv.Model(b)
	request, err := r.open("float", ``)
	if err != nil {
		b.Fatal(err)
	}
	r.Memory = leaving(r.must("float", shape(200, 1)).Need.Total())
	for b.Loop() {
		if _, err := r.Admit(request, Use{}); !errors.Is(err, job.InsufficientMemory) {
			b.Fatal(err)
		}
	}
}

func TestAModelMustFitInOnePieceOfTheAddressSpace(t *testing.T) {
	r := newRig(t)
	piece := r.must("packed", shape(2000, 1)).mapped
	r.Contiguous = func() int64 { return piece }
	r.must("packed", shape(2000, 1))
	_, err := r.admit("packed", shape(4000, 1), Use{})
	if e := job.AsError(err); !errors.Is(err, job.InsufficientMemory) || e.WouldFit.Context < 2000 || e.WouldFit.Context > 2100 || e.WouldFit.MemoryLimit != 0 {
		t.Errorf("%v", err)
	}
	idle := Use{Models: []Holder{{Name: "idle", Plan: Plan{mapped: 2 * piece}, Evictable: true}}}
	if a, err := r.admit("packed", shape(4000, 1), idle); err != nil || !slices.Equal(a.Evict, []string{"idle"}) {
		t.Errorf("beside an idle model whose piece would do: %v, %v", a.Evict, err)
	}
}
