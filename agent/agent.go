// Package agent is the service: it wires a broker, the queue and the models
// together, and shuts them down in order.
package agent

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/health"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/agent/models"
	"github.com/pipit/pipit/agent/mqtt"
	"github.com/pipit/pipit/agent/queue"
	"github.com/pipit/pipit/store"
)

// Config is what every agent needs.
type Config struct {
	Data      string // Store's folder
	Store     *store.Store
	Device    load.Device
	Topics    mqtt.Topics
	Pools     []string
	MaxResult int           // bytes
	History   int           // results to remember
	Drain     time.Duration // how long unfinished jobs may go on after the order to stop
	HTTP      HTTPConfig
	Updates   UpdateConfig
	Health    HealthConfig
	Sensors   Sensors
	Log       *slog.Logger
}

// Link says which broker to use.
type Link struct {
	URL    string // if empty, a broker is embedded
	Listen string // the embedded one's host and port
	Login  broker.Credentials
}

// Serve runs the data folder's agent until ctx ends. It calls online once, when
// jobs can first be received.
func Serve(ctx context.Context, c Config, link Link, online func(Endpoint)) error {
	claim, err := claimFolder(c.Data)
	if err != nil {
		return err
	}
	defer claim.release()
	s := newService(c)
	defer s.models.Close()
	s.journal = c.Store.Journal()
	s.journal.History = c.History
	if err := s.reviewLastStop(); err != nil {
		return err
	}
	if err := recordFaults(c.Data); err != nil {
		return err
	}
	err = s.serve(ctx, claim, link, online)
	recordCleanStop(c.Data) // not deferred, which a panic would reach too
	return err
}

func (s *service) serve(ctx context.Context, claim claim, link Link, online func(Endpoint)) error {
	c := s.Config
	public, own, closeBroker, err := link.open(c, s.spool.Inbox(c.Topics))
	if err != nil {
		return err
	}
	defer closeBroker()
	endpoint := Endpoint{Broker: public.String(), Topics: c.Topics}
	if c.HTTP.Listener != nil {
		endpoint.HTTP = c.HTTP.Listener.Addr().String()
	}
	if err := claim.announce(endpoint); err != nil {
		return err
	}
	if err := s.restateLoads(); err != nil {
		c.Log.Error("cannot recall how the models were loaded; unfinished jobs get the defaults", "error", err)
	}
	if err := s.recoverUpdates(ctx); err != nil {
		return err
	}
	if err := s.models.Restore(ctx); err != nil {
		c.Log.Error("cannot load a pinned model; its next job tries again", "error", err)
	}
	s.supervise = s.supervision(ctx, link, own)
	return s.run(ctx, own, func() { health.Ready(); online(endpoint) })
}

// open returns the broker's address for senders, and that for the agent.
func (l Link) open(c Config, inbox broker.Inbox) (public, own broker.Address, closeBroker func(), err error) {
	if l.URL != "" {
		public, err = broker.ParseAddress(l.URL, l.Login)
		return public, public, func() {}, err
	}
	embedded, err := broker.Embed(l.Listen, filepath.Join(c.Data, "broker"), l.Login, inbox, c.Log)
	if err != nil {
		return public, own, nil, err
	}
	return embedded.Address(), embedded.Inside(), embedded.Close, nil
}

// ServePrivate runs an agent for the calling process alone, until ctx ends. Its
// journal is in memory, so any number can share a data folder and none leaves a
// job behind. The load job first runs while the broker starts.
func ServePrivate(ctx context.Context, c Config, first job.Request, online func(broker.Address)) error {
	s := newService(c)
	defer s.models.Close()
	var loading sync.WaitGroup
	defer loading.Wait()
	// A failure recurs in the job that needs the model, and is reported there.
	loading.Go(func() { _, _ = s.worker().Run(ctx, first, func(job.Event) {}) })

	embedded, err := broker.EmbedPrivate(c.Log)
	if err != nil {
		return err
	}
	defer embedded.Close()
	if s.journal, err = store.MemoryJournal(); err != nil {
		return err
	}
	return s.run(ctx, embedded.Address(), func() { online(embedded.Address()) })
}

type service struct {
	Config
	journal  *store.Journal
	models   *models.Models
	spool    *mqtt.Spool
	queue    *queue.Queue
	runner   job.Runner  // what adapters give jobs to
	changed  mqtt.Signal // raised when the state may differ
	updater  updater
	wiring   wiring
	bootID   string
	lastStop stopKind

	vitals    *vitals
	supervise func(context.Context) // runs while jobs can; does nothing in a private agent
}

func newService(c Config) *service {
	m := models.New(c.Store, c.Device)
	reserve := func(bytes int64) (release func(), err error) { return func() { m.Count(-bytes) }, m.Reserve(bytes, 0) }
	return &service{Config: c, models: m, spool: mqtt.NewSpool(c.Data, reserve), supervise: func(context.Context) {}}
}

// run drains the queue before the connection, so that the last results go out.
func (s *service) run(ctx context.Context, address broker.Address, online func()) error {
	s.changed = mqtt.NewSignal()
	s.models.MaxResult = s.MaxResult
	s.bootID, s.vitals = rand.Text(), s.newVitals()
	s.queue = queue.New(queue.Options{Journal: s.journal, Worker: timed{noting{s.worker(), s}, s.vitals}, MaxResult: s.MaxResult, Changed: s.queueChanged, Log: s.Log})
	defer func() { _ = s.journal.Flush() }() // at worst, a result is published again
	defer s.queue.Close()
	unfinished, err := s.queue.Unfinished()
	if err != nil {
		return fmt.Errorf("read the job journal: %w", err)
	}
	s.runner = s.models.Metered(s.queue)
	defer s.startHTTP(ctx)()
	adapter := mqtt.New(mqtt.Options{
		Topics: s.Topics, Broker: address, Runner: s.runner, Journal: s.journal, Log: s.Log,
		Pools: s.Pools, Draining: ctx.Done(), Spool: s.spool,
		State: s.state, Gauges: s.gauges, Changed: s.changed, Online: sync.OnceFunc(func() { s.wiring.await(); online() }),
	})
	adapter.Resume(unfinished)
	defer s.startSensors(ctx, address)()
	defer s.startUpdates(address)()
	connection, disconnect := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() { s.models.Watch(connection, s.Log) })
	watching.Go(func() { s.govern(connection) })
	watching.Go(func() { s.supervise(connection) })
	defer watching.Wait()
	defer disconnect()
	defer context.AfterFunc(ctx, func() { s.queue.Drain(s.Drain); disconnect() })()
	return adapter.Serve(connection)
}
