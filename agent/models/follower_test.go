package models

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/model/modeltest"
)

const (
	tinyModels = "../../quant/reference/testdata/"
	draftedBy  = `"op":"load","model":"a","context":128,"max_batch_size":1,"drafting":{"mode":"external","model":%q}`
)

// expectExactDrafting loads the model a at the least memory that admits it, and compares a reply with and without drafts.
func (r *rig) expectExactDrafting(format string, args ...any) {
	r.setMemory(r.device.Need(load.Use{}).Total())
	refusal := r.expect(job.InsufficientMemory, format, args...).Error
	r.setMemory(refusal.RequiredBytes)
	if r.expect("", format, args...); refusal.Need.DraftModel == 0 || r.reserved() != refusal.RequiredBytes {
		r.t.Errorf("%s, and %d are reserved", job.Encode(refusal), r.reserved())
	}
	const ask = `"raw":true,"prompt":"abc","max_tokens":40,"ignore_eos":true,"draft":%v`
	if with, without := r.expect("", ask, true), r.expect("", ask, false); with.Text != without.Text || with.Usage.DraftedTokens == 0 {
		r.t.Errorf("%s, and without drafts %s", job.Encode(with), job.Encode(without))
	}
}

// The jobs name no model, so they also show that a drafter is never chosen.
func TestBlockDraftersAreStoredAndDraft(t *testing.T) {
	for drafter, target := range map[string]string{"dflash": "llama3-sharded", "dspark": "qwen3"} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t)
			r.addFrom("a", tinyModels+target)
			r.addFrom(drafter, tinyModels+drafter)
			r.expectExactDrafting(draftedBy, drafter)
		})
	}
}

func TestThePredictionHeadIsCountedOnlyWhenItDrafts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.addFrom("a", tinyModels+"qwen35-head")
		r.expectExactDrafting(`"op":"load","model":"a","context":128,"max_batch_size":1,"drafting":{"mode":"embedded","max_tokens":3}`)
		r.expect("", `"op":"unload","model":"a"`)
		r.setMemory(1 << 30)
		r.addFrom("headless", tinyModels+"qwen35")
		with, without := r.expect("", loadJob, "a").Shape, r.expect("", loadJob, "headless").Shape
		if with.MemoryBytes != without.MemoryBytes {
			t.Errorf("%+v, and with no head %+v", with, without)
		}
	})
}

func TestADrafterDoesNothingElseAndMustMatch(t *testing.T) {
	r := newRig(t, "a")
	expect := func(code job.Code, words, format string, args ...any) {
		t.Helper()
		if got := r.expect(code, format, args...).Error.Message; !strings.Contains(got, words) {
			t.Errorf("%q does not say %q", got, words)
		}
	}
	for words, target := range map[string]modeltest.Options{"a width of 128": {Width: 128}, "a vocabulary of 352": {Vocab: 352}} {
		target.Format = quant.Q8_0
		r.addFrom("d", modeltest.Save(t, modeltest.BlockDrafter(t, target, false)))
		expect(job.UnsupportedDraftingPlan, words, draftedBy, "d")
	}
	for _, asked := range []string{`"prompt":"x"`, `"op":"load"`, `"op":"embed","input":"x"`} {
		expect(job.InvalidModel, "only drafts", `"model":"d",%s`, asked)
	}
	expect(job.UnsupportedDraftingPlan, "has none", `"op":"load","model":"a","drafting":{"mode":"embedded","max_tokens":2}`)
}
