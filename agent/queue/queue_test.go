package queue

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/decode"
	"github.com/pipit/pipit/store"
)

// A rig is a queue whose worker runs each job until the test ends it.
type rig struct {
	*testing.T
	*Queue
	version string
	started chan running
}

type running struct {
	job.Request
	end  chan string // the answer; "panic" or "fault" for a fault
	emit func(job.Event)
}

type outcome struct {
	job.Result
	err error
}

type worker struct{ *rig }

func (w worker) Width(string) int { return 2 }

func (w worker) Pin(_ context.Context, r job.Request) (job.Request, error) {
	r.Model += w.version
	return r, nil
}

func (w worker) Run(ctx context.Context, r job.Request, emit func(job.Event)) (job.Result, error) {
	end := make(chan string, 1)
	w.started <- running{r, end, emit}
	select {
	case text := <-end:
		if text == "panic" {
			panic("a test's fault")
		}
		if text == "fault" {
			return job.Result{}, decode.ErrFault
		}
		return job.Result{Answer: &job.Answer{Text: text}}, nil
	case <-ctx.Done():
		return job.Result{Answer: &job.Answer{Text: "partial"}}, ctx.Err()
	}
}

func newRig(t *testing.T) *rig {
	journal, err := store.MemoryJournal()
	if err != nil {
		t.Fatal(err)
	}
	return openRig(t, journal, "@1")
}

func openRig(t *testing.T, journal *store.Journal, version string) *rig {
	r := &rig{T: t, version: version, started: make(chan running, 16)}
	r.Queue = New(Options{Journal: journal, Worker: worker{r}, MaxResult: 4096, Changed: func() {}, Log: slog.New(slog.DiscardHandler)})
	t.Cleanup(r.Close)
	return r
}

// restart resumes the unfinished jobs on a device with a newer model.
func (r *rig) restart() (*rig, map[string]<-chan outcome) {
	r.Close()
	next := openRig(r.T, r.o.Journal, "@2")
	unfinished, err := next.Unfinished()
	if err != nil {
		r.Fatal(err)
	}
	outcomes := map[string]<-chan outcome{}
	for _, request := range unfinished {
		outcomes[request.ID] = next.place(request)
	}
	return next, outcomes
}

// send takes a job's further members, and returns once it is placed or refused.
func (r *rig) send(id, members string) <-chan outcome {
	if !strings.Contains(members, `"op"`) {
		members += `,"prompt":"x"`
	}
	request, err := job.Parse(fmt.Appendf(nil, `{"id":%q,%s}`, id, strings.TrimPrefix(members, ",")))
	if err != nil {
		r.Fatal(err)
	}
	return r.place(request)
}

func (r *rig) place(request job.Request) <-chan outcome {
	placed, done := make(chan bool, 2), make(chan outcome, 1)
	go func() {
		result, err := r.Queue.Run(context.Background(), request, func(e job.Event) { r.observe(request, e, placed) })
		done <- outcome{result, err}
		placed <- true
	}()
	<-placed
	return done
}

// observe holds the queue to its word on what is in the journal.
func (r *rig) observe(request job.Request, e job.Event, placed chan bool) {
	if e.Kind == job.Placed {
		placed <- true
		return
	}
	id := request.ID
	record, found, _ := r.o.Journal.Find(id)
	if request.Transient {
		return
	}
	if !found || (e.Kind == job.Running && record.Runs.Starts == 0) || (e.Kind == job.Stored && record.Result == nil) {
		r.Errorf("job %s: event %d came before its record", id, e.Kind)
	}
}

func (r *rig) next(id string) running {
	r.Helper()
	select {
	case got := <-r.started:
		if id != "" && got.ID != id {
			r.Fatalf("%s started, want %s", got.ID, id)
		}
		return got
	case <-time.After(20 * time.Second):
		r.Fatalf("%s did not start", id)
		return running{}
	}
}

func (r *rig) expectCounts(waiting, running int) {
	r.Helper()
	if w, n := r.Counts(); w != waiting || n != running {
		r.Fatalf("%d wait and %d run, want %d and %d", w, n, waiting, running)
	}
}

func (r *rig) expect(o <-chan outcome, want string) outcome {
	r.Helper()
	got := <-o
	state := string(got.Status)
	if got.err != nil {
		state = "refused " + string(job.AsError(got.err).Code)
	} else if got.Error != nil {
		state += " " + string(got.Error.Code)
	}
	if state != want {
		r.Fatalf("got %s (%v), want %s", state, got.err, want)
	}
	return got
}

func TestPriorityThenArrival(t *testing.T) {
	r := newRig(t)
	for i, priority := range []int{0, -1, 0, 5, 0, 5} {
		r.send(fmt.Sprint(i), fmt.Sprintf(`"model":"m%d","priority":%d`, i, priority))
	}
	for _, id := range "035241" {
		r.next(string(id)).end <- ""
	}
}

func TestJobsOnOneModelRunTogetherAndAnUnloadWaits(t *testing.T) {
	r := newRig(t)
	for _, id := range "abc" {
		r.send(string(id), `"model":"m"`)
	}
	r.send("unload", `"op":"unload","model":"m"`)
	r.send("d", `"model":"m"`)
	first, second := r.next(""), r.next("")
	r.expectCounts(3, 2)
	first.end <- ""
	third := r.next("c")
	r.expectCounts(2, 2)
	second.end <- ""
	third.end <- ""
	unload := r.next("unload")
	r.expectCounts(1, 1)
	unload.end <- ""
	r.next("d")
}

func TestRepeatedID(t *testing.T) {
	r := newRig(t)
	first := r.send("a", "")
	run := r.next("a")
	if got := <-r.send("a", ""); !errors.Is(got.err, job.ErrUnderway) {
		t.Errorf("while it runs: %v", got.err)
	}
	r.expect(r.send("a", `"top_k":1`), "refused id_conflict")
	run.end <- "answer"
	want := r.expect(first, "done")

	r, _ = r.restart()
	r.expect(r.send("a", `"top_k":1`), "refused id_conflict")
	if got := r.expect(r.send("a", ""), "done"); !reflect.DeepEqual(got, want) || len(r.started) > 0 {
		t.Errorf("got %s, want %s", job.Encode(got.Result), job.Encode(want.Result))
	}
}

func TestCancel(t *testing.T) {
	r := newRig(t)
	a, b := r.send("a", `"model":"m"`), r.send("b", `"model":"other"`)
	r.next("a")
	r.expect(r.send("1", `"op":"cancel","target":"b"`), "done")
	r.expect(b, "cancelled")
	r.expect(r.send("2", `"op":"cancel","target":"a"`), "done")
	if got := r.expect(a, "cancelled"); got.Text != "partial" || len(r.started) > 0 {
		t.Errorf("text %q, and %d more started", got.Text, len(r.started))
	}
	r.expect(r.send("3", `"op":"cancel","target":"a"`), "done")
	r.expect(r.send("4", `"op":"cancel","target":"z"`), "failed unknown_job")
	if _, resumed := r.restart(); len(resumed) > 0 {
		t.Errorf("%d jobs were left to run", len(resumed))
	}
}

func TestTimeoutCountsFromTheStart(t *testing.T) {
	r := newRig(t)
	r.send("a", `"model":"m"`)
	b := r.send("b", `"model":"other","timeout_s":0.01`)
	time.Sleep(30 * time.Millisecond)
	r.next("a").end <- ""
	r.next("b")
	if got := r.expect(b, "failed timeout"); got.Timings.QueueMS < 30 {
		t.Errorf("waited %d ms", got.Timings.QueueMS)
	}
}

func TestRestartKeepsSeedAndVersionAndIsNoCrash(t *testing.T) {
	r := newRig(t)
	first := r.send("a", `"model":"m"`)
	want := r.next("a").Request
	var resumed map[string]<-chan outcome
	var run running
	for range maxStalls + 1 {
		r, resumed = r.restart()
		if run = r.next("a"); !reflect.DeepEqual(run.Request, want) || run.Model != "m@1" || run.Seed == nil {
			t.Fatalf("resumed as %s", job.Encode(run.Request))
		}
	}
	if got := <-first; !errors.Is(got.err, job.ErrStopped) {
		t.Errorf("the interrupted run: %v", got.err)
	}
	run.end <- ""
	r.expect(resumed["a"], "done")
	r.expect(r.send("a", `"model":"m"`), "done")
}

func TestFullQueue(t *testing.T) {
	big := job.Request{Op: job.Load, Model: strings.Repeat("m", MaxBytes/4-100)}
	for fits, request := range map[int]job.Request{MaxJobs: {Op: job.Load}, 4: big} {
		r := newRig(t)
		for i := range fits {
			request.ID = fmt.Sprint(i)
			r.place(request)
		}
		request.ID = "extra"
		r.expect(r.place(request), "refused queue_full")
		r.expect(r.send("cancel", `"op":"cancel","target":"1"`), "done")
		r.place(request)
		r.expectCounts(fits-1, 1)
	}
}

func TestOversizedResultBecomesAFailure(t *testing.T) {
	r := newRig(t)
	a := r.send("a", "")
	r.next("a").end <- strings.Repeat("x", 5000)
	r.expect(a, "failed too_large")
	if out, _ := r.o.Journal.Outbox(0); len(out) != 1 || len(out[0].Result) > 4096 {
		t.Errorf("outbox: %d entries", len(out))
	}
}
