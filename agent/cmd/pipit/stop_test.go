package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/mqtt"
)

func TestSIGTERMDrains(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		u := newUser(t).withModel()
		p, _ := u.serve(append(s.flags, "--kernel", "go", "--drain", "2m")...)
		l, w := newLedger(t).connect(s.url), brokertest.Watch(t, s.url)
		l.send(numbered(0, 6, `"max_tokens":60`)...)
		l.await("all are accepted", func() bool { return len(l.accepted) == 6 })
		p.signal(syscall.SIGTERM).exit(0)
		for i := range 6 {
			if r := l.result(fmt.Sprint(i)); r.Status != job.Done {
				t.Errorf("%s", job.Encode(r))
			}
		}
		awaitState(w, func(s mqtt.State) bool { return !s.Online })
		next, _ := u.serve(s.flags...)
		if next.signal(syscall.SIGTERM).exit(0); strings.Contains(next.stderr.String(), "last agent") {
			t.Errorf("the stop was not clean: %s", &next.stderr)
		}
	})
}

func TestASecondSignalKills(t *testing.T) {
	u := newUser(t).withModel()
	p, e := u.serve("--kernel", "go", "--drain", "1h")
	l := newLedger(t).connect(e.Broker)
	jobs := numbered(0, 200, `"max_tokens":500`)
	l.send(jobs...)
	l.await("all are accepted", func() bool { return len(l.accepted) == len(jobs) })
	go func() {
		for p.Process.Signal(syscall.SIGTERM) == nil {
			time.Sleep(20 * time.Millisecond)
		}
	}()
	if p.exit(-1); u.unfinished() == 0 {
		t.Error("no job is left in the journal")
	}
}

func TestAJobRunsAgainOnItsModelAsItWasLoaded(t *testing.T) {
	u := newUser(t).withModel()
	context := func() int { return u.submit(0, `{"op":"load","model":"tiny"}`)[0].Context }
	p, e := u.serve()
	usual := context()
	u.submit(0, `{"op":"load","model":"tiny","context":100000,"max_batch_size":1}`)
	l := newLedger(t).connect(e.Broker)
	l.send(`{"id":"a","prompt":"x","max_tokens":99000,"ignore_eos":true}`)
	l.await("the job is accepted", func() bool { return l.accepted["a"] })
	p.signal(syscall.SIGKILL).exit(-1)

	p, _ = u.serve()
	if u.submit(0, `{"op":"cancel","target":"a"}`); context() != 100000 {
		t.Error("the stated context was lost")
	}
	p.signal(syscall.SIGTERM).exit(0)
	if u.serve(); context() != usual {
		t.Error("the stated context outlasted a restart with no job unfinished")
	}
}

func TestTwoRecordedFaultsFailAJobAndKillsDoNot(t *testing.T) {
	for signal, want := range map[syscall.Signal]job.Code{syscall.SIGABRT: job.Crashed, syscall.SIGKILL: ""} {
		t.Run(signal.String(), func(t *testing.T) {
			u, b := newUser(t).withModel(), brokertest.Embedded(t)
			w := brokertest.Watch(t, b.URL)
			for life := range 2 {
				p, _ := u.serve("--broker", b.URL, "--kernel", "go")
				if life == 0 {
					w.Publish("pipit/door/jobs", `{"id":"a","prompt":"x","max_tokens":100000,"ignore_eos":true}`, false)
				}
				for !strings.Contains(w.Next("pipit/door/jobs/a/status", nil), "running") {
					continue
				}
				_ = p.signal(signal).Wait()
			}
			u.serve("--broker", b.URL)
			var r job.Result
			w.Next("pipit/door/jobs/a/result", &r)
			record, _ := os.ReadFile(filepath.Join(u.data(), "last-fault.txt"))
			if job.Or(r.Error, job.Error{}).Code != want || strings.Contains(string(record), "goroutine") != (want != "") {
				t.Errorf("%.300s, and the record is %.100q", job.Encode(r), record)
			}
		})
	}
}
