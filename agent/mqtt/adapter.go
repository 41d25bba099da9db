package mqtt

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/hal"
	"github.com/pipit/pipit/store"
)

const farewellTimeout = 3 * time.Second

var probeTimeout = 10 * time.Second // a test shortens it

// Options are an Adapter's parts.
type Options struct {
	Topics  Topics
	Broker  broker.Address
	Runner  job.Runner     // reports job.Placed, and puts results in Journal's outbox
	Journal *store.Journal // only its outbox is used
	State   func() State   // but for the parts that Gauges gives
	Gauges  func() (MemoryState, hal.Disk)
	Changed Signal // raised when State may differ
	Online  func() // called each time that jobs can be received
	Log     *slog.Logger
}

// Adapter takes a device's jobs from a broker, and publishes what comes of them.
type Adapter struct {
	o       Options
	out     *sender
	probed  Signal
	lastAck chan struct{} // closed when the latest message has been dealt with
}

// New returns an Adapter that is not connected yet.
func New(o Options) *Adapter {
	a := &Adapter{o: o, out: newSender(o), probed: NewSignal(), lastAck: make(chan struct{})}
	close(a.lastAck)
	return a
}

// Resume runs jobs from before a restart. Call it before Serve.
func (a *Adapter) Resume(unfinished []job.Request) {
	for _, r := range unfinished {
		a.start(r, func(bool) {})
	}
}

// Serve stays connected until ctx ends, then publishes what is left and goes offline.
func (a *Adapter) Serve(ctx context.Context) error {
	options := broker.Options{
		Address: a.o.Broker, ClientID: a.o.Topics.clientID(), Persistent: true, Patient: true,
		Will: a.offline, MaxPayload: job.MaxBytes, Handle: a.handle,
	}
	err := broker.Keep(ctx, options, a.o.Log, func(session context.Context, c *broker.Conn) error {
		err := a.session(session, c)
		a.farewell(c) // a disconnect drops the will
		return err
	})
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

func (a *Adapter) session(ctx context.Context, c *broker.Conn) error {
	// The broker may have forgotten the session, and the subscription with it.
	if err := c.Subscribe(ctx, a.o.Topics.jobs(), 1); err != nil {
		return err
	}
	a.o.Online()
	group, ctx := errgroup.WithContext(ctx)
	var sendErr error // says the most: the others' cause, and what was being sent
	group.Go(func() error { sendErr = a.out.run(ctx, c); return sendErr })
	group.Go(func() error { return a.report(ctx, c) })
	group.Go(func() error { a.probe(ctx, c); return nil })
	_ = group.Wait()
	return sendErr
}

// farewell does what it can. On a lost connection, the will has said it already.
func (a *Adapter) farewell(c *broker.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), farewellTimeout)
	defer cancel()
	_ = a.out.flush(ctx, c)
	_ = c.Publish(ctx, a.offline())
}

// probe publishes to itself, because Mosquitto grants what its access rules
// forbid and then drops the messages. It only warns: rules may well allow every
// topic but this one.
func (a *Adapter) probe(ctx context.Context, c *broker.Conn) {
	topic := a.o.Topics.probe()
	if c.Subscribe(ctx, topic, 0) == nil {
		_ = c.Publish(ctx, broker.Message{Topic: topic, Payload: []byte("{}")}) // a failure shows below
	}
	select {
	case <-a.probed:
	case <-ctx.Done():
	case <-time.After(probeTimeout):
		a.o.Log.Warn("the broker drops this device's messages; its access rules must allow reading and writing", "topics", a.o.Topics.under("#"))
	}
}

// Inbox returns what an Adapter reads, for an embedded broker to pace.
func (t Topics) Inbox() broker.Inbox { return broker.Inbox{Topic: t.jobs(), MaxPayload: job.MaxBytes} }
