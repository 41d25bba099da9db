package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/agent/models"
	"github.com/pipit/pipit/hal"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/media/audiotest"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/store"
)

// An errand is one input for a model, as a job and as a call of OpenAI's client.
type errand struct {
	job  string
	call func(webAgent) error
}

func embedErrand(t testing.TB, count int) errand {
	texts := slices.Repeat([]string{"Pump 7 stopped at 03:12 because the bearing was too hot."}, count)
	return errand{fmt.Sprintf(`{"op":"embed","input":%s}`, job.Encode(texts)), func(w webAgent) error {
		return w.Post(t.Context(), "embeddings", embeddingsOf(texts...), new([]byte)) // the client's own parsing takes longer than the model
	}}
}

func speechErrand(t testing.TB, file []byte) errand {
	return errand{fileJob(`"op":"transcribe"`, "audio", file), func(w webAgent) error {
		_, err := w.Audio.Transcriptions.New(t.Context(), transcriptionOf(file))
		return err
	}}
}

func imageErrand(t testing.TB, file []byte, questions ...string) errand {
	var more []job.Part
	for _, question := range questions {
		more = append(more, textPart(question))
	}
	body := job.Encode(askAbout("", file, questions...))
	return errand{fileJob(`"max_tokens":6`, "image", file, more...), func(w webAgent) error {
		return w.Post(t.Context(), "chat/completions", body, new([]byte))
	}}
}

// errandFor returns a small or a large one for a model of published.
func errandFor(t testing.TB, name, size string) errand {
	large := size == "large"
	photo := func() []byte {
		if large {
			return cameraPhoto(t, 4000, 3000)
		}
		return cameraPhoto(t, 640, 480)
	}
	switch {
	case name == "classify":
		return imageErrand(t, photo())
	case name == "see":
		return imageErrand(t, photo(), "Describe this photo.")
	case name == "embed" && large:
		return embedErrand(t, 256)
	case name == "embed":
		return embedErrand(t, 1)
	case large:
		return speechErrand(t, dictation(t, 300, 4))
	}
	return speechErrand(t, dictation(t, 3, 1))
}

func eachErrand(b *testing.B, run func(b *testing.B, u *user, e errand)) {
	for _, name := range []string{"embed", "hear", "classify", "see"} {
		for _, size := range []string{"small", "large"} {
			b.Run(name+"/"+size, func(b *testing.B) {
				u := newUser(b).withPublished(name)
				u.env = append(u.env, "PIPIT_THREADS=")
				run(b, u, errandFor(b, name, size))
			})
		}
	}
}

// BenchmarkMedia times each real model in this process, and then through an agent.
func BenchmarkMedia(b *testing.B) {
	eachErrand(b, func(b *testing.B, u *user, e errand) {
		b.Run("direct", func(b *testing.B) { timeDirect(b, u, e) })
		s := newSite(b, "embedded")
		w, l, sent := u.serveHTTP(s.flags...), newLedger(b).connect(s.url), 0
		b.Run("mqtt", func(b *testing.B) {
			timeWarm(b, func() error {
				sent++
				l.send(fmt.Sprintf(`{"id":"%d",%s`, sent, e.job[1:]))
				var result string
				l.await("it has a result", func() bool { result = l.results[fmt.Sprint(sent)]; return result != "" })
				if !strings.Contains(result, `"status":"done"`) {
					return errors.New(result)
				}
				return nil
			})
		})
		b.Run("http", func(b *testing.B) { timeWarm(b, func() error { return e.call(w) }) })
	})
}

func timeDirect(b *testing.B, u *user, e errand) {
	s, pool := surely(store.Open(u.data())), kernel.NewPool(hal.DetectCPU().Cores)
	m, r := models.New(s, load.Device{Tier: kernel.Tiers()[0], Pool: pool, Memory: load.HostMemory}), surely(job.Parse([]byte(e.job)))
	defer func() { m.Close(); pool.Close(); _ = s.Close() }()
	timeWarm(b, func() error {
		_, err := m.Run(b.Context(), r, func(job.Event) {})
		return err
	})
}

func timeWarm(b *testing.B, run func() error) {
	err := run()
	for b.Loop() && err == nil {
		err = run()
	}
	if err != nil {
		b.Fatal(err)
	}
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
			if peak = p.memory("VmHWM"); peak > limit {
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
	eachErrand(b, func(b *testing.B, u *user, e errand) {
		need, limit, peak := u.peakOf(strings.Split(b.Name(), "/")[1], e.job)
		b.ReportMetric(float64(need)/mib, "need-MiB")
		b.ReportMetric(float64(limit)/mib, "limit-MiB")
		b.ReportMetric(float64(peak)/mib, "peak-MiB")
	})
}

func TestTheNeedOfEachKindTakesAnOrdinaryJob(t *testing.T) {
	sources := modeltest.OfEachKind(t)
	for name, e := range map[string]errand{
		"embed": embedErrand(t, 256), "hear": speechErrand(t, audiotest.WAV(audiotest.Rate, audiotest.Bursts(30))),
		"classify": imageErrand(t, cameraPhoto(t, 1920, 1080)), "see": imageErrand(t, cameraPhoto(t, 1920, 1080), "hi"),
	} {
		t.Run(name, func(t *testing.T) {
			u := measuringUser(t, sources[name])
			u.ok("model", "add", name, sources[name])
			u.ok("model", "rm", "m")
			if need, limit, _ := u.peakOf(name, e.job); limit > need+33*mib {
				t.Errorf("the job takes a limit of %d MiB, beside a need of %d", limit/mib, need/mib)
			}
		})
	}
}
