package models

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/pipit/pipit/agent/job"
)

const externalJob = pinJob + `,"drafting":{"mode":"external","model":"small"}`

func TestAModelOutlivesItsDraftModel(t *testing.T) {
	r := newRig(t, "a", "small")
	const ask = `"model":"a","prompt":"x","max_tokens":20,"ignore_eos":true`
	r.expect("", externalJob, "a")
	want := r.expect("", ask).Text
	r.must(r.store.Remove(t.Context(), "small"))
	r.must(r.restart())
	if got := r.expect("", ask).Text; got != want || r.Shape("a@1").Drafting != "lookup" {
		t.Errorf("%q from %+v, want %q", got, r.Shape("a@1"), want)
	}
	r.expect(job.UnsupportedDraftingPlan, externalJob, "a")
	r.add("small")
	if r.must(r.restart()); r.Shape("a@1").Drafting != "external" {
		t.Errorf("with the draft model back: %+v", r.Shape("a@1"))
	}
}

func TestALoadTakesUpANewDraftModel(t *testing.T) {
	r := newRig(t, "a", "small")
	r.expect("", externalJob, "a")
	first := r.loaded[0]
	if r.expect("", externalJob, "a"); r.loaded[0] != first {
		t.Error("it was loaded again, the same way")
	}
	r.add("small")
	if r.expect("", externalJob, "a"); r.loaded[0] == first {
		t.Error("it kept the old draft model")
	}
}

// Time stands still in the bubble, so drafting never stops for want of credit.
func TestDraftingChangesNoTokenOfAReply(t *testing.T) {
	for _, drafting := range []string{`"mode":"lookup"`, `"mode":"external","model":"chat"`} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t)
			r.addChat(string(must(os.ReadFile("../prompt/testdata/tools/tagged.jinja"))))
			r.expect("", `"op":"load","model":"chat","drafting":{%s}`, drafting)
			for _, kind := range []string{homeTools + `,"tool_choice":"required"`, homeTools, `"constraint":{"json_schema":` + noteSchema + `}`} {
				accepted := 0
				for seed := range *replySeeds {
					accepted += r.acceptedOf(fmt.Sprintf(`"temperature":%d,"think":%v,"seed":%d,%s`, seed%3, seed%2 == 1, seed, kind))
				}
				if accepted == 0 {
					t.Errorf("%s: no draft was kept for %s", drafting, kind)
				}
			}
		})
	}
}

// acceptedOf runs a job with drafts, again now that it is in the history, and without.
func (r *rig) acceptedOf(members string) (accepted int) {
	var replies []string
	for _, draft := range []bool{true, true, false} {
		got := r.streamed(`"prompt":"x","max_tokens":100,"logprobs":1,"draft":%v,%s`, draft, members)
		accepted += got.Usage.AcceptedTokens
		replies = append(replies, string(job.Encode([]any{got.Error, got.Thinking, got.Text, got.ToolCalls, got.Logprobs})))
	}
	if len(slices.Compact(replies)) != 1 {
		r.t.Errorf("%s gave %.2000q", members, replies)
	}
	return accepted
}
