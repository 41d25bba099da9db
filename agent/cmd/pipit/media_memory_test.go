package main

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/media/audiotest"
	"github.com/pipit/pipit/quant/model/modeltest"
)

// jobFor returns a small or a large job for a model of published.
func jobFor(t testing.TB, name string, large bool) string {
	photo := func() []byte {
		if large {
			return cameraPhoto(t, 4000, 3000)
		}
		return cameraPhoto(t, 640, 480)
	}
	switch {
	case name == "classify":
		return photoJob(name, photo())
	case name == "see":
		return photoJob(name, photo(), "Describe this photo.")
	case name == "embed" && large:
		return embedErrand(256).job
	case name == "embed":
		return embedErrand(1).job
	case large:
		return speechJob(dictation(t, 300, 4))
	}
	return speechJob(dictation(t, 3, 1))
}

// leastLimit starts an agent under the least limit at which its one model loads, and so many bytes more.
func (u *user) leastLimit(name string, spare int64) (p *process, need, limit int64) {
	request := `{"op":"load","model":"` + name + `","max_batch_size":1}`
	if name == "see" {
		request = strings.Replace(request, "{", `{"context":512,`, 1)
	}
	refused := u.check(1, name, "--memory-limit", "1", "--request", brokertest.File(u, request))
	limit = refused.Error.WouldFit.MemoryLimit + spare
	p, _ = u.serve("--memory-limit", fmt.Sprint(limit))
	u.submit(0, request)
	return p, refused.RequiredBytes, limit
}

// peakOf runs a job three times under the least limit that takes it, to within 4 MiB.
func (u *user) peakOf(name, text string) (need, limit, peak int64) {
	for spare := int64(0); spare < 256*mib; spare += 4 * mib {
		p, need, limit := u.leastLimit(name, spare)
		results := u.submit(1, text, `{"prompt":""}`) // the last fails, so that the status is known
		if slices.ContainsFunc(results, func(r job.Result) bool { return r.Status == job.Done }) {
			u.submit(0, text)
			u.submit(0, text)
			if peak = p.peak(); peak > limit {
				u.Errorf("the peak was %d MiB, with a need of %d and a limit of %d", peak/mib, need/mib, limit/mib)
			}
			return need, limit, peak
		}
		p.signal(syscall.SIGTERM).exit(0)
	}
	u.Fatal("the job is refused under every limit")
	return 0, 0, 0
}

// BenchmarkNeedOfEncoders is BenchmarkNeed for the real models of the other kinds.
func BenchmarkNeedOfEncoders(b *testing.B) {
	for _, name := range []string{"embed", "hear", "classify", "see"} {
		for _, size := range []string{"small", "large"} {
			b.Run(name+"/"+size, func(b *testing.B) {
				u := newUser(b).withPublished(name)
				u.env = append(u.env, "PIPIT_THREADS=")
				need, limit, peak := u.peakOf(name, jobFor(b, name, size == "large"))
				b.ReportMetric(float64(need)/mib, "need-MiB")
				b.ReportMetric(float64(limit)/mib, "limit-MiB")
				b.ReportMetric(float64(peak)/mib, "peak-MiB")
			})
		}
	}
}

func TestTheNeedOfEachKindTakesAnOrdinaryJob(t *testing.T) {
	sources := modeltest.OfEachKind(t)
	for name, text := range map[string]string{
		"embed": embedErrand(256).job, "hear": speechJob(audiotest.WAV(audiotest.Rate, audiotest.Bursts(30))),
		"classify": photoJob("classify", cameraPhoto(t, 1920, 1080)), "see": photoJob("see", cameraPhoto(t, 1920, 1080), "hi"),
	} {
		t.Run(name, func(t *testing.T) {
			u := measuringUser(t, sources[name])
			u.ok("model", "add", name, sources[name])
			u.ok("model", "rm", "m")
			if need, limit, _ := u.peakOf(name, text); limit > need+33*mib {
				t.Errorf("the job takes a limit of %d MiB, beside a need of %d", limit/mib, need/mib)
			}
		})
	}
}
