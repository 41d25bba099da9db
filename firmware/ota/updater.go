package ota

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pipit/pipit/store"
)

// ErrNotNow marks a Host's error that says nothing about a release, such as a lack of memory.
var ErrNotNow = errors.New("the trial cannot run now")

// Host is what an Updater needs of the program that runs the models.
type Host interface {
	// Admit reports why the release could not be loaded in the place of its name's current version.
	Admit(ctx context.Context, m *Manifest) error
	// Occupy counts memory as in use until release is called.
	Occupy(bytes int64) (release func())
	// Trial loads and tests the candidates, which nothing else may run on. If they
	// pass it calls activate, with the options of those to pin, by name.
	Trial(ctx context.Context, m *Manifest, candidates []store.Manifest, tests []byte, activate func(pins map[string][]byte) error) error
	// Switch runs a change to the store's versions, pins or files, and takes it up.
	Switch(ctx context.Context, change func() error) error
	// Settle waits for the work that was accepted until now, and unloads the
	// versions that it was the last to need. It returns those, as name@version, that
	// other stored models depend on.
	Settle(ctx context.Context) (needed []string, err error)
	// Relay returns the source for entries that have no URL.
	Relay() Source
}

// Settings are an operator's choices for a device.
type Settings struct {
	Keys      Keys
	Groups    []string
	Folder    Folder        // if not empty, it offers its latest releases and is asked for chunks first
	Hosts     []string      // if any, the only servers to fetch from
	Rate      int64         // bytes a second; 0 is no limit
	Probation time.Duration // of running
}

// Options are an Updater's parts.
type Options struct {
	Settings
	Store   *store.Store
	Device  string
	Changed func() // called when a phase may have changed; must not block
	Log     *slog.Logger
}

// An Updater brings a store in line with what is offered. It is safe for concurrent use.
type Updater struct {
	o      Options
	host   Host
	pacing pacing
	wake   signal // there may be something to do
	settle signal // versions have changed places
	// proven is when each release on probation will have passed it. Only Run uses it.
	proven map[string]time.Time

	mu       sync.Mutex
	book     book // written only by Run, which therefore reads it without the lock
	offers   map[Origin]map[string]offer
	tasks    map[string]*task // by name, and repairs by name@version
	current  *task
	refusals []Status
}

// A task is the pursuit of one offer. Updater.mu guards via, shown, due and done.
type task struct {
	offer
	shown  Status // without a phase, the record's is shown
	due    time.Time
	done   bool
	cancel context.CancelFunc // of the current attempt

	pause   time.Duration // before the latest attempt
	stuck   Object        // at which that one stalled
	silence atomic.Int64
}

type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// New returns an Updater that has been offered nothing. It reads the store.
func New(ctx context.Context, o Options) (*Updater, error) {
	u := &Updater{
		o: o, pacing: usualPacing, wake: make(signal, 1), settle: make(signal, 1),
		proven: map[string]time.Time{}, offers: map[Origin]map[string]offer{}, tasks: map[string]*task{},
	}
	return u, u.reread(ctx)
}

// Recheck tells the Updater that another process has changed the store. It does not block.
func (u *Updater) Recheck() { u.wake.raise() }

// Run works on the offers, one at a time, until ctx ends. While it has nothing to do it sleeps.
func (u *Updater) Run(ctx context.Context, host Host) {
	u.host = host
	var helpers sync.WaitGroup
	defer helpers.Wait()
	if len(store.Obsolete(u.book.stored)) > 0 {
		u.settle.raise()
	}
	helpers.Go(func() { u.collect(ctx) })
	if u.o.Folder != "" && len(u.o.Keys) > 0 {
		helpers.Go(func() { u.watchFolder(ctx) })
	}
	for ctx.Err() == nil {
		if err := u.review(ctx); err != nil && ctx.Err() == nil {
			u.o.Log.Error("cannot keep the record of updates", "error", err)
		}
		if !u.attemptNext(ctx) {
			u.sleep(ctx)
		}
	}
}

// attemptNext makes an attempt at the most pressing task, if any is due.
func (u *Updater) attemptNext(ctx context.Context) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	t, o := u.take(cancel)
	if t == nil {
		return false
	}
	a := &attempt{Updater: u, task: t, offer: o}
	a.conclude(ctx, a.pursue(ctx))
	return true
}

func (u *Updater) take(cancel context.CancelFunc) (*task, offer) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.current = nil
	for _, t := range u.tasks {
		if !t.done && !t.due.After(time.Now()) && (u.current == nil || t.before(u.current)) {
			u.current = t
		}
	}
	if u.current == nil {
		return nil, offer{}
	}
	u.current.cancel = cancel
	return u.current, u.current.offer
}

// before puts first what takes no time: refusals and orders.
func (t *task) before(other *task) bool {
	quick := func(t *task) bool { return t.fault != nil || t.order != nil }
	if quick(t) != quick(other) {
		return quick(t)
	}
	return t.due.Before(other.due)
}

func (u *Updater) sleep(ctx context.Context) {
	var alarm <-chan time.Time
	if times := u.alarms(); len(times) > 0 {
		alarm = time.After(time.Until(slices.MinFunc(times, time.Time.Compare)))
	}
	select {
	case <-alarm:
	case <-u.wake:
	case <-ctx.Done():
	}
}

func (u *Updater) alarms() []time.Time {
	u.mu.Lock()
	defer u.mu.Unlock()
	times := slices.Collect(maps.Values(u.proven))
	for _, t := range u.tasks {
		if !t.done {
			times = append(times, t.due)
		}
	}
	return times
}
