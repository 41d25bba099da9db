package queue

import (
	"fmt"
	"testing"
	"time"

	"github.com/pipit/pipit/agent/job"
)

func init() { probation = time.Millisecond }

// crash restarts with the journal as it stands, as if the process had died.
func (r *rig) crash(fault bool) (*rig, map[string]<-chan outcome) {
	journal := r.o.Journal
	_ = journal.Flush()
	before, _ := journal.Unfinished()
	r.Close()
	for _, record := range before {
		if err := <-journal.SetRuns(record.ID, record.Runs); err != nil {
			r.Fatal(err)
		}
	}
	if err := Blame(journal, fault); err != nil {
		r.Fatal(err)
	}
	return r.restart()
}

func TestFiveStopsWithoutProgressFailOnlyTheJobThatRan(t *testing.T) {
	r := newRig(t)
	r.send("killer", "")
	r.send("bystander", "")
	var resumed map[string]<-chan outcome
	for life := range maxStalls {
		if life < aloneAfter {
			r.next("")
			r.next("")
		} else {
			r.next("killer")
			r.expectCounts(1, 1)
		}
		r, resumed = r.crash(false)
	}
	r.expect(resumed["killer"], "failed crashed")
	r.next("bystander").end <- ""
	r.expect(resumed["bystander"], "done")
}

// Power that fails all the time fails while the job is held back, too.
func TestAStopWithoutTheJobClearsIt(t *testing.T) {
	defer func(old time.Duration) { probation = old }(probation)
	probation = time.Hour
	r := newRig(t)
	r.send("a", "")
	var resumed map[string]<-chan outcome
	for life := range 4 * maxStalls {
		if life%maxStalls < maxStalls-1 {
			r.next("a")
		} else {
			r.await(func() bool {
				record, _, _ := r.o.Journal.Find("a")
				return record.Runs.Stalls == 0 || len(r.started) > 0
			})
			if len(r.started) > 0 {
				t.Fatal("the job was not held back")
			}
		}
		r, resumed = r.crash(false)
	}
	r.next("a").end <- ""
	r.expect(resumed["a"], "done")
}

func TestAnotherJobFinishingIsProgress(t *testing.T) {
	r := newRig(t)
	r.send("a", "")
	var resumed map[string]<-chan outcome
	for life := range 3 * maxStalls {
		if r.next("a"); life%maxStalls == maxStalls-1 {
			r.expect(r.send(fmt.Sprint(life), `"op":"cancel","target":"none"`), "failed unknown_job")
		}
		r, resumed = r.crash(false)
	}
	r.next("a").end <- ""
	r.expect(resumed["a"], "done")
}

func TestGettingFurtherIsProgress(t *testing.T) {
	r := newRig(t)
	r.send("a", "")
	var resumed map[string]<-chan outcome
	dieAfter := func(steps int) {
		run := r.next("a")
		for range steps {
			run.emit(job.Event{Kind: job.Text})
		}
		r, resumed = r.crash(false)
	}
	for life := range 2 * maxStalls {
		dieAfter(10 * (life + 1))
	}
	for range maxStalls {
		dieAfter(20 * maxStalls)
	}
	r.expect(resumed["a"], "failed crashed")
}

func TestAFirstRunWritesNothingForItsTokens(t *testing.T) {
	r := newRig(t)
	r.send("a", "")
	run := r.next("a")
	before, _, _ := r.o.Journal.Find("a")
	for range 100 {
		run.emit(job.Event{Kind: job.Text})
	}
	_ = r.o.Journal.Flush()
	if after, _, _ := r.o.Journal.Find("a"); after.Runs != before.Runs {
		t.Errorf("%+v became %+v", before.Runs, after.Runs)
	}
}

func TestOnlyFaultsWithTheJobAloneCount(t *testing.T) {
	for _, transient := range []bool{false, true} {
		r := newRig(t)
		r.send("a", "")
		r.next("a")
		r.place(job.Request{ID: "b", Op: job.Generate, Transient: transient})
		r.next("b")
		r, resumed := r.crash(true)
		for range maxFaults {
			r.next("a")
			r, resumed = r.crash(true)
		}
		if r.expect(resumed["a"], "failed crashed"); !transient {
			r.next("b").end <- ""
			r.expect(resumed["b"], "done")
		}
	}
}

func TestARecoveredPanicIsAFault(t *testing.T) {
	r := newRig(t)
	killer := r.send("killer", "")
	first := r.next("killer")
	bystander := r.send("bystander", "")
	second := r.next("bystander")
	first.end <- "panic"
	second.end <- ""
	r.expect(bystander, "done")
	r.next("killer").end <- "panic"
	r.next("killer").end <- "fault"
	r.expect(killer, "failed crashed")

	transient := r.place(job.Request{ID: "t", Op: job.Generate, Transient: true})
	r.next("t").end <- "panic"
	r.expect(transient, "failed crashed")
}
