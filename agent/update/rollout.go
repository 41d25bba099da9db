package update

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/firmware/ota"
)

const (
	tick = 100 * time.Millisecond
	// linger is how long an entry must have stood. Another rollout that read the
	// topic at the same time would write over it within that.
	linger = 300 * time.Millisecond
)

// Rollout offers one release to a device or a group, and follows it.
type Rollout struct {
	Broker broker.Address
	Prefix string
	Target ota.Target
	Folder ota.Folder // serves the chunks, unless the entry has a URL
	Piece  int        // bytes of a chunk in one message
	Name   string
	Entry  ota.Entry // Run gives it an ID
	Act    ota.Act   // of the entry's order, if it has one

	Stages      []Stage // before the last
	Soak        time.Duration
	MaxFailures int
	Timeout     time.Duration // without any progress; 0 is no limit

	Show func(Device) // called when a device has changed
	// Finished, if not nil, is called on success, and Run then goes on serving until its context ends.
	Finished func([]Device)
	Log      *slog.Logger
}

type rollout struct {
	Rollout
	*wire
	members map[string]*member

	stage       int // from 1
	soakedAt    time.Time
	published   bool // the last stage has begun
	publishedAt time.Time
	previous    ota.Entry // that the entry replaced
	progressAt  time.Time
	finished    bool
	verdict     error
}

// Run returns the devices as it last saw them, with nil once all that can be reached have the release.
func (o Rollout) Run(ctx context.Context) ([]Device, error) {
	o.Entry.ID = rand.Text()
	r := &rollout{Rollout: o, members: map[string]*member{}, stage: 1, progressAt: time.Now()}
	if o.Target.Group == "" {
		r.members[o.Target.Device] = &member{Device: Device{Name: o.Target.Device}}
	}
	r.wire = newWire(o, r.hear)
	err := r.keep(ctx)
	if r.finished && ctx.Err() != nil {
		err = nil
	}
	return r.devices(), errors.Join(err, r.verdict)
}

// keep runs sessions, and gives up on a broker that stays away for the timeout.
func (r *rollout) keep(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	away := time.AfterFunc(math.MaxInt64, func() {
		cancel(fmt.Errorf("the broker at %s has been away for --timeout %v; the offer stands", r.Broker, r.Timeout))
	})
	defer away.Stop()
	return broker.Keep(ctx, r.options(), r.Log, func(ctx context.Context, c *broker.Conn) error {
		away.Stop()
		err := r.session(ctx, c)
		if r.Timeout > 0 && !r.finished {
			away.Reset(r.Timeout)
		}
		return err
	})
}

// Remove takes the name's entry out of the target's desired state, and reports whether it had one.
func (o Rollout) Remove(ctx context.Context) (had bool, err error) {
	w := newWire(o, nil)
	err = broker.Keep(ctx, w.options(), o.Log, func(ctx context.Context, c *broker.Conn) error {
		if err := w.open(ctx, c); err != nil {
			return err
		}
		if had = w.entry() != (ota.Entry{}); !had {
			return nil
		}
		return w.put(ctx, ota.Entry{})
	})
	return had, err
}

// A verdict ends a rollout, where other errors only end a connection.
type verdict struct{ error }

func (r *rollout) session(ctx context.Context, c *broker.Conn) error {
	err := r.open(ctx, c)
	for over := false; err == nil && !over; {
		if over, err = r.step(ctx); err == nil && !over {
			err = r.listen(ctx, tick)
		}
	}
	if v, ok := errors.AsType[verdict](err); ok {
		r.verdict = v.error
		return nil
	}
	return err
}

func (r *rollout) sorted() (all []*member) {
	for _, name := range slices.Sorted(maps.Keys(r.members)) {
		all = append(all, r.members[name])
	}
	return all
}

func (r *rollout) devices() []Device {
	all := []Device{}
	for _, m := range r.sorted() {
		all = append(all, m.Device)
	}
	return all
}

// survey brings the outcomes up to date, and returns the devices that have each.
func (r *rollout) survey() map[Outcome][]*member {
	by := map[Outcome][]*member{}
	for _, m := range r.sorted() {
		m.Outcome = r.outcome(m)
		by[m.Outcome] = append(by[m.Outcome], m)
		if m.Device == m.shown {
			continue
		}
		if m.advanced() {
			r.progressAt = time.Now()
		}
		m.shown = m.Device
		r.Show(m.Device)
	}
	return by
}

func (r *rollout) step(ctx context.Context) (over bool, err error) {
	by := r.survey()
	switch failed := by[Failed]; {
	case r.finished:
		return false, nil
	case len(failed) > r.MaxFailures && r.Act != ota.Rollback:
		return true, r.halt(ctx, failed)
	case len(by[Updating]) > 0 && r.Timeout > 0 && time.Since(r.progressAt) > r.Timeout:
		return true, verdict{r.timedOut(by[Updating])}
	case r.stage <= len(r.Stages):
		return false, r.stepEarly(ctx, by)
	}
	if err := r.stepLast(ctx); err != nil || time.Since(r.publishedAt) < linger || len(by[Updating]) > 0 {
		return false, err
	}
	if r.Act == "" && len(by[Done]) == 0 && r.previous.Version > r.Entry.Version && r.previous.Order == (ota.Signed{}) {
		return true, r.keepNewer(ctx)
	}
	return r.finish(by[Failed])
}

// keepNewer undoes a replay that no device was there to refuse, or those that are away would never catch up.
func (r *rollout) keepNewer(ctx context.Context) error {
	if err := r.put(ctx, r.previous); err != nil {
		return err
	}
	return verdict{fmt.Errorf("version %d of %s is older than version %d, whose entry stays; order it with --retry, or first use --remove",
		r.Entry.Version, r.Name, r.previous.Version)}
}

// stepEarly offers the release to the stage's devices alone, in messages that are
// not retained: however the rollout ends, it leaves no entry behind.
func (r *rollout) stepEarly(ctx context.Context, by map[Outcome][]*member) error {
	idle := slices.DeleteFunc(by[Pending], func(m *member) bool { return !m.Online })
	begun := len(by[Updating]) + len(by[Done]) + len(by[Failed])
	added := idle[:max(r.Stages[r.stage-1].of(begun+len(idle))-begun, 0)]
	for _, m := range added {
		m.stage = r.stage
	}
	if len(added)+len(by[Updating]) > 0 {
		r.soakedAt = time.Now().Add(r.Soak)
	} else if !time.Now().Before(r.soakedAt) {
		r.stage++
	}
	return r.offerTo(ctx, r.Entry, func(m *member) bool { return m.stage > 0 && m.remind() })
}

func (r *rollout) offerTo(ctx context.Context, e ota.Entry, chosen func(*member) bool) error {
	var devices []string
	for _, m := range r.sorted() {
		if chosen(m) {
			devices = append(devices, m.Name)
		}
	}
	return r.stageAt(ctx, devices, e)
}

// stepLast keeps the entry in the retained topic, which rollouts of other names write too.
func (r *rollout) stepLast(ctx context.Context) error {
	switch standing := r.entry(); {
	case !r.published:
		r.previous = standing
	case standing == r.Entry:
		return r.remindAll(ctx)
	case standing != r.previous && standing != ota.Entry{}:
		return verdict{fmt.Errorf("another rollout has put version %d of %s in this one's place", standing.Version, r.Name)}
	}
	r.published, r.publishedAt = true, time.Now()
	for _, m := range r.members {
		m.offered()
	}
	return r.put(ctx, r.Entry)
}

// remindAll is for a device that subscribed just as the entry was published, which
// NATS may leave without it. One reminder of a group's entry would reach every member.
func (r *rollout) remindAll(ctx context.Context) error {
	if r.Target.Group != "" {
		return r.offerTo(ctx, r.Entry, (*member).remind)
	}
	if r.members[r.Target.Device].remind() {
		return r.put(ctx, r.Entry)
	}
	return nil
}

func (r *rollout) finish(failed []*member) (over bool, err error) {
	switch {
	case len(failed) > r.MaxFailures:
		return true, verdict{r.failure(failed)}
	case r.Finished != nil:
		r.finished = true
		r.Finished(r.devices())
		return false, nil
	case len(r.members) == 0:
		return true, verdict{fmt.Errorf("no device has said that it is in the group %s; the entry stays for those that join it with `serve --group`", r.Target.Group)}
	}
	return true, nil
}

// halt takes the offer back from every device that has not finished with it. A
// single device that is going to try again keeps its entry.
func (r *rollout) halt(ctx context.Context, failed []*member) error {
	failure := r.failure(failed)
	if r.Target.Group == "" && failed[0].Status.Retrying {
		return verdict{fmt.Errorf("%w; the device goes on trying until another rollout, or one with --remove", failure)}
	}
	if err := r.retract(ctx, failed); err != nil {
		return err
	}
	if r.Target.Group != "" {
		staged := func(m *member) bool { return m.stage > 0 || (r.published && m.Online) }
		if err := r.offerTo(ctx, ota.Entry{}, staged); err != nil {
			return err
		}
		failure = fmt.Errorf("the rollout is halted: %w", failure)
	}
	return verdict{failure}
}

// retract restores the entry that stood before, unless that offers the very release that has proved bad.
func (r *rollout) retract(ctx context.Context, failed []*member) error {
	e := r.entry()
	if e == r.Entry {
		e = r.previous
	}
	bad := slices.ContainsFunc(failed, func(m *member) bool { return m.Status.Phase.Blocked() })
	if bad && e.Release == r.Entry.Release && e.Order == (ota.Signed{}) {
		e = ota.Entry{}
	}
	if e == r.entry() {
		return nil
	}
	return r.put(ctx, e)
}

func (r *rollout) failure(failed []*member) error {
	first := failed[0]
	err := fmt.Errorf("%s: %s", first.Name, first.says())
	if first.Status.Phase.Blocked() {
		err = fmt.Errorf("%w; it tries this version again only after a rollout with --retry", err)
	}
	if len(failed) > 1 {
		err = fmt.Errorf("%d devices have failed, such as %w", len(failed), err)
	}
	return err
}

func (r *rollout) timedOut(stuck []*member) error {
	first, state := stuck[0], "has not answered"
	switch {
	case !first.Online:
		state = "is offline"
	case first.answered:
		state = "says " + first.says()
	}
	return fmt.Errorf("no progress for --timeout %v: %s %s; the offer stands", r.Timeout, first.Name, state)
}
