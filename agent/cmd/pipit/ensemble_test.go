package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/store"
)

// relay asks one model about each chunk that the same model streams.
const relay = "\uFEFF" + `{"input": [{"name": "question", "data_type": "text"}],` + "\r\n" + `
"output": [{"name": "answers", "data_type": "text"}, {"name": "chunks", "data_type": "text"}],
"ensemble_scheduling": {"max_inflight_requests": 1, "step": [
  {"model_name": "tiny", "settings": {"max_tokens": 4}, "input_map": {"prompt": "ask"}, "output_map": {"text": "answers"}},
  {"model_name": "builtin:template", "settings": {"template": "About {{it}}"}, "input_map": {"it": "chunks"}, "output_map": {"text": "ask"}},
  {"model_name": "tiny", "settings": {"max_tokens": 12, "ignore_eos": true}, "input_map": {"prompt": "question"}, "output_map": {"chunk": "chunks"}}
]}}`

const twoModels = `{"input": [{"name": "q", "data_type": "text"}], "output": [{"name": "a", "data_type": "text"}],
"ensemble_scheduling": {"step": [
  {"model_name": "builtin:template", "settings": {"template": "{{q}}?"}, "input_map": {"q": "q"}, "output_map": {"text": "p"}},
  {"model_name": "tiny", "input_map": {"prompt": "p"}, "output_map": {"text": "x"}},
  {"model_name": "other", "input_map": {"prompt": "x"}, "output_map": {"text": "a"}}
]}}`

func (u *user) ensembleFile(text string) string {
	path := filepath.Join(u.TempDir(), "ensemble.json")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		u.Fatal(err)
	}
	return path
}

func TestAnEnsembleIsStoredCheckedAndRunLikeAModel(t *testing.T) {
	u := newUser(t).withModel()
	file := u.ensembleFile(twoModels)
	u.fails(1, `step 3 ("other"): unknown model`, "model", "add", "pair", file)
	u.ok("model", "add", "other", tinyModel(t, 2))
	u.fails(1, "--quantize", "model", "add", "pair", file, "--quantize", "q4_0")
	if m := decoded[store.Manifest](t, u.ok("model", "add", "pair", file, "--json")); m.Architecture != "ensemble" || m.Version != 1 {
		t.Error(m)
	}
	if shown := u.ok("model", "show", "pair"); !strings.Contains(shown, "other@1, tiny@1") || !strings.Contains(shown, "q (text)") {
		t.Error(shown)
	}
	u.ok("model", "export", "pair", "copy")
	if text, _ := os.ReadFile(filepath.Join(u.home, "copy")); string(text) != twoModels {
		t.Errorf("%s", text)
	}

	one, both := decoded[checkReport](t, u.ok("check", "tiny", "--json")), decoded[checkReport](t, u.ok("check", "pair", "--json"))
	if both.Need.Weights != 2*one.Need.Weights || both.Need.Jobs <= one.Need.Jobs {
		t.Errorf("%+v, and for one model %+v", both.Need, one.Need)
	}
	if r := decoded[checkReport](t, u.fails(1, "ensemble's models", "check", file, "--memory-limit", "60MiB", "--json")); r.Fits || r.RequiredBytes <= r.AvailableBytes {
		t.Errorf("%+v", r)
	}

	ask := func(model, prompt string) string {
		return u.ok("run", "--model", model, "--max-tokens", "6", "--", prompt)
	}
	first := decoded[job.Result](t, u.ok("run", "--model", "tiny", "--max-tokens", "6", "--json", "hi?")).Text
	if got, want := ask("pair", "hi"), u.start(first, "run", "--model", "other", "--max-tokens", "6", "-").exit(0); got != want {
		t.Errorf("%q, want %q", got, want)
	}
}

func TestAnEnsembleOverMQTT(t *testing.T) {
	u := newUser(t).withModel()
	u.ok("model", "add", "relay", u.ensembleFile(relay))
	u.serve()
	u.submit(0, `{"id":"load","op":"load","model":"relay","max_batch_size":1}`)
	r := u.submit(0, `{"id":"whole","model":"relay","inputs":{"question":"hi"}}`)[0]
	chunks, answers := decoded[[]string](t, string(r.Outputs["chunks"])), decoded[[]string](t, string(r.Outputs["answers"]))

	jobs := []string{`{"id":"first","model":"tiny","prompt":"hi","max_tokens":12,"ignore_eos":true}`}
	want := map[string]string{"first": strings.Join(chunks, "")}
	for i, chunk := range chunks {
		jobs = append(jobs, fmt.Sprintf(`{"id":"%d","model":"tiny","max_tokens":4,"prompt":%s}`, i, job.Encode("About "+chunk)))
		want[fmt.Sprint(i)] = answers[i]
	}
	if len(chunks) < 3 || r.Model.Name != "relay" || slices.ContainsFunc(u.submit(0, jobs...), func(r job.Result) bool { return r.Text != want[r.ID] }) {
		t.Errorf("%s differs from its steps run one by one", job.Encode(r))
	}
	if r := u.submit(1, `{"id":"bad","model":"relay","inputs":{"qestion":"hi"}}`)[0]; r.Accepted == nil || r.Error.Code != job.InvalidJob {
		t.Errorf("%s", job.Encode(r))
	}
}
