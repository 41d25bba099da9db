package load

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/model/modeltest"
)

const mib = 1 << 20

// A rig has a device with ample memory, and the models in shapes.
type rig struct {
	Device
	t     testing.TB
	paths map[string]string
}

var shapes = map[string]modeltest.Options{
	"float":  {Format: quant.F16, Context: 8192},
	"packed": {Format: quant.Q8_0, Context: 8192},
	"short":  {Format: quant.Q8_0, Context: 100},
	"qwen2":  {Format: quant.Q8_0, Architecture: "qwen2"},
	"narrow": {Width: 48},
	"alien":  {Format: quant.Q8_0, Vocab: 352},
}

func newRig(t testing.TB) *rig {
	pool := kernel.NewPool(1)
	t.Cleanup(pool.Close)
	return &rig{Device: Device{Tier: kernel.Tiers()[0], Pool: pool, Memory: fixed(1 << 40)}, t: t, paths: map[string]string{}}
}

func fixed(bytes int64) func() (int64, error) { return func() (int64, error) { return bytes, nil } }

// leaving returns the least memory of which so many bytes are available.
func leaving(available int64) func() (int64, error) {
	memory := available
	for usable(memory) < available {
		memory += available - usable(memory)
	}
	return fixed(memory)
}

func (r *rig) locate(model string) (string, error) {
	shape, ok := shapes[model]
	if !ok {
		return "", job.Errorf(job.UnknownModel, "no %s", model)
	}
	if r.paths[model] == "" {
		r.paths[model] = modeltest.Write(r.t, shape)
	}
	return r.paths[model], nil
}

func (r *rig) open(model, members string) (*Request, error) {
	o, err := job.ParseLoad([]byte("{" + members + "}"))
	if err != nil {
		r.t.Fatal(err)
	}
	request, err := Open(model, o, r.locate)
	if err == nil {
		r.t.Cleanup(request.Close)
	}
	return request, err
}

func (r *rig) admit(model, members string, use Use) (Admission, error) {
	request, err := r.open(model, members)
	if err != nil {
		return Admission{}, err
	}
	return r.Admit(request, use)
}

func (r *rig) must(model, members string) Admission {
	r.t.Helper()
	a, err := r.admit(model, members, Use{})
	if err != nil {
		r.t.Fatal(err)
	}
	return a
}

// Each step mends the fault that was reported, so every code is seen to win over all later ones.
func TestTheFirstFaultWins(t *testing.T) {
	r := newRig(t)
	r.Limit = mib
	members := `"max_cached_shards":0,"quantization":{"bits":3},"drafting":{"mode":"embedded"},"completion":{"deadline_ms":5},` +
		`"parallel":{"max_batch_size":0,"devices":["a"],"completion":{"deadline_ms":0.9}}`
	const orphan = `"completion":{"deadline_ms":5},`
	for _, step := range []struct {
		want        job.Code
		fault, cure string
	}{
		{job.ZeroCachedShards, `shards":0`, `shards":1`},
		{job.InvalidInvocationLimits, `size":0`, `size":1`},
		{job.ReplicatedParallelTopology, `["a"]`, `["a","b"]`},
		{job.ConflictingCompletionPolicy, orphan, ``},
		{job.ZeroEmbeddedDraftCapacity, `"embedded"`, `"embedded","max_tokens":4`},
		{job.UnsupportedDraftingPlan, `"embedded"`, `"lookup"`},
		{job.Completion, `0.9`, `1`},
		{job.Quantization, `"bits":3`, `"bits":4`},
		{job.UnsupportedFeature, `,"parallel":{"max_batch_size":1,"devices":["a","b"],"completion":{"deadline_ms":1}}`, ``},
		{job.InsufficientMemory, ``, ``},
	} {
		_, err := r.admit("float", members, Use{})
		if wrapped := fmt.Errorf("load: %w", err); !errors.Is(wrapped, step.want) || errors.Is(wrapped, job.Internal) {
			t.Fatalf("%s: %v, want %s", members, err, step.want)
		}
		members = strings.Replace(members, step.fault, step.cure, 1)
	}
}

func TestFaults(t *testing.T) {
	const pair = `"parallel":{"devices":["a","b"],`
	r := newRig(t)
	for _, c := range []struct {
		model, members string
		want           job.Code
	}{
		{"float", `"max_cached_shards":-1`, job.ZeroCachedShards},
		{"float", `"context":0,"completion":{}`, job.InvalidInvocationLimits},
		{"float", `"context":-1,` + pair + `"max_sequence_length":5}`, job.InvalidInvocationLimits},
		{"short", `"context":16777217,"max_batch_size":1`, job.InvalidInvocationLimits},
		{"float", `"parallel":{}`, job.ReplicatedParallelTopology},
		{"float", `"parallel":{"devices":["a","a"]}`, job.ReplicatedParallelTopology},
		{"float", `"parallel":{"devices":["a","b","a"]}`, job.InvalidJob},
		{"float", `"completion":{"deadline_ms":0},"drafting":{"mode":"embedded"}`, job.OrphanedModelCompletion},
		{"float", `"drafting":{"mode":"embedded","max_tokens":-2}`, job.ZeroEmbeddedDraftCapacity},
		{"float", `"drafting":{}`, job.UnsupportedDraftingPlan},
		{"float", `"drafting":{"mode":"psychic"}`, job.UnsupportedDraftingPlan},
		{"float", `"drafting":{"mode":"lookup","max_tokens":0}`, job.UnsupportedDraftingPlan},
		{"float", `"drafting":{"mode":"lookup","model":"packed"}`, job.UnsupportedDraftingPlan},
		{"float", `"drafting":{"mode":"external"}`, job.UnsupportedDraftingPlan},
		{"float", `"drafting":{"mode":"external","model":"absent"}`, job.UnsupportedDraftingPlan},
		{"float", `"drafting":{"mode":"external","model":"alien"}`, job.UnsupportedDraftingPlan},
		{"float", `"drafting":{"mode":"external","model":"packed"}`, ""},
		{"float", `"drafting":{"mode":"off"}`, ""},
		{"float", pair + `"completion":{"on_timeout":"cancel"}}`, job.Completion},
		{"float", pair + `"completion":{"deadline_ms":9,"on_timeout":"retry"}}`, job.Completion},
		{"float", pair + `"completion":{"deadline_ms":9,"on_timeout":"quarantine"}}`, job.UnsupportedFeature},
		{"float", `"quantization":{}`, job.Quantization},
		{"float", `"quantization":{"bits":4,"group_size":64}`, job.Quantization},
		{"float", `"quantization":{"bits":4,"group_size":0}`, job.Quantization},
		{"narrow", `"quantization":{"bits":4}`, job.Quantization},
		{"narrow", ``, job.InvalidModel},
		{"packed", `"quantization":{"bits":4}`, job.Quantization},
		{"packed", `"quantization":{"bits":8,"group_size":32}`, ""},
		{"absent", ``, job.UnknownModel},
	} {
		r.Memory = fixed(1 << 50)
		if _, err := r.admit(c.model, c.members, Use{}); (err == nil) != (c.want == "") || err != nil && !errors.Is(err, c.want) {
			t.Errorf("%s, %s: %v, want %q", c.model, c.members, err, c.want)
		}
	}
}

func TestInvalidLimitsCarryBothFigures(t *testing.T) {
	_, err := newRig(t).open("float", `"parallel":{"max_batch_size":0,"max_sequence_length":77}`)
	if e, ok := errors.AsType[*job.Error](err); !ok || !strings.Contains(string(job.Encode(e)), `"max_batch_size":0,"max_sequence_length":77`) {
		t.Errorf("%s", job.Encode(e))
	}
}

func TestTheKVCacheFollowsTheRequestThenTheDevice(t *testing.T) {
	r := newRig(t)
	small, large := r.must("packed", ``), r.must("packed", `"kv_cache":"f16"`)
	if small.KVCache != "int8" || large.KVCache != "f16" || large.Own.KVCache < small.Own.KVCache*3/2 {
		t.Errorf("%+v and %+v", small, large)
	}
	if got := r.must("qwen2", `"kv_cache":"int8"`).KVCache; got != "f16" {
		t.Errorf("a model with biases is said to have %s", got)
	}
	if r.KVCache = "f16"; r.must("packed", ``).Plan != large.Plan || r.must("packed", `"kv_cache":"int8"`).Plan != small.Plan {
		t.Error("the device's setting is not the default")
	}
}
