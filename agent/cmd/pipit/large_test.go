package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/hal/testenv"
	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/model/modeltest"
)

const (
	photoBytes  = 5_000_000
	speechBytes = 5 * 60 * 16_000 * 2
)

// mediaJob returns a job with so many bytes of audio, and its id at the end. It is
// no WAV file, so the job fails, but only after it has been accepted and run.
func mediaJob(id string, bytes int) string {
	return fmt.Sprintf(`{"op":"transcribe","parts":[{"modality":"audio","data":"%s"}],"id":%q}`, strings.Repeat("AAAA", bytes/3), id)
}

func hearingUser(t *testing.T) *user {
	u := measuringUser(t, tinyModel(t, 1))
	u.ok("model", "add", "hear", modeltest.Save(t, modeltest.Whisper(t, quant.Q8_0, true)))
	return u
}

func (u *user) mosquittoPub(port, text string) {
	pub := testenv.Program(u, "mosquitto_pub")
	if out, err := exec.Command(pub, "-h", "127.0.0.1", "-p", port, "-q", "1", "-t", "pipit/door/jobs", "-f", brokertest.File(u, text)).CombinedOutput(); err != nil {
		u.Fatalf("%v: %s", err, out)
	}
}

func (p *process) staysUnder(limit int64) {
	p.t.Helper()
	peak := p.peak()
	if p.t.Logf("the peak was %d MiB, under a limit of %d", peak/mib, limit/mib); peak > limit {
		p.t.Fail()
	}
}

func TestLargeJobsPassWithinTheLimit(t *testing.T) {
	const limit = 160 * mib
	eachSite(t, func(t *testing.T, s site) {
		u := hearingUser(t)
		p, _ := u.serve(append(s.flags, "--memory-limit", fmt.Sprint(limit))...)
		l := newLedger(t).connect(s.url)
		u.mosquittoPub(s.port, mediaJob("speech", speechBytes))
		results := append([]job.Result{l.result("speech")}, u.submit(1, mediaJob("photo", photoBytes), mediaJob("more", speechBytes))...)
		for _, r := range results {
			if r.Accepted != nil || r.Timings == nil {
				t.Errorf("%s", job.Encode(r))
			}
		}
		p.staysUnder(limit)
		if left, _ := filepath.Glob(filepath.Join(u.data(), "spool*")); len(left) > 0 {
			t.Errorf("%s is left", left)
		}
	})
}

func TestALargeJobIsRefusedUnderASmallLimit(t *testing.T) {
	const limit = 100 * mib
	eachSite(t, func(t *testing.T, s site) {
		u := hearingUser(t)
		p, _ := u.serve(append(s.flags, "--memory-limit", fmt.Sprint(limit))...)
		l := newLedger(t).connect(s.url)
		u.mosquittoPub(s.port, mediaJob("speech", speechBytes))
		u.mosquittoPub(s.port, mediaJob("huge", job.MaxBytes))
		for id, code := range map[string]job.Code{"speech": job.InsufficientMemory, "huge": job.TooLarge} {
			if r := l.result(id); r.Error.Code != code || job.Or(r.Accepted, true) {
				t.Errorf("%s", job.Encode(r))
			}
		}
		u.submit(0, `{"prompt":"x","max_tokens":1}`)
		p.staysUnder(limit)
	})
}

func TestAFloodOnAnotherTopicStaysWithinTheLimit(t *testing.T) {
	const limit, pieces = 100 * mib, 500
	u := measuringUser(t, tinyModel(t, 1))
	p, e := u.serve("--memory-limit", fmt.Sprint(limit))
	got := make(chan bool, 2*pieces)
	c, err := broker.Dial(t.Context(), broker.Options{Address: brokertest.Address(t, e.Broker), ClientID: "flood", Handle: func(_ broker.Message, ack func()) {
		ack()
		got <- true
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	flood, piece := make([]broker.Message, pieces), make([]byte, 100_000)
	for i := range flood {
		flood[i] = broker.Message{Topic: "other", Payload: piece}
	}
	if err := c.Subscribe(t.Context(), "other", 1); err != nil {
		t.Fatal(err)
	}
	if err := c.Publish(t.Context(), flood...); err != nil {
		t.Fatal(err)
	}
	brokertest.Eventually(t, "all have come", func() bool { return len(got) >= pieces })
	if c.Publish(t.Context(), broker.Message{Topic: "other", Payload: make([]byte, 15*mib)}) == nil {
		t.Error("a message too large for the limit was taken")
	}
	u.submit(0, `{"prompt":"x","max_tokens":1}`)
	p.staysUnder(limit)
}
