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

// Options are an Adapter's parts.
type Options struct {
	Topics   Topics
	Pools    []string
	Draining <-chan struct{} // closed when the device should leave its pools
	Broker   broker.Address
	Spool    *Spool
	Runner   job.Runner     // reports job.Placed, and puts results in Journal's outbox
	Journal  *store.Journal // only its outbox is used
	State    func() State   // but for the parts that Gauges gives
	Gauges   func() (MemoryState, hal.Disk)
	Changed  Signal // raised when State may differ
	Online   func() // called each time that jobs can be received
	Log      *slog.Logger
}

// Adapter takes a device's jobs from a broker, and publishes what comes of them.
type Adapter struct {
	o     Options
	out   *sender
	twins twins
}

// New returns an Adapter that is not connected yet.
func New(o Options) *Adapter { return &Adapter{o: o, out: newSender(o)} }

// Resume runs jobs from before a restart. Call it before Serve.
func (a *Adapter) Resume(unfinished []job.Request) {
	for _, r := range unfinished {
		a.start(r, "", func(bool) {})
	}
}

// Serve stays connected until ctx ends, then publishes what is left and goes offline.
func (a *Adapter) Serve(ctx context.Context) error {
	options := a.options("")
	options.Persistent, options.Patient, options.Will = true, true, a.offline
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

// options describe a connection that takes jobs.
func (a *Adapter) options(purpose string) broker.Options {
	order := newAckOrder()
	return broker.Options{
		Address: a.o.Broker, ClientID: a.o.Topics.clientID(purpose), MaxPayload: spoolAbove, Divert: a.o.Spool.divert,
		Handle: func(m broker.Message, ack func()) { a.handle(m, order.next(ack)) },
	}
}

func (a *Adapter) session(ctx context.Context, c *broker.Conn) error {
	if err := a.subscribe(ctx, c); err != nil {
		return err
	}
	stayInPools, err := a.joinPools(ctx)
	if err != nil {
		return err
	}
	a.o.Online()
	group, ctx := errgroup.WithContext(ctx)
	var sendErr error // says the most: the others' cause, and what was being sent
	group.Go(func() error { sendErr = a.out.run(ctx, c); return sendErr })
	group.Go(func() error { return a.report(ctx, c) })
	group.Go(func() error { return stayInPools(ctx) })
	group.Go(func() error { a.checkAccess(ctx, c); return nil })
	_ = group.Wait()
	return sendErr
}

// subscribe does so on every connection, since the broker may have forgotten the
// session. Jobs work without the topics that the device only checks things with.
func (a *Adapter) subscribe(ctx context.Context, c *broker.Conn) error {
	for _, topic := range []string{a.o.Topics.probe(), a.o.Topics.state()} {
		if err := c.Subscribe(ctx, topic, 0); err != nil && !errors.Is(err, broker.ErrDenied) {
			return err
		}
	}
	return c.Subscribe(ctx, a.o.Topics.jobs(), 1)
}

// farewell does what it can. On a lost connection, the will has said it already.
func (a *Adapter) farewell(c *broker.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), farewellTimeout)
	defer cancel()
	_ = a.out.flush(ctx, c)
	_ = c.Publish(ctx, a.offline())
}

// checkAccess probes, because Mosquitto grants what its access rules forbid and
// then drops the messages. It only warns: rules may well allow every topic but this one.
func (a *Adapter) checkAccess(ctx context.Context, c *broker.Conn) {
	if back, err := a.out.prober.echo(ctx, c, 0); err == nil && !back {
		a.o.Log.Warn("the broker drops this device's messages; its access rules must allow reading and writing", "topics", a.o.Topics.under("#"))
	}
}
