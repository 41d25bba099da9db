package mqtt

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/job"
)

// Client sends jobs to one device or one pool.
type Client struct {
	Broker broker.Address
	Topics Topics
	Pool   string // if not empty, it takes the place of the device
	Log    *slog.Logger
}

// NewID returns a job id that no other job has.
func NewID() string { return rand.Text() }

// Submit sends jobs in order, whose ids must differ, and sends them again until
// each has a result or ctx ends. It calls done once for each job, with its first result. If text is
// not nil, it gets the start of each job's stream, in order and as far as it has
// no gap. All calls come from the caller's goroutine.
func (c Client) Submit(ctx context.Context, jobs []job.Request, text func(id, text string), done func(job.Result)) error {
	route := c.Topics.via(c.Pool)
	s := &submission{Client: c, route: route, filters: filters(route, jobs, text != nil), unsent: jobs, text: text, done: done, box: newMailbox()}
	return broker.Keep(ctx, c.options(s.box.put), c.Log, s.session)
}

// Reach checks that the broker lets the client in.
func (c Client) Reach(ctx context.Context) error {
	conn, err := broker.Dial(ctx, c.options(func(broker.Message, func()) {}))
	if err == nil {
		conn.Close()
	}
	return err
}

func (c Client) options(handle func(broker.Message, func())) broker.Options {
	return broker.Options{Address: c.Broker, ClientID: "pipit" + rand.Text()[:18], MaxPayload: broker.EmbeddedMaxPayload, Handle: handle}
}

// filters uses one subscription for a stream and its result, which keeps them in order.
func filters(route Topics, jobs []job.Request, stream bool) []string {
	id := "+"
	if len(jobs) == 1 {
		id = jobs[0].ID
	}
	if stream {
		return []string{route.job(id, "+")}
	}
	return []string{route.job(id, statusLeaf), route.job(id, resultLeaf)}
}

// A mailbox takes messages without blocking, for another goroutine to read.
type mailbox struct {
	arrived  Signal
	mu       sync.Mutex
	messages []broker.Message
}

func newMailbox() *mailbox { return &mailbox{arrived: NewSignal()} }

func (b *mailbox) put(m broker.Message, ack func()) {
	b.mu.Lock()
	b.messages = append(b.messages, m)
	b.mu.Unlock()
	b.arrived.Raise()
	ack()
}

func (b *mailbox) take() (messages []broker.Message) {
	b.mu.Lock()
	defer b.mu.Unlock()
	messages, b.messages = b.messages, nil
	return messages
}
