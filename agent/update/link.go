package update

import (
	"bytes"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/mqtt"
	"github.com/pipit/pipit/firmware/ota"
)

// retainedWait is how long after a connect the broker has to repeat what is desired.
// What it does not repeat was taken back while the device was away.
const retainedWait = 15 * time.Second

// A Link is a device's connection for updates. It is not the one for jobs, which
// would wait behind the pieces of a transfer. It is an ota.Source.
type Link struct {
	updater *ota.Updater
	address broker.Address
	topics  mqtt.Topics
	log     *slog.Logger
	desired []string              // the retained topics, the device's own first
	origins map[string]ota.Origin // by topic
	long    bytes.Buffer          // divert's

	mu     sync.Mutex
	conn   *broker.Conn // or nil
	heard  map[string]bool
	wanted map[position]*pieces // by where each goes on
	window int                  // pieces that one want asks for
}

// NewLink returns a Link that is not connected yet.
func NewLink(u *ota.Updater, address broker.Address, topics mqtt.Topics, groups []string, log *slog.Logger) *Link {
	l := &Link{updater: u, address: address, topics: topics, log: log, wanted: map[position]*pieces{}, window: 1}
	l.desired = []string{l.topic(desiredLeaf)}
	l.origins = map[string]ota.Origin{l.topic(desiredLeaf): ota.ViaDevice, l.topic(stageLeaf): ota.ViaStage}
	for _, group := range groups {
		name := topic(topics.Prefix, ota.Target{Group: group}, desiredLeaf)
		l.desired, l.origins[name] = append(l.desired, name), ota.ViaGroup(group)
	}
	return l
}

func (l *Link) topic(leaf string) string {
	return topic(l.topics.Prefix, ota.Target{Device: l.topics.Device}, leaf)
}

// Keep passes on what is desired, until ctx ends.
func (l *Link) Keep(ctx context.Context) {
	o := broker.Options{Address: l.address, ClientID: l.topics.UpdateClientID(), Patient: true, Divert: l.divert, Handle: l.handle}
	if err := broker.Keep(ctx, o, l.log.With("for", "updates"), l.session); ctx.Err() == nil {
		l.log.Error("no updates will come through the broker", "error", err)
	}
}

func (l *Link) session(ctx context.Context, c *broker.Conn) error {
	l.use(c)
	defer l.use(nil)
	// A halt may have been missed. A rollout that still runs repeats its offer.
	l.updater.Offer(ota.ViaStage, ota.Desired{})
	if err := c.Subscribe(ctx, l.topic(pieceLeaf), 0); err != nil {
		return err
	}
	for _, name := range append(slices.Clip(l.desired), l.topic(stageLeaf)) {
		if err := c.Subscribe(ctx, name, 1); err != nil {
			return err
		}
	}
	defer time.AfterFunc(retainedWait, l.dropUnheard).Stop()
	<-ctx.Done()
	return context.Cause(ctx)
}

func (l *Link) use(c *broker.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conn, l.heard = c, map[string]bool{}
}

func (l *Link) dropUnheard() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, name := range l.desired {
		if l.conn != nil && !l.heard[name] {
			l.updater.Offer(l.origins[name], ota.Desired{})
		}
	}
}

func (l *Link) handle(m broker.Message, ack func()) {
	defer ack()
	l.mu.Lock()
	defer l.mu.Unlock()
	via, isOffer := l.origins[m.Topic]
	if !isOffer {
		l.deliver(m.Payload)
		return
	}
	l.heard[m.Topic] = true
	if d, err := ota.ParseDesired(m.Payload); err != nil {
		l.updater.Unreadable(via, err)
	} else {
		l.updater.Offer(via, d)
	}
}
