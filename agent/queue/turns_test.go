package queue

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/pipit/pipit/agent/job"
)

func (r *rig) await(holds func() bool) {
	for {
		r.mu.Lock()
		ok := holds()
		if r.mu.Unlock(); ok {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

func TestATransientJobLeavesNoTrace(t *testing.T) {
	r := newRig(t)
	request, long := job.Request{ID: "a", Op: job.Generate, Transient: true}, strings.Repeat("x", 5000)
	for range 2 {
		done := r.place(request)
		r.next("a").end <- long
		if got := r.expect(done, "done"); got.Text != long {
			t.Errorf("%d bytes of text", len(got.Text))
		}
	}
	r.place(request)
	r.next("a")
	out, _ := r.o.Journal.Outbox(0)
	if _, found, _ := r.o.Journal.Find("a"); found || len(out) > 0 {
		t.Errorf("in the journal: %v, and %d in the outbox", found, len(out))
	}
}

func TestAWaitingTransientJobLeavesWithItsSender(t *testing.T) {
	r := newRig(t)
	r.send("a", `"model":"m"`)
	ctx, cancel := context.WithCancel(t.Context())
	result, err := r.Queue.Run(ctx, job.Request{ID: "b", Op: job.Generate, Transient: true}, func(job.Event) { cancel() })
	if r.expectCounts(0, 1); err != nil || result.Status != job.Cancelled {
		t.Errorf("%+v, %v", result, err)
	}
}

func TestEveryKindOfWorkSharesAModel(t *testing.T) {
	for _, op := range []job.Op{job.Embed, job.Transcribe} {
		r := newRig(t)
		r.place(job.Request{ID: "a", Op: op})
		r.place(job.Request{ID: "b", Op: op})
		r.expectCounts(0, 2)
	}
}

func TestExclusiveComesBetweenRunningAndWaitingJobs(t *testing.T) {
	r := newRig(t)
	r.send("a", `"model":"m"`)
	a := r.next("a")
	r.send("b", `"model":"other","priority":9`)
	c := r.send("c", `"model":"other"`)
	inside, outcome, ended := make(chan bool), errors.New("its own"), make(chan error)
	go func() {
		ended <- r.Exclusive(t.Context(), func(context.Context) error { inside <- true; <-inside; return outcome })
	}()
	r.await(func() bool { return len(r.line.waiting) == 3 })
	a.end <- ""
	<-inside
	r.expect(r.send("1", `"op":"cancel","target":"c"`), "done")
	r.expect(c, "cancelled")
	r.expectCounts(1, 1)
	close(inside)
	if r.next("b"); !errors.Is(<-ended, outcome) {
		t.Error("the task's error was lost")
	}
}

func TestDrainFinishesWhatWasAccepted(t *testing.T) {
	r := newRig(t)
	a, b, c := r.send("a", `"model":"m"`), r.send("b", `"model":"n"`), r.send("c", `"model":"o"`)
	drained := make(chan bool)
	go func() { r.Drain(time.Hour); close(drained) }()
	r.await(func() bool { return r.draining })
	if got := <-r.send("late", ""); !errors.Is(got.err, job.ErrStopped) {
		t.Errorf("a new job: %v", got.err)
	}
	r.expect(r.send("1", `"op":"cancel","target":"c"`), "done")
	r.next("a").end <- ""
	r.next("b").end <- ""
	<-drained
	r.expect(a, "done")
	r.expect(b, "done")
	r.expect(c, "cancelled")
}

func TestDrainLeavesTheRestInTheJournal(t *testing.T) {
	r := newRig(t)
	r.place(job.Request{ID: "a", Op: job.Generate, Pool: "p"})
	r.next("a")
	r.Drain(time.Millisecond)
	if r, _ = r.restart(); r.next("a").Pool != "p" {
		t.Error("the pool was lost")
	}
}
