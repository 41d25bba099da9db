package mqtt

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/store"
)

func eachBroker(t *testing.T, test func(*testing.T, *brokertest.Broker, *device, *brokertest.Watcher)) {
	t.Parallel()
	brokertest.Each(t, func(t *testing.T, b *brokertest.Broker) {
		w := brokertest.Watch(t, b.URL)
		test(t, b, startDevice(t, b.URL, door), w)
	})
}

func expectOnline(t *testing.T, w *brokertest.Watcher, topics Topics, want bool) {
	t.Helper()
	for s := (State{Online: !want}); s.Online != want; {
		w.Next(topics.state(), &s)
	}
}

func TestAJobsMessages(t *testing.T) {
	eachBroker(t, func(t *testing.T, _ *brokertest.Broker, d *device, w *brokertest.Watcher) {
		const request = `{"id":"a","prompt":"é <b>","stream":true}`
		w.Publish("pipit/door/jobs", request, false)
		first := w.Next("pipit/door/jobs/a/result", nil)
		for _, want := range [][2]string{
			{"status", `{"id":"a","status":"accepted"}`}, {"status", `{"id":"a","status":"running"}`},
			{"stream", `{"id":"a","seq":0,"text":"é "}`}, {"stream", `{"id":"a","seq":1,"text":"<b>"}`},
		} {
			if got, _ := w.Take("pipit/door/jobs/a/" + want[0]); got != want[1] {
				t.Errorf("before the result: %q, want %s", got, want[1])
			}
		}
		w.Publish(d.jobs(), `{"id":"a","prompt":"other"}`, false)
		if r := d.result(w, "a"); r.Error.Code != job.IDConflict || job.Or(r.Accepted, true) {
			t.Errorf("another body: %s", job.Encode(r))
		}
		w.Publish(d.jobs(), request, false)
		if again := w.Next(d.job("a", "result"), nil); again != first || d.runs.Load() != 1 {
			t.Errorf("after %d runs, %s became %s", d.runs.Load(), first, again)
		}
	})
}

// NATS maps topics to subjects, in which a dot separates levels.
func TestEveryKindOfNameWorks(t *testing.T) {
	t.Parallel()
	var ids []string
	for _, a := range []string{"", "a", ".", ":", "-", "_"} {
		for _, b := range []string{"", "a", ".", ":"} {
			for _, c := range "a.:-_" {
				if a != "" || b == "" {
					ids = append(ids, a+b+string(c))
				}
			}
		}
	}
	ids = append(ids, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789", strings.Repeat(".", 128), "result", "a.result")
	brokertest.Each(t, func(t *testing.T, b *brokertest.Broker) {
		for i, name := range []string{"a.b", ".", "..", ".a", "a.", "a..b", "-_", "a", "jobs", strings.Repeat(".", 64)} {
			d := startDevice(t, b.URL, Topics{Prefix: "x./.y", Device: name})
			checkIDs(t, d, ids[i*len(ids)/10:(i+1)*len(ids)/10])
			d.stop()
			expectOnline(t, brokertest.Watch(t, b.URL), d.Topics, false)
		}
	})
}

// checkIDs streams each job alone, which puts its id in a filter as well as in topics.
func checkIDs(t *testing.T, d *device, ids []string) {
	client := Client{Broker: brokertest.Address(t, d.url), Topics: d.Topics, Log: quiet}
	for _, id := range ids {
		got := ""
		err := client.Submit(t.Context(), []job.Request{{ID: id, Prompt: d.Device + id, Stream: true}},
			func(_, text string) { got += text }, func(r job.Result) { got += " " + string(r.Status) })
		if err != nil || got != d.Device+id+" done" {
			t.Errorf("device %q, id %q: %q, %v", d.Device, id, got, err)
		}
	}
}

func TestBadMessagesDoNotStallTheSession(t *testing.T) {
	eachBroker(t, func(t *testing.T, _ *brokertest.Broker, d *device, w *brokertest.Watcher) {
		for range 15 { // in all, more than Mosquitto sends unacknowledged
			for _, text := range []string{"not json", `{"prompt":"x"}`} {
				var report struct{ Error job.Error }
				w.Publish(d.jobs(), text, false)
				if w.Next("pipit/door/errors", &report); report.Error.Code != job.InvalidJob {
					t.Fatalf("%s: %+v", text, report)
				}
			}
		}
		w.Publish(d.jobs(), `{"id":"huge","prompt":"`+strings.Repeat("x", 3<<20)+`"}`, false)
		w.Publish(d.jobs(), `{"id":"typo","promt":"x"}`, false)
		w.Publish(d.jobs(), `{"id":"good","prompt":"x"}`, false)
		for id, code := range map[string]job.Code{"huge": job.TooLarge, "typo": job.InvalidJob} {
			if r := d.result(w, id); r.Error.Code != code || job.Or(r.Accepted, true) {
				t.Errorf("%s", job.Encode(r))
			}
		}
		if r := d.result(w, "good"); r.Status != job.Done {
			t.Errorf("%s", job.Encode(r))
		}
	})
}

func TestACancelDoesNotOvertakeItsJob(t *testing.T) {
	eachBroker(t, func(t *testing.T, b *brokertest.Broker, _ *device, _ *brokertest.Watcher) {
		var jobs []job.Request
		for i := range 150 { // more than the window
			id := fmt.Sprint(i)
			jobs = append(jobs, job.Request{ID: id, Prompt: "wait"}, job.Request{ID: "cancel" + id, Op: job.Cancel, Target: id})
		}
		count := map[job.Status]int{}
		client := Client{Broker: brokertest.Address(t, b.URL), Topics: door, Log: quiet}
		err := client.Submit(t.Context(), jobs, nil, func(r job.Result) { count[r.Status]++ })
		if err != nil || count[job.Done] != 150 || count[job.Cancelled] != 150 {
			t.Errorf("%v, %v", count, err)
		}
	})
}

func TestRestart(t *testing.T) {
	eachBroker(t, func(t *testing.T, _ *brokertest.Broker, d *device, w *brokertest.Watcher) {
		expectOnline(t, w, door, true)
		w.Publish(d.jobs(), `{"id":"retained","prompt":"x"}`, true)
		d.result(w, "retained")
		w.Publish(d.jobs(), `{"id":"interrupted","prompt":"wait"}`, false)
		brokertest.Eventually(t, "the job runs", func() bool { return d.runs.Load() == 2 })
		d.stop()
		expectOnline(t, w, door, false)
		w.Publish(d.jobs(), `{"id":"meanwhile","prompt":"x"}`, false)
		close(d.gate)
		d.start()
		for _, id := range []string{"interrupted", "meanwhile"} {
			if r := d.result(w, id); r.Status != job.Done {
				t.Errorf("%s", job.Encode(r))
			}
		}
		if report := w.Next(d.errors(), nil); !strings.Contains(report, "retained_job") || d.runs.Load() != 4 {
			t.Errorf("%d runs, and %s", d.runs.Load(), report)
		}
	})
}

func TestWorkGoesOnWhileTheBrokerIsAway(t *testing.T) {
	eachBroker(t, func(t *testing.T, b *brokertest.Broker, d *device, _ *brokertest.Watcher) {
		client := Client{Broker: brokertest.Address(t, b.URL), Topics: door, Log: quiet}
		var got job.Result
		submitted := make(chan error)
		go func() {
			submitted <- client.Submit(t.Context(), []job.Request{{ID: "a", Prompt: "wait"}}, nil, func(r job.Result) { got = r })
		}()
		outbox := func() int { entries, _ := d.journal.Outbox(0); return len(entries) }
		brokertest.Eventually(t, "the job runs", func() bool { return d.runs.Load() == 1 })
		b.Stop()
		close(d.gate)
		brokertest.Eventually(t, "the result is in the outbox", func() bool { return outbox() == 1 })
		b.Start()
		if err := <-submitted; err != nil || got.Status != job.Done || d.runs.Load() != 1 {
			t.Errorf("%s after %d runs, %v", job.Encode(got), d.runs.Load(), err)
		}
		brokertest.Eventually(t, "the outbox is empty", func() bool { return outbox() == 0 })

		w := brokertest.Watch(t, b.URL)
		expectOnline(t, w, door, true)
		w.Publish(d.jobs(), `{"id":"b","prompt":"x"}`, false)
		d.result(w, "b")
	})
}

func TestALastingStateIsRepeatedForThoseWhoJustMissedIt(t *testing.T) {
	t.Parallel()
	b := brokertest.Embedded(t)
	w := brokertest.Watch(t, b.URL)
	d := startDevice(t, b.URL, door)
	expectOnline(t, w, door, true)
	d.waiting.Store(7)
	for copies := 0; copies < 2; {
		var s State
		if w.Next(d.state(), &s); s.Queue.Waiting == 7 {
			copies++
		}
	}
}

func TestOtherSendersDoNotPutOffAResend(t *testing.T) {
	t.Parallel()
	b := brokertest.Embedded(t)
	w := brokertest.Watch(t, b.URL)
	client := Client{Broker: brokertest.Address(t, b.URL), Topics: door, Log: quiet}
	go func() { // no device listens, so both jobs are lost
		_ = client.Submit(t.Context(), []job.Request{{ID: "a", Prompt: "x"}, {ID: "b", Prompt: "x"}}, nil, nil)
	}()
	w.Next(door.jobs(), nil)
	w.Next(door.jobs(), nil)
	brokertest.Eventually(t, "a job is sent again", func() bool {
		w.Publish(door.job("other", statusLeaf), `{"id":"other","status":"running"}`, false)
		time.Sleep(20 * time.Millisecond)
		_, again := w.Take(door.jobs())
		return again
	})
}

// logFile returns a log, and a function that waits for it to mention something.
func logFile(t *testing.T) (*slog.Logger, func(mention string)) {
	file, err := os.Create(brokertest.File(t, ""))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = file.Close() })
	return slog.New(slog.NewTextHandler(file, nil)), func(mention string) {
		brokertest.Eventually(t, "the log mentions "+mention, func() bool {
			log, _ := os.ReadFile(file.Name())
			return strings.Contains(string(log), mention)
		})
	}
}

func TestAResultOverTheBrokersLimitBecomesAFailure(t *testing.T) {
	for _, limit := range []string{"max_packet_size", "message_size_limit"} { // it hangs up, or drops the message
		t.Run(limit, func(t *testing.T) {
			t.Parallel()
			b := brokertest.Mosquitto(t, "allow_anonymous true\n"+limit+" 8192")
			d, w := startDevice(t, b.URL, door), brokertest.Watch(t, b.URL)
			const big = `{"id":"big","prompt":"x","max_tokens":9000}`
			w.Publish(d.jobs(), big, false)
			first := w.Next(d.job("big", resultLeaf), nil)
			w.Publish(d.jobs(), big, false)
			w.Publish(d.jobs(), `{"id":"less","prompt":"x","max_tokens":7000}`, false)
			if again := w.Next(d.job("big", resultLeaf), nil); again != first || !strings.Contains(first, `"too_large"`) || d.result(w, "less").Status != job.Done {
				t.Errorf("%.300s, then %.300s", first, again)
			}
			d.stop()
			d.url = brokertest.Embedded(t).URL // which would carry it
			w = brokertest.Watch(t, d.url)
			d.start()
			w.Publish(d.jobs(), big, false)
			if later := w.Next(d.job("big", resultLeaf), nil); later != first {
				t.Errorf("%.300s, then %.300s", first, later)
			}
		})
	}
}

func TestNoLowerLimitChangesAResultThatMayHaveGoneOut(t *testing.T) {
	t.Parallel()
	const big = `{"id":"big","prompt":"x","max_tokens":9000}`
	wide, narrow := brokertest.Embedded(t).URL, brokertest.Mosquitto(t, "allow_anonymous true\nmessage_size_limit 8192").URL
	d := startDevice(t, wide, door)
	ask := func(url string) string {
		d.stop()
		w := brokertest.Watch(t, url)
		d.url = url
		d.start()
		w.Publish(d.jobs(), big, false)
		return w.Next(d.job("big", resultLeaf), nil)
	}
	first := ask(wide)
	d.maxResult = 4096
	if refusal := ask(narrow); !strings.Contains(refusal, `"accepted":false,"error":{"code":"too_large"`) {
		t.Errorf("%.200s", refusal)
	}
	if again := ask(wide); again != first || len(first) < 9000 {
		t.Errorf("%.200s, then %.200s", first, again)
	}
}

func TestAnOfferedResultIsNotReplaced(t *testing.T) {
	t.Parallel()
	b := brokertest.Mosquitto(t, "allow_anonymous true\nmessage_size_limit 8192")
	d, w := startDevice(t, b.URL, door), brokertest.Watch(t, b.URL)
	d.stop()
	result := job.Encode(job.Result{Answer: &job.Answer{Text: strings.Repeat("x", 9000)}}.Ended("a", nil))
	record := store.JobRecord{ID: "a", Fingerprint: []byte("a")}
	if err := errors.Join(<-d.journal.Accept(record, []byte("{}")), <-d.journal.Finish("a", result), <-d.journal.Offer(1)); err != nil {
		t.Fatal(err)
	}
	d.start()
	got := d.result(w, "a")
	if stored, _, _ := d.journal.Find("a"); job.Or(got.Accepted, true) || len(stored.Result) != len(result) {
		t.Errorf("sent %.200s, and kept %.200s", job.Encode(got), stored.Result)
	}
}

func TestThoughtsAndSegmentsAreStreamed(t *testing.T) {
	t.Parallel()
	b := brokertest.Embedded(t)
	d, w := startDevice(t, b.URL, door), brokertest.Watch(t, b.URL)
	w.Publish(d.jobs(), `{"id":"a","prompt":"events","stream":true}`, false)
	for _, want := range []string{`{"id":"a","seq":0,"text":"","thinking":"hm"}`, `{"id":"a","seq":1,"text":"said","start":0,"end":1.5}`} {
		if got := w.Next(d.job("a", streamLeaf), nil); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAConflictReachesOnlyItsSender(t *testing.T) {
	t.Parallel()
	b := brokertest.Embedded(t)
	d, results := startDevice(t, b.URL, door), make(chan job.Result, 2)
	submit := func(prompt string) {
		client := Client{Broker: brokertest.Address(t, b.URL), Topics: door, Log: quiet}
		_ = client.Submit(t.Context(), []job.Request{{ID: "a", Prompt: prompt}}, nil, func(r job.Result) { results <- r })
	}
	go submit("wait")
	brokertest.Eventually(t, "the job runs", func() bool { return d.runs.Load() == 1 })
	submit("other")
	close(d.gate)
	if second, first := <-results, <-results; first.Status != job.Done || job.Or(second.Error, job.Error{}).Code != job.IDConflict {
		t.Errorf("%s and %s", job.Encode(first), job.Encode(second))
	}
}

func TestAnOlderStateIsNoTwin(t *testing.T) {
	var watch twins
	retained := func(boot string) bool {
		return watch.see(broker.Message{Payload: job.Encode(State{BootID: boot}), Retain: true})
	}
	retained("earlier")
	before := retained("earlier")
	if watch.announced("own"); before || retained("earlier") || retained("own") || retained("twin") || watch.present() {
		t.Error("a twin was reported")
	}
	if !retained("twin") || retained("twin") || !watch.present() {
		t.Error("a twin was not reported once")
	}
}

// Not parallel, since it sets probeTimeout.
func TestSilentAccessRulesAreReported(t *testing.T) {
	defer func(old time.Duration) { probeTimeout = old }(probeTimeout)
	probeTimeout = 50 * time.Millisecond
	b := brokertest.Mosquitto(t, "allow_anonymous true\nacl_file "+brokertest.File(t, "topic readwrite other/#\n"))
	log, await := logFile(t)
	defer startLogging(t, b.URL, door, log).stop()
	await("access rules")
}

func TestNamesAreChecked(t *testing.T) {
	for _, topics := range []Topics{{"pipit", ""}, {"pipit", "a/b"}, {"pipit", "+"}, {"pipit", "pools"}, {"a/", "d"}, {"$SYS", "d"}, {"a b", "d"}} {
		if topics.Check() == nil {
			t.Errorf("%+v passed", topics)
		}
	}
}
