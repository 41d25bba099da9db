package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pipit/pipit/agent/job"
)

// These benchmarks fail when they miss their targets. Run them with -benchtime 1x.

func atEachSite(b *testing.B, run func(*testing.B, site)) {
	for _, name := range siteNames {
		b.Run(name, func(b *testing.B) { run(b, newSite(b, name)) })
	}
}

func expect(b *testing.B, value float64, unit string, met bool) {
	if b.ReportMetric(value, unit); !met {
		b.Errorf("%.4g %s misses the target", value, unit)
	}
}

func median[T cmp.Ordered](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }

// BenchmarkOverhead times whole one-token jobs, from sending to the result. The data
// folder is in RAM, where syncs cost nothing.
func BenchmarkOverhead(b *testing.B) {
	atEachSite(b, func(b *testing.B, s site) {
		b.Setenv("TMPDIR", "/dev/shm")
		newUser(b).withModel().serve(s.flags...)
		l := newLedger(b).connect(s.url)
		var times []time.Duration
		for i, text := range numbered(0, 300, `"max_tokens":1`) {
			began := time.Now()
			l.send(text)
			l.result(fmt.Sprint(i))
			times = append(times, time.Since(began))
		}
		ms := median(times).Seconds() * 1000
		expect(b, ms, "median-ms", ms < 10)
	})
}

func BenchmarkBurst(b *testing.B) {
	atEachSite(b, func(b *testing.B, s site) {
		newUser(b).withModel().serve(s.flags...)
		l, jobs, began := newLedger(b).connect(s.url), numbered(0, 1000, `"max_tokens":1`), time.Now()
		l.send(jobs...)
		l.await("all are accepted", func() bool { return len(l.accepted) == len(jobs) })
		rate := float64(len(jobs)) / time.Since(began).Seconds()
		expect(b, rate, "accepted/s", rate >= 500)
	})
}

// BenchmarkIdle wants -pipit, since the test binary is larger than the command.
func BenchmarkIdle(b *testing.B) {
	atEachSite(b, func(b *testing.B, s site) {
		p, _ := newUser(b).serve(s.flags...)
		time.Sleep(3 * time.Second)
		resident := float64(p.memory("VmRSS")) / mib
		expect(b, resident, "MiB", resident < 40)
	})
}

// realUser has the first of PIPIT_BENCH_MODELS as m, and every core.
func realUser(b *testing.B) *user {
	files, _ := filepath.Glob(os.Getenv("PIPIT_BENCH_MODELS"))
	if len(files) == 0 {
		b.Skip("PIPIT_BENCH_MODELS matches no GGUF file")
	}
	u := measuringUser(b, files[0])
	u.env = append(u.env, "PIPIT_THREADS=")
	return u
}

// BenchmarkFourJobs sets four streamed jobs at once, from sending to the last result, against the engine alone.
func BenchmarkFourJobs(b *testing.B) {
	const tokens, rounds = 128, 5
	atEachSite(b, func(b *testing.B, s site) {
		u := realUser(b)
		u.serve(s.flags...)
		u.submit(0, `{"op":"load","model":"m"}`)
		l := newLedger(b).connect(s.url)
		var rates, engine []float64
		for round := range rounds { // the two take turns, since a host's speed drifts
			bench := u.ok("bench", "m", "--json", "--prompt", "0", "--gen", fmt.Sprint(tokens), "--streams", "4", "--repeats", "1")
			engine = append(engine, decoded[benchReport](b, bench).GenTPS)
			began := time.Now()
			for i := range 4 {
				l.send(fmt.Sprintf(`{"id":"%d","prompt":"%[1]d","raw":true,"max_tokens":%d,"ignore_eos":true,"draft":false,"stream":true}`, 4*round+i, tokens))
			}
			l.await("the round is done", func() bool { return len(l.results) == 4*(round+1) })
			rates = append(rates, 4*float64(l.result(fmt.Sprint(4*round)).Usage.CompletionTokens)/time.Since(began).Seconds())
		}
		b.ReportMetric(median(rates), "tokens/s")
		share := 100 * median(rates) / median(engine)
		expect(b, share, "%-of-bench", share >= 90)
	})
}

// BenchmarkSharedPrefix times the first token of a job on a fresh model, and again
// after another job with its system prompt.
func BenchmarkSharedPrefix(b *testing.B) {
	atEachSite(b, func(b *testing.B, s site) {
		u := realUser(b)
		u.serve(s.flags...)
		l, system := newLedger(b).connect(s.url), strings.Repeat("The pump must stay below eighty degrees at all times. ", 182)
		ask := func(id, question string) (job.Result, time.Duration) {
			began := time.Now()
			l.send(fmt.Sprintf(`{"id":%q,"messages":[{"role":"system","content":%q},{"role":"user","content":%q}],"max_tokens":16,"stream":true}`, id, system, question))
			l.await("the first token", func() bool { return len(l.chunks[id]) > 0 || l.results[id] != "" })
			first := time.Since(began)
			return l.result(id), first
		}
		reload := func() { u.submit(0, `{"op":"unload","model":"m"}`, `{"op":"load","model":"m"}`) }
		reload()
		cold, slow := ask("cold", "How hot may the pump get?")
		reload()
		ask("other", "What must stay cool?")
		warm, quick := ask("warm", "How hot may the pump get?")
		if cold.Usage.PromptTokens < 2000 || warm.Text != cold.Text {
			b.Fatalf("%s\n%s", job.Encode(cold), job.Encode(warm))
		}
		b.ReportMetric(quick.Seconds()*1000, "first-token-ms")
		expect(b, float64(slow)/float64(quick), "times-sooner", slow >= 20*quick)
	})
}
