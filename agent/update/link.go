package update

import (
	"context"
	"errors"
	"io"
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

	mu     sync.Mutex
	conn   *broker.Conn // or nil
	heard  map[string]bool
	wanted map[position]chan []byte
}

// NewLink returns a Link that is not connected yet.
func NewLink(u *ota.Updater, address broker.Address, topics mqtt.Topics, groups []string, log *slog.Logger) *Link {
	l := &Link{updater: u, address: address, topics: topics, log: log, wanted: map[position]chan []byte{}}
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
	o := broker.Options{Address: l.address, ClientID: l.topics.UpdateClientID(), Patient: true, MaxPayload: ota.MaxDesiredBytes, Handle: l.handle}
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

// deliver drops a piece that nobody waits for.
func (l *Link) deliver(payload []byte) {
	if at, data, ok := cutPosition(payload); ok && len(data) > 0 && l.wanted[at] != nil {
		l.wanted[at] <- data
		delete(l.wanted, at)
	}
}

// Open implements ota.Source. A piece is asked for only when the one before has
// been read, so a slow link is never clogged.
func (l *Link) Open(ctx context.Context, content ota.Hash, offset int64) (io.ReadCloser, int64, error) {
	return io.NopCloser(&pieces{ctx: ctx, link: l, next: position{content, uint32(offset)}}), offset, nil
}

type pieces struct {
	ctx  context.Context
	link *Link
	next position
	rest []byte
}

func (p *pieces) Read(into []byte) (n int, err error) {
	if len(p.rest) == 0 {
		p.rest, err = p.link.ask(p.ctx, p.next)
		p.next.offset += uint32(len(p.rest))
	}
	n = copy(into, p.rest)
	p.rest = p.rest[n:]
	return n, err
}

func (l *Link) ask(ctx context.Context, at position) ([]byte, error) {
	answer := make(chan []byte, 1)
	l.mu.Lock()
	c := l.conn
	l.wanted[at] = answer
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.wanted, at)
	}()
	if c == nil {
		return nil, errors.New("there is no connection to the broker")
	}
	if err := c.Send(ctx, l.topic(wantLeaf), at.encode()); err != nil {
		return nil, err
	}
	select {
	case data := <-answer:
		return data, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
