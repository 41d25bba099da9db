package route

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/mqtt"
	"github.com/pipit/pipit/firmware/link"
	"github.com/pipit/pipit/hal/serial"
	"github.com/pipit/pipit/hal/serial/serialtest"
	"github.com/pipit/pipit/store"
)

// A rig runs routes on a model that repeats its prompt, but for a few that it obeys.
type rig struct {
	*Worker
	t       *testing.T
	options Options
	stop    func()
	runs    atomic.Int32
	held    atomic.Int64
	waiting chan struct{}
	resume  chan struct{}
}

const budget = 3 << 20

func (g *rig) Count(bytes int64) { g.held.Add(bytes) }

func (g *rig) Reserve(bytes, _ int64) error {
	if bytes > budget {
		return job.Errorf(job.InsufficientMemory, "no room")
	}
	g.Count(bytes)
	return nil
}

func (g *rig) Run(ctx context.Context, r job.Request, emit func(job.Event)) (job.Result, error) {
	if g.runs.Add(1); strings.HasPrefix(r.Prompt, "queued") {
		g.waiting <- struct{}{}
		select {
		case <-g.resume:
		case <-ctx.Done():
			return job.Result{}.Ended(r.ID, job.ErrCancelled), nil
		}
	}
	emit(job.Event{Kind: job.Running})
	result := job.Result{Answer: &job.Answer{Text: r.Prompt}}
	switch {
	case r.Prompt == "wait":
		g.waiting <- struct{}{}
		select {
		case <-g.resume:
		case <-ctx.Done():
			return result.Ended(r.ID, ctx.Err()), nil
		}
	case r.Prompt == "late": // done, but only after the deadline
		<-ctx.Done()
	case r.Prompt == "fail":
		return result.Ended(r.ID, job.Errorf(job.ConstraintUnmet, "half")), nil
	case r.Prompt == "long":
		result.FinishReason = "length"
	case r.Parts != nil:
		result.Text = fmt.Sprint(len(r.Parts[0].Data), " ", r.Parts[0].Data[len(r.Parts[0].Data)-1])
	}
	return result.Ended(r.ID, nil), nil
}

func newRig(t *testing.T, url string) *rig {
	s, err := store.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	g := &rig{t: t, waiting: make(chan struct{}, 8), resume: make(chan struct{})}
	g.options = Options{Runner: g, Memory: g, Journal: s.Journal(), Topics: own, Ports: map[string]*link.Port{}, Log: slog.New(slog.DiscardHandler)}
	if url != "" {
		g.options.Broker = brokertest.Address(t, url)
	}
	return g
}

func (g *rig) start(text string) *rig {
	if !strings.Contains(text, "min_interval_s") {
		text += ";min_interval_s=0"
	}
	ctx, cancel := context.WithCancel(g.t.Context())
	w := Start(ctx, one(g.t, text), g.options)
	g.Worker, g.stop = w, sync.OnceFunc(func() { cancel(); w.Wait() })
	g.t.Cleanup(g.stop)
	w.AwaitBroker()
	return g
}

// onPort starts a route from a board and back to it.
func onPort(t *testing.T, text string) (*rig, *serialtest.Board) {
	t.Parallel()
	g, b := newRig(t, ""), serialtest.New(t)
	port := link.NewPort(serial.Address{Path: b.Path, Baud: 115200})
	g.options.Ports[b.Path] = port
	w := g.start(fmt.Sprintf("from_port='%s';to_port='%[1]s';%s", b.Path, text)).Worker
	go port.Serve(t.Context(), g.options.Log, func(*link.Session) link.Handler { return w.Hear })
	return g, b.Opened()
}

func (g *rig) await(what string, holds func(mqtt.RouteState) bool) {
	g.t.Helper()
	brokertest.Eventually(g.t, what, func() bool { return holds(g.State()) })
}

func (g *rig) expect(got, want string) {
	g.t.Helper()
	if got != want {
		g.t.Errorf("%q, want %q; %+v", got, want, g.State())
	}
}

func TestTopics(t *testing.T) {
	t.Parallel()
	brokertest.Each(t, func(t *testing.T, b *brokertest.Broker) {
		w := brokertest.Watch(t, b.URL)
		w.Publish("in/a", "retained", true)
		g := newRig(t, b.URL).start(plain + "max_age_s=60")
		g.await("retained input is ignored", func(s mqtt.RouteState) bool { return s.Retained == 1 })
		for i, bad := range []string{"fail", "long", " "} {
			w.Publish("in/a", bad, false)
			g.await("it fails", func(s mqtt.RouteState) bool { return s.Failed == int64(i+1) })
		}
		w.Publish("in/a", "wait", false)
		<-g.waiting
		for i := range 10 {
			w.Publish("in/"+"ab"[i%2:][:1], fmt.Sprint(i), false)
		}
		g.await("only the latest wait", func(s mqtt.RouteState) bool { return s.Replaced == 8 })
		close(g.resume)
		g.expect(w.Next("out/a", nil)+w.Next("out/a", nil)+w.Next("out/b", nil), "wait89")
		g.stop()
		w.Publish("in/a", "while away", false)
		g.start(plain + "max_age_s=60")
		w.Publish("in/b", "back", false)
		g.expect(w.Next("out/b", nil), "back")
		g.stop()
		g.expect(fmt.Sprint(g.State().Received, g.held.Load()), "1 0")
	})
}

func TestFilesPassWithinMemory(t *testing.T) {
	t.Parallel()
	brokertest.Each(t, func(t *testing.T, b *brokertest.Broker) {
		w, g := brokertest.Watch(t, b.URL), newRig(t, b.URL).start(plain+"payload='image';max_age_s=60")
		w.Publish("in/a", strings.Repeat("x", budget+1), false)
		for _, size := range []int{1, maxText + 1, 2 << 20} {
			w.Publish("in/a", strings.Repeat("x", size-1)+"\x07", false)
			g.expect(w.Next("out/a", nil), fmt.Sprint(size, 7))
		}
		g.stop()
		g.expect(fmt.Sprint(g.State().LastError, g.held.Load()), "no room (insufficient_memory)0")
	})
}

func TestWaitingInputsAreBounded(t *testing.T) {
	var l latest
	dropped, file := 0, make([]byte, job.MaxBytes)
	for i := range 2 * maxTopics {
		dropped += len(l.put(input{topic: fmt.Sprint(i)}))
	}
	for i := range 3 {
		l.put(input{topic: fmt.Sprint("file", i), payload: file})
	}
	if first, _ := l.take(); dropped != maxTopics || first.topic != "file1" {
		t.Error(dropped, first.topic)
	}
}

func TestNothingStaleGoesToABrokerThatStalls(t *testing.T) {
	t.Parallel()
	brokertest.Each(t, func(t *testing.T, b *brokertest.Broker) {
		w, proxy := brokertest.Watch(t, b.URL), brokertest.NewProxy(t, b.Port)
		g := newRig(t, proxy.URL).start("from_port='/dev/a';to_topic='out';max_age_s=0.5")
		resume := proxy.Stall()
		g.Hear(link.Line{Text: []byte("stale"), Began: time.Now()})
		g.await("it is given up", func(s mqtt.RouteState) bool { return s.Stale == 1 })
		resume()
		g.await("fresh input is answered", func(s mqtt.RouteState) bool {
			g.Hear(link.Line{Text: []byte("fresh"), Began: time.Now()})
			return s.Sent > 0
		})
		g.expect(w.Next("out", nil), "fresh")
	})
}

func TestNothingStaleGoesToAPort(t *testing.T) {
	g, b := onPort(t, "prefix='T:';max_age_s=0.3")
	stale := func(n int64) { g.await("it is given up", func(s mqtt.RouteState) bool { return s.Stale == n }) }
	b.Send("T:late\n")
	stale(1)
	g.Hear(link.Line{Text: []byte("T:old"), Began: time.Now().Add(-time.Second)})
	stale(2)
	release := b.Stick()
	b.Send("T:stuck\n")
	stale(3)
	release()
	g.await("fresh input is answered", func(s mqtt.RouteState) bool { b.Send("T:fresh\n"); return s.Sent > 0 })
	g.expect(b.Line(), "fresh")
}

func TestNewerInputReplacesAJobInTheQueue(t *testing.T) {
	g, b := onPort(t, "prefix='T:';max_age_s=60")
	b.Send("T:queued\n")
	<-g.waiting
	g.expect(b.Ask("T:newer"), "newer")
	g.expect(fmt.Sprint(g.State().Replaced, g.State().Failed), "1 0")
}

func TestAQuickSensorDoesNotKeepItsRouteAtTheBackOfTheQueue(t *testing.T) {
	g := newRig(t, "")
	w := &Worker{Route: one(t, plain+"max_age_s=60"), o: g.options, unserved: time.Now().Add(-31 * time.Second)}
	w.latest.put(input{topic: "in/a"})
	out, err := w.runLatest(t.Context(), input{topic: "in/a", payload: []byte("first")})
	g.Worker = w
	g.expect(fmt.Sprint(string(out.text), err), "first<nil>")
	if _, err := w.runLatest(t.Context(), input{topic: "in/a", payload: []byte("queued")}); !errors.Is(err, errReplaced) {
		t.Errorf("the next job gave %v", err)
	}
}

func TestNothingIsSentOnReplugging(t *testing.T) {
	g, b := onPort(t, "prefix='T:';max_age_s=60")
	b.Send("T:wait\n")
	<-g.waiting
	b.Unplug()
	close(g.resume)
	g.await("it fails", func(s mqtt.RouteState) bool { return s.Failed == 1 })
	g.expect(b.Plug().Opened().Ask("T:next"), "next")
}

func TestSensorLines(t *testing.T) {
	g, b := onPort(t, "max_age_s=60;min_interval_s=0.2")
	g.Hear(link.Line{Text: []byte("a tail"), Began: time.Now(), Joined: true})
	b.Send("\xfe\x01boot\n123456789*0000\n" + strings.Repeat("x", link.MaxLine+1) + "\n")
	began := time.Now()
	g.expect(b.Ask("123456789*29B1"), "123456789*29B1")
	g.expect(b.Ask("123456789*29B1\na\tb\r"), "a b") // after an echo
	if s := g.State(); s.Failed != 4 || s.Received != 6 || time.Since(began) < 200*time.Millisecond {
		t.Errorf("%+v after %v", s, time.Since(began))
	}
}

const durable = "name='d';durable=true;"

func TestADurableRouteLosesNothing(t *testing.T) {
	defer func(limit int) { maxRecorded = limit }(maxRecorded)
	maxRecorded = 3
	b := brokertest.Mosquitto(t, "allow_anonymous true")
	w, g := brokertest.Watch(t, b.URL), newRig(t, b.URL).start(plain+durable)
	for _, payload := range []string{"wait", "1", "fail", "2", "3"} {
		w.Publish("in/a", payload, false)
	}
	<-g.waiting
	g.await("the journal is full", func(s mqtt.RouteState) bool { return strings.Contains(s.LastError, "queue_full") })
	g.stop()
	if row, _, _ := g.options.Journal.OldestInput("d"); row.Starts != 0 {
		t.Error("an orderly stop counts against the input")
	}
	w.Publish("in/a", "4", false)
	close(g.resume)
	g.start(plain + durable)
	for _, want := range []string{"wait", "1", "2", "3", "4"} {
		g.expect(w.Next("out/a", nil), want)
	}
}

func TestADurableAnswerWaitsForItsPortAndAFatalInputIsDropped(t *testing.T) {
	g, b := onPort(t, durable+"prefix='T:'")
	b.Send("T:wait\nT:fatal\nT:last\n")
	<-g.waiting
	g.await("all are recorded", func(s mqtt.RouteState) bool { return s.Received == 3 })
	if err := g.options.Journal.UpdateInput(store.RouteInput{Seq: 2, Starts: maxStarts}); err != nil {
		t.Fatal(err)
	}
	b.Unplug()
	close(g.resume)
	g.await("it cannot be sent", func(s mqtt.RouteState) bool { return s.LastError != "" })
	b.Plug().Opened().Send("T:awake\n")
	g.expect(b.Line()+b.Line()+b.Line()+fmt.Sprint(g.runs.Load()), "waitlastawake3")
}
