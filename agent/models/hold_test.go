package models

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/pipit/pipit/agent/job"
)

func (r *rig) holdAll(bytes int64, refs ...string) *Held {
	r.t.Helper()
	h, err := r.Hold(r.t.Context(), refs, job.LoadOptions{}, bytes)
	if err != nil {
		r.t.Fatal(err)
	}
	return h
}

func TestAHoldIsAdmittedWhole(t *testing.T) {
	r := newRig(t, "a", "b", "c", "idle")
	r.limitTo(2)
	r.expect("", loadJob, "idle")
	_, err := r.Hold(t.Context(), []string{"a", "b", "c"}, job.LoadOptions{}, 0)
	if e := job.AsError(err); e.Code != job.InsufficientMemory || e.RequiredBytes <= e.AvailableBytes || e.Need.Weights == 0 {
		t.Fatal(err)
	}
	if _, err := r.Hold(t.Context(), []string{"a"}, job.LoadOptions{}, 1<<30); !errors.Is(err, job.InsufficientMemory) {
		t.Fatal(err)
	}
	r.expectLoaded("idle@1")

	h := r.holdAll(1000, "a", "b")
	r.expectLoaded("a@1 b@1")
	r.expect(job.InsufficientMemory, loadJob, "c")
	r.expect(job.ModelInUse, `"op":"unload","model":"a"`)
	h.Release()
	if r.expect("", loadJob, "c"); r.jobs.total() != 0 {
		t.Error(r.jobs)
	}
}

func TestAHoldShrinksAModelThatHadTheMemoryToItself(t *testing.T) {
	r := newRig(t, "a", "b")
	r.limitTo(2)
	if r.expect("", `"op":"load","model":"a"`).Context != 512 {
		t.Fatal("it is small already")
	}
	h := r.holdAll(0, "a", "b")
	defer h.Release()
	if shape := h.Shape(); shape.Context != 256 || shape.MemoryBytes != 2*r.Shape("a@1").MemoryBytes {
		t.Errorf("%+v", shape)
	}
}

func TestABlockedProducerHoldsNothingThatItsConsumerNeeds(t *testing.T) {
	r := newRig(t, "a")
	r.limitTo(1)
	h := r.holdAll(0, "a")
	defer h.Release()
	request := job.Request{Op: job.Generate, Model: "a", Prompt: "hi", MaxTokens: new(int32(20)), IgnoreEOS: true, Stream: true}
	// Jobs that wait leave room for only one to run.
	r.jobs.waiting = 1 << 30
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	consumed := 0
	_, err := h.Run(ctx, request, func(e job.Event) {
		if e.Kind == job.Text && consumed == 0 {
			if _, err := h.Run(ctx, request, func(job.Event) {}); err != nil {
				t.Error(err)
			}
			consumed++
		}
	})
	if err != nil || consumed == 0 || h.Shape().MaxBatchSize != 1 || r.jobs.running != 0 {
		t.Error(err, consumed, r.jobs)
	}
}
