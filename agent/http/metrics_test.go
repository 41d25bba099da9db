package http

import (
	"context"
	"math"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/pipit/pipit/agent/job"
)

func TestMetrics(t *testing.T) {
	s := newSite(t, func(ctx context.Context, r job.Request, emit func(job.Event)) (job.Result, error) {
		switch r.Model {
		case "stored":
			return job.Result{Answer: &richAnswer, Status: job.Done}, nil
		case "absent":
			return job.Result{}, job.Errorf(job.UnknownModel, "none")
		}
		return answering(richAnswer)(ctx, r, emit)
	})
	for _, name := range []string{"chat", "stored"} { // as from MQTT
		_, err := s.runner.Run(t.Context(), job.Request{Op: job.Generate, Model: name}, func(job.Event) {})
		check(t, err)
	}
	s.post(chatPath, helloBody)
	s.post(chatPath, "{"+hello+`,"model":"absent"}`)
	s.call("GET", "/absent", "")
	s.call("GET", "/v1/models/absent", "")

	text := s.call("GET", "/metrics", "").body
	for _, line := range []string{
		`jobs_total{op="generate",status="done"} 2`, `jobs_total{op="generate",status="repeated"} 1`, `jobs_total{op="generate",status="refused"} 1`,
		`jobs_total{op="embed",status="done"} 0`, `job_errors_total{code="unknown_model"} 1`, `tokens_total{kind="prompt"} 18`,
		`job_first_output_seconds_count{op="generate"} 2`, `job_queue_seconds_bucket{op="generate",le="600"} 2`, `queue_waiting_jobs 3`,
		`http_requests_total{route="/v1/chat/completions",code="404"} 1`, `memory_resident_bytes 5368709120`,
		`model_loaded{model="chat@1"} 0`, `model_loaded{model="chat@2"} 1`, `model_memory_bytes{model="chat@2"} 7`,
	} {
		if !strings.Contains(text, "\npipit_"+line+"\n") {
			t.Errorf("no %s", line)
		}
	}
	equal(t, strings.Contains(text, "absent"), false)

	problems, err := promlint.New(strings.NewReader(text)).Lint()
	check(t, err)
	equal(t, len(problems), 0)
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text))
	check(t, err)
	h := families["pipit_job_duration_seconds"].GetMetric()[0].GetHistogram()
	last := h.GetBucket()[len(bounds)-1]
	equal(t, []any{h.GetSampleCount(), h.GetSampleSum() > 0, last.GetCumulativeCount(), last.GetUpperBound()}, []any{uint64(2), true, uint64(2), math.Inf(1)})
}
