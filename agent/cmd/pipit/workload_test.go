package main

import (
	_ "embed"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/pipit/pipit/agent/job"
)

var (
	workloadPeers = flag.String("workload.peers", "", "comma-separated NAME=URL of OpenAI-compatible servers that have the same model")
	workloadDraft = flag.String("workload.draft", "", "GGUF file of a draft model, in place of lookup")
)

// The inputs were written by a language model, after drafting had been tuned on others.
//
//go:embed testdata/workloads.json
var workloads string

type workload struct {
	Name, System string
	Schema       json.RawMessage // none for prose
	Inputs       []string
}

func (w workload) request(input string) job.Request {
	r := job.Request{Model: "m", MaxTokens: new(int32(200)), Messages: []job.Message{{Role: "user", Content: input}}}
	if w.Schema != nil {
		r.Messages = append([]job.Message{{Role: "system", Content: w.System}}, r.Messages...)
		r.Constraint = &job.Constraint{JSONSchema: w.Schema}
	}
	return r
}

// timed sends a job, and returns its result and the time from sending.
func (l *ledger) timed(r job.Request) (job.Result, time.Duration) {
	r.ID = fmt.Sprint(time.Now().UnixNano())
	began := time.Now()
	l.send(string(job.Encode(r)))
	result := l.result(r.ID)
	if result.Status != job.Done {
		l.t.Fatalf("%s", job.Encode(result))
	}
	return result, time.Since(began)
}

// BenchmarkWorkloads runs each input once, on a model that starts with no history. After each
// job, a second copy of the model makes as many tokens plainly, and then each peer does the job.
func BenchmarkWorkloads(b *testing.B) {
	for _, w := range decoded[[]workload](b, workloads) {
		b.Run(w.Name, func(b *testing.B) {
			l := serveTwice(b)
			var whole time.Duration
			var tokens, generating, plainly int64
			peers := map[string]time.Duration{}
			for _, input := range w.Inputs {
				r := w.request(input)
				result, took := l.timed(r)
				n := int32(result.Usage.CompletionTokens)
				plain, _ := l.timed(job.Request{Model: "plain", Messages: r.Messages, MaxTokens: &n, IgnoreEOS: true, Draft: new(false)})
				if w.Schema == nil && plain.Text != result.Text {
					b.Errorf("drafting changed %q to %q", plain.Text, result.Text)
				}
				// The first step runs forced and drafted tokens too, and that counts as generating.
				generating += result.Timings.PromptMS + result.Timings.GenMS - plain.Timings.PromptMS
				whole, tokens, plainly = whole+took, tokens+int64(n), plainly+plain.Timings.GenMS
				for peer := range strings.FieldsFuncSeq(*workloadPeers, func(c rune) bool { return c == ',' }) {
					name, url, _ := strings.Cut(peer, "=")
					peers[name] += askPeer(b, url, r)
				}
			}
			b.ReportMetric(float64(tokens)/float64(len(w.Inputs)), "tokens/job")
			b.ReportMetric(whole.Seconds()*1000/float64(len(w.Inputs)), "ms/job")
			gain := float64(plainly) / float64(generating)
			expect(b, gain, "x-plain", gain >= 2 || w.Schema == nil && gain >= 0.97)
			for name, took := range peers {
				expect(b, float64(took)/float64(whole), "x-"+name, took >= 2*whole || w.Schema == nil)
			}
		})
	}
}

// serveTwice starts an agent on Mosquitto with the model loaded as m and as plain.
func serveTwice(b *testing.B) *ledger {
	u, s := realUser(b), newSite(b, "mosquitto")
	u.ok("model", "export", "m", "plain.gguf")
	u.ok("model", "add", "plain", "plain.gguf")
	_ = os.Remove(u.home + "/plain.gguf") // or the disk would be writing it during the run
	drafting := `{"mode":"lookup"}`
	if *workloadDraft != "" {
		u.ok("model", "add", "small", *workloadDraft)
		drafting = `{"mode":"external","model":"small"}`
	}
	u.serve(s.flags...)
	u.submit(0, `{"op":"load","model":"m","drafting":`+drafting+`}`, `{"op":"load","model":"plain"}`)
	return newLedger(b).connect(s.url)
}

func askPeer(b *testing.B, url string, r job.Request) time.Duration {
	body := map[string]any{"messages": r.Messages, "max_tokens": r.MaxTokens, "temperature": 0}
	if r.Constraint != nil {
		body["response_format"] = map[string]any{"type": "json_schema", "json_schema": map[string]any{"name": "answer", "schema": r.Constraint.JSONSchema}}
	}
	var reply openai.ChatCompletion
	client, began := openai.NewClient(option.WithBaseURL(url), option.WithAPIKey("none"), option.WithMaxRetries(0)), time.Now()
	if err := client.Post(b.Context(), "chat/completions", job.Encode(body), &reply); err != nil {
		b.Fatal(err)
	}
	took := time.Since(began)
	if len(reply.Choices) != 1 || r.Constraint != nil && !json.Valid([]byte(reply.Choices[0].Message.Content)) {
		b.Errorf("%s answered %s", url, reply.RawJSON())
	}
	return took
}
