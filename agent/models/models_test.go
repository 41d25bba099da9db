package models

import (
	"fmt"
	"math"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/store"
)

type rig struct {
	*Models
	t    *testing.T
	seed uint64
}

func newRig(t *testing.T, names ...string) *rig {
	s, err := store.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	pool := kernel.NewPool(1)
	r := &rig{Models: New(s, load.Device{Tier: kernel.Tiers()[0], Pool: pool, Memory: load.HostMemory}), t: t}
	t.Cleanup(func() { r.Close(); pool.Close(); _ = s.Close() })
	for _, name := range names {
		r.add(name)
	}
	return r
}

func (r *rig) add(name string) store.Manifest {
	r.seed++
	m, err := r.store.Add(r.t.Context(), name, modeltest.Write(r.t, modeltest.Options{Format: quant.Q8_0, Seed: r.seed}), store.AddOptions{})
	if err != nil {
		r.t.Fatal(err)
	}
	return m
}

func (r *rig) run(format string, args ...any) job.Result {
	request, err := job.Parse(fmt.Appendf(nil, "{"+format+"}", args...))
	if err != nil {
		r.t.Fatal(err)
	}
	result, err := r.Run(r.t.Context(), request, func(job.Event) {})
	return result.Ended("", err)
}

func (r *rig) expect(code job.Code, format string, args ...any) job.Result {
	r.t.Helper()
	result := r.run(format, args...)
	if job.Or(result.Error, job.Error{}).Code != code {
		r.t.Fatalf("%s, want the code %q", job.Encode(result), code)
	}
	return result
}

const loadJob = `"op":"load","model":%q,"context":256,"max_batch_size":1`

// limitTo leaves room for n of the models that loadJob loads.
func (r *rig) limitTo(n int64) {
	r.setMemory(r.device.Need(load.Use{}).Total() + n*r.expect("", loadJob, "a").MemoryBytes)
	r.expect("", `"op":"unload","model":"a"`)
}

// setMemory makes so many bytes available, which must be few enough for the least reserve.
func (r *rig) setMemory(bytes int64) {
	r.device.Memory = func() (int64, error) { return bytes + 32<<20, nil }
	r.readBudget()
}

func (r *rig) expectLoaded(want string) {
	r.t.Helper()
	var refs []string
	for _, in := range r.loaded {
		refs = append(refs, in.manifest.Ref())
	}
	if got := strings.Join(refs, " "); got != want {
		r.t.Fatalf("loaded: %q, want %q", got, want)
	}
}

func (r *rig) hold(name string) (*instance, error) {
	manifest, _ := r.resolve(r.t.Context(), name)
	return r.lease(r.t.Context(), manifest, job.LoadOptions{Context: new(int32(256)), MaxBatchSize: new(int32(1))})
}

func TestTheThreeFormsOfInputAgree(t *testing.T) {
	r := newRig(t, "a")
	const rest = `,"max_tokens":8,"ignore_eos":true,"logprobs":true`
	want := r.expect("", `"prompt":"one\ntwo"`+rest)
	for _, input := range []string{
		`"messages":[{"role":"user","content":"one\ntwo"}]`,
		`"parts":[{"modality":"text","text":"one"},{"modality":"text","text":"two"}]`,
		`"raw":true,"prompt":"<|im_start|>user\none\ntwo<|im_end|>\n<|im_start|>assistant\n"`,
	} {
		if got := r.expect("", "%s", input+rest); string(job.Encode(got.Logprobs)) != string(job.Encode(want.Logprobs)) {
			t.Errorf("%s: %q, want %q", input, got.Text, want.Text)
		}
	}
	if want.Usage.CompletionTokens != 8 || want.FinishReason != "length" || len(want.Logprobs) != 8 {
		t.Errorf("%s", job.Encode(want))
	}
}

func TestSamplingFieldsReachTheSampler(t *testing.T) {
	r := newRig(t, "a")
	text := func(fields string) string {
		return r.expect("", `"prompt":"x","max_tokens":40,"ignore_eos":true,%s`, fields).Text
	}
	greedy, random := text(`"seed":1`), text(`"temperature":5,"seed":1`)
	if random == greedy || random != text(`"temperature":5,"seed":1`) || random == text(`"temperature":5,"seed":2`) {
		t.Error("the answer does not follow the temperature and the seed")
	}
	for _, only := range []string{`"top_k":1`, `"top_p":0`, `"top_p":0.0001`, `"min_p":1`} {
		if text(`"temperature":5,`+only) != greedy {
			t.Errorf("%s let other tokens through", only)
		}
	}
	for _, penalty := range []string{`"repeat_penalty":0.01`, `"presence_penalty":-2`, `"frequency_penalty":-2`} {
		if text(`"temperature":1,`+penalty) == text(`"temperature":1`) {
			t.Errorf("%s changed nothing", penalty)
		}
	}
	at := strings.IndexAny(random, "abcdefghijklmnopqrstuvwxyz")
	if got := text(fmt.Sprintf(`"temperature":5,"seed":1,"stop":%q`, random[at:at+1])); got != random[:at] {
		t.Errorf("stopped at %q, want %q", got, random[:at])
	}
	first := r.expect("", `"prompt":"x","max_tokens":1,"logprobs":3`).Logprobs[0]
	if len(first.Top) != 3 || first.Top[0].ID != first.ID || math.Exp(first.Logprob) > 1 {
		t.Errorf("%+v", first)
	}
}

func TestChoiceOfModel(t *testing.T) {
	r := newRig(t)
	const anyModel = `"prompt":"x","max_tokens":1`
	r.expect(job.UnknownModel, anyModel)
	r.add("a")
	r.add("a")
	if pinned, err := r.Pin(t.Context(), job.Request{Op: job.Generate}); pinned.Model != "a@2" {
		t.Errorf("pinned %q, %v", pinned.Model, err)
	}
	if got := r.expect("", `"model":"a@1",`+anyModel); got.Model.Version != 1 {
		t.Errorf("ran %+v", got.Model)
	}
	r.expect(job.UnknownModel, `"model":%q,`+anyModel, r.store.Path(r.add("b")))
	r.expect(job.UnknownModel, anyModel)
	if err := r.store.Remove(t.Context(), "a"); err != nil {
		t.Fatal(err)
	}
	r.expect(job.UnknownModel, `"model":"a@1",`+anyModel)
	r.expectLoaded("a@1")
	if stored, _ := r.Refresh(t.Context()); len(stored) != 1 {
		t.Errorf("stored: %v", stored)
	}
	r.expectLoaded("")
}

func TestEviction(t *testing.T) {
	r := newRig(t, "a", "b", "c")
	r.limitTo(2)
	for _, name := range "abac" {
		r.expect("", loadJob, string(name))
	}
	r.expectLoaded("a@1 c@1")
	for _, name := range "ab" { // no eviction would make these fit
		r.expect(job.InsufficientMemory, `"op":"load","model":%q,"context":100000`, string(name))
		r.expectLoaded("a@1 c@1")
	}
	if r.expect("", `"model":"b","prompt":"x","max_tokens":1`); r.Shape("b@1").Context != 256 {
		t.Errorf("the stated context did not outlast an eviction: %+v", r.Shape("b@1"))
	}
}

func TestAModelInUseStays(t *testing.T) {
	r := newRig(t, "a", "b")
	r.limitTo(1)
	in, _ := r.hold("a")
	r.expect(job.InsufficientMemory, loadJob, "b")
	r.expect(job.ModelInUse, `"op":"unload","model":"a"`)
	r.expect(job.ModelInUse, `"op":"load","model":"a","context":64`)
	_ = r.store.Remove(t.Context(), "a")
	_, _ = r.Refresh(t.Context())
	r.expectLoaded("a@1")
	r.release(in)
	r.expect("", loadJob, "b")
	r.expectLoaded("b@1")
}

func TestLoadsAtOnceCannotTakeTheSameMemory(t *testing.T) {
	r := newRig(t, "a", "b", "c", "d")
	r.limitTo(2)
	var loads sync.WaitGroup
	for _, name := range "abcd" {
		loads.Go(func() { _, _ = r.hold(string(name)) })
	}
	if loads.Wait(); len(r.loaded) != 2 {
		t.Errorf("%d models are loaded", len(r.loaded))
	}
}

func TestBadInputLeavesTheModelsWorking(t *testing.T) {
	r := newRig(t, "a")
	if err := os.Truncate(r.store.Path(r.add("cut")), 100_000); err != nil {
		t.Fatal(err)
	}
	r.expect(job.InvalidModel, `"model":"cut","prompt":"x"`)
	long := r.expect(job.ContextExceeded, `"model":"a","prompt":%q`, strings.Repeat("q#", 1000))
	if long.Error.Context != 512 || long.Error.PromptTokens < 512 {
		t.Errorf("%+v", long.Error)
	}
	if got := r.expect("", `"model":"a","prompt":"x","ignore_eos":true`).Usage; got.PromptTokens+got.CompletionTokens != 512 {
		t.Errorf("the default answer did not fill the context: %+v", got)
	}
}
