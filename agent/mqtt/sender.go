package mqtt

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/store"
)

const (
	maxBacklog   = 4 << 20 // bytes of messages held while the broker is away
	publishBatch = 256     // messages in flight
	gatherTime   = 50 * time.Millisecond
)

// A Signal wakes one goroutine, and remembers that it was raised.
type Signal chan struct{}

// NewSignal returns a Signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// sender publishes the outbox, which is on disk, and a backlog of lesser
// messages, which is not. Either keeps a message until the broker acknowledges it.
type sender struct {
	o         Options
	prober    *prober
	wake      Signal
	hasOutbox atomic.Bool
	gathering atomic.Bool
	delivered int64 // the last outbox entry that the broker has

	mu       sync.Mutex
	backlog  []broker.Message
	bytes    int
	dropping bool
}

func newSender(o Options) *sender {
	s := &sender{o: o, prober: newProber(o.Topics.probe()), wake: NewSignal()}
	s.outboxFilled()
	return s
}

func (s *sender) outboxFilled() {
	s.hasOutbox.Store(true)
	s.wake.Raise()
}

// send never blocks: work goes on while the broker is away.
func (s *sender) send(topic string, payload any) {
	s.hold(topic, payload)
	s.wake.Raise()
}

// sendSoon lets messages gather. Each exchange with the broker takes a core from
// the model, whose threads wait for each other.
func (s *sender) sendSoon(topic string, payload any) {
	if s.hold(topic, payload); !s.gathering.Swap(true) {
		time.AfterFunc(gatherTime, func() { s.gathering.Store(false); s.wake.Raise() })
	}
}

func (s *sender) hold(topic string, payload any) {
	m := broker.Message{Topic: topic, Payload: job.Encode(payload)}
	s.mu.Lock()
	defer s.mu.Unlock()
	full := s.bytes >= maxBacklog
	if full && !s.dropping {
		s.o.Log.Warn("the broker is behind; dropping status and stream messages, but no stored results")
	}
	if s.dropping = full; !full {
		s.backlog = append(s.backlog, m)
		s.bytes += weight(m)
	}
}

func weight(m broker.Message) int { return len(m.Topic) + cap(m.Payload) + 64 }

func (s *sender) run(ctx context.Context, c *broker.Conn) error {
	for {
		if err := s.flush(ctx, c); err != nil {
			return err
		}
		select {
		case <-s.wake:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (s *sender) flush(ctx context.Context, c *broker.Conn) error {
	for more := true; more; {
		// Results are read first and sent last, so each follows its job's stream.
		results, err := s.readOutbox()
		if err == nil {
			err = s.flushBacklog(ctx, c)
		}
		if err == nil {
			err = s.deliver(ctx, c, results)
		}
		if more = len(results) > 0; more || err != nil {
			s.hasOutbox.Store(true)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *sender) readOutbox() ([]store.Outgoing, error) {
	if !s.hasOutbox.Swap(false) {
		return nil, nil
	}
	return s.o.Journal.Outbox(s.delivered)
}

func (s *sender) flushBacklog(ctx context.Context, c *broker.Conn) error {
	s.mu.Lock()
	messages := s.backlog
	s.mu.Unlock()
	for batch := range slices.Chunk(messages, publishBatch) {
		if err := s.publish(ctx, c, batch); err != nil {
			return err
		}
		s.forget(batch)
	}
	return nil
}

func (s *sender) forget(sent []broker.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range sent {
		s.bytes -= weight(m)
	}
	if s.backlog = s.backlog[len(sent):]; len(s.backlog) == 0 {
		s.backlog = nil
	}
}

func (s *sender) deliver(ctx context.Context, c *broker.Conn, results []store.Outgoing) error {
	if len(results) == 0 {
		return nil
	}
	messages, err := s.settle(ctx, c, results)
	if err != nil {
		return err
	}
	if err := s.publish(ctx, c, messages); err != nil {
		return err
	}
	s.delivered = results[len(results)-1].Seq
	// Not awaited: if it fails, the next one covers it, or a restart sends a copy.
	s.o.Journal.Delivered(s.delivered)
	return nil
}

// publish sends what the broker carries.
func (s *sender) publish(ctx context.Context, c *broker.Conn, messages []broker.Message) error {
	fitting := make([]broker.Message, 0, len(messages))
	for _, m := range messages {
		ok, err := s.prober.carries(ctx, c, sizeOf(m))
		if err != nil {
			return err
		}
		if !ok {
			s.o.Log.Warn("a message is over the broker's limit", "topic", m.Topic, "bytes", len(m.Payload))
			m, ok = refusedCopy(m)
		}
		if ok {
			fitting = append(fitting, m)
		}
	}
	err := c.Publish(ctx, fitting...)
	if err != nil {
		s.prober.doubt()
	}
	return err
}
