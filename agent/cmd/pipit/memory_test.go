package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/model/modeltest"
)

const (
	mib       = 1 << 20
	sequences = 2
)

var architectures = []string{"llama", "qwen2", "qwen3"}

// measuringUser has a model named m.
func measuringUser(t testing.TB, model string) *user {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector takes memory of its own")
	}
	u := newUser(t)
	u.ok("model", "add", "m", model)
	return u
}

// memory returns a figure in the process's status file, in bytes.
func (p *process) memory(name string) (bytes int64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Process.Pid))
	_, rest, _ := strings.Cut(string(status), name+":")
	if _, err := fmt.Sscan(rest, &bytes); err != nil {
		p.t.Fatalf("no %s: %v\n%s", name, err, &p.stderr)
	}
	return bytes << 10
}

// peak is the most memory that the process has held. A test binary is three times the size of the
// command, so of its own pages only as many count as admission allows the command.
func (p *process) peak() int64 {
	const programBytes = 28 * mib
	peak := p.memory("VmHWM")
	if *builtCommand == "" {
		peak -= max(p.memory("RssFile")-programBytes, 0)
	}
	return peak
}

func loadJob(context int) string {
	return fmt.Sprintf(`{"op":"load","model":"m","context":%d,"max_batch_size":%d}`, context, sequences)
}

// fill runs every sequence to the end of its context.
func (u *user) fill(context int) {
	prompt := func(first, pairs int) string {
		return fmt.Sprintf(`{"raw":true,"ignore_eos":true,"prompt":"%c%s"}`, 'A'+first, strings.Repeat(" q#", pairs))
	}
	tokens := u.submit(1, prompt(0, context))[0].Error.PromptTokens
	var jobs []string
	for i := range sequences {
		jobs = append(jobs, prompt(i, (context-16)*context/tokens))
	}
	for _, r := range u.submit(0, jobs...) {
		if r.Usage.PromptTokens+r.Usage.CompletionTokens != context {
			u.Fatalf("%+v does not fill a context of %d", r.Usage, context)
		}
	}
}

// needAndPeak compares what check says with what an agent then holds at most.
func (u *user) needAndPeak(context int) (need, peak int64) {
	need = u.check(0, "m", "--request", brokertest.File(u, loadJob(context))).RequiredBytes
	p, _ := u.serve()
	u.submit(0, loadJob(context))
	u.submit(0, `{"prompt":"x","constraint":{"regex":"[a-z]{2} [0-9]"}}`) // the need counts a constraint's index
	u.fill(context)
	if peak = p.peak(); need < peak || need > peak+peak/10+16*mib {
		u.Errorf("the need is %.1f MiB, and the peak was %.1f MiB", float64(need)/mib, float64(peak)/mib)
	}
	return need, peak
}

// cacheHeavy is a model that is quick to run, and has 64 KiB of float16 cache for each token.
func cacheHeavy(t testing.TB, architecture string) string {
	return modeltest.Write(t, modeltest.Options{Architecture: architecture, Format: quant.Q8_0, Layers: 16, Width: 64, FFN: 64, Heads: 8, KVHeads: 8, HeadDim: 128})
}

func TestTheNeedCoversThePeakClosely(t *testing.T) {
	for _, architecture := range architectures {
		t.Run(architecture, func(t *testing.T) { measuringUser(t, cacheHeavy(t, architecture)).needAndPeak(256) })
	}
}

// BenchmarkNeed measures the GGUF files that PIPIT_BENCH_MODELS matches, or else a small model of each architecture.
func BenchmarkNeed(b *testing.B) {
	models := map[string]string{}
	files, _ := filepath.Glob(os.Getenv("PIPIT_BENCH_MODELS"))
	for _, file := range files {
		models[filepath.Base(file)] = file
	}
	if len(files) == 0 {
		for _, architecture := range architectures {
			models[architecture] = cacheHeavy(b, architecture)
		}
	}
	for name, file := range models {
		for _, context := range []int{256, 1024, 4096} {
			b.Run(fmt.Sprintf("%s/%d", name, context), func(b *testing.B) {
				u := measuringUser(b, file)
				u.env = append(u.env, "PIPIT_THREADS=")
				need, peak := u.needAndPeak(context)
				b.ReportMetric(float64(need)/mib, "need-MiB")
				b.ReportMetric(float64(peak)/mib, "peak-MiB")
			})
		}
	}
}

// BenchmarkLoadAndUnload reports what 200 rounds leave behind.
func BenchmarkLoadAndUnload(b *testing.B) {
	u := measuringUser(b, cacheHeavy(b, "llama"))
	p, _ := u.serve()
	before := p.memory("VmRSS")
	u.submit(0, slices.Repeat([]string{loadJob(256), `{"prompt":"x","max_tokens":1}`, `{"op":"unload","model":"m"}`}, 200)...)
	left := p.memory("VmRSS") - before
	if b.ReportMetric(float64(left)/mib, "left-MiB"); left > 10*mib {
		b.Errorf("%d bytes are left", left)
	}
}

// BenchmarkLimit floods an agent that has little memory to spare, and reports its peak against its limit.
// The embedded broker's store takes a burst of large jobs past a tight limit, as docs/memory.md says.
func BenchmarkLimit(b *testing.B) {
	floods := map[string][]string{
		"many":     slices.Repeat([]string{`{"prompt":"x","max_tokens":1}`}, 2000),
		"logprobs": slices.Repeat([]string{`{"prompt":"x","ignore_eos":true,"logprobs":20,"stream":true}`}, 20),
		"prompts":  slices.Repeat([]string{`{"prompt":"` + strings.Repeat("#", 1_000_000) + `"}`}, 40),
		"messages": slices.Repeat([]string{`{"messages":[` + strings.Repeat(`{"role":"user","content":""},`, 30_000) + `{"role":"user","content":"x"}]}`}, 10),
	}
	for name, jobs := range floods {
		for _, broker := range []string{"mosquitto", "embedded"} {
			for _, spare := range []int64{0, 48 * mib} {
				b.Run(fmt.Sprintf("%s/%s/%d", name, broker, spare/mib), func(b *testing.B) { flood(b, broker, spare, jobs) })
			}
		}
	}
}

func flood(b *testing.B, broker string, spare int64, jobs []string) {
	u := measuringUser(b, cacheHeavy(b, "llama"))
	limit := spare + u.check(1, "m", "--memory-limit", "1", "--request", brokertest.File(b, loadJob(256))).Error.WouldFit.MemoryLimit
	args := []string{"--memory-limit", fmt.Sprint(limit)}
	if broker == "mosquitto" {
		args = append(args, "--broker", brokertest.Mosquitto(b, "allow_anonymous true").URL)
	}
	p, _ := u.serve(args...)
	u.submit(0, loadJob(256))
	u.fill(256)
	sender := u.start(strings.Join(append(jobs, `{"prompt":""}`), "\n"), "submit", "-") // the last fails, so that the status is known
	b.ReportMetric(float64(strings.Count(sender.exit(1), job.InsufficientMemory.Error())), "refused")
	peak := p.peak()
	b.ReportMetric(float64(limit)/mib, "limit-MiB")
	if b.ReportMetric(float64(peak)/mib, "peak-MiB"); peak > limit {
		b.Errorf("the peak was %d MiB, and the limit is %d MiB", peak/mib, limit/mib)
	}
}
