package mqtt

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/job"
)

const (
	window      = 128 // jobs sent and unanswered; brokers drop what overflows their queues
	firstResend = 2 * time.Second
	lastResend  = 30 * time.Second
)

// Client sends jobs to one device.
type Client struct {
	Broker broker.Address
	Topics Topics
	Log    *slog.Logger
}

// NewID returns a job id that no other job has.
func NewID() string { return rand.Text() }

// Submit sends jobs in order, whose ids must differ, and sends them again until
// each has a result or ctx ends. It calls done once for each result. If text is
// not nil, it gets the start of each job's stream, in order and as far as it has
// no gap. All calls come from the caller's goroutine.
func (c Client) Submit(ctx context.Context, jobs []job.Request, text func(id, text string), done func(job.Result)) error {
	s := &submission{Client: c, unsent: jobs, text: text, done: done, arrived: NewSignal(), filters: c.filters(jobs, text != nil)}
	return broker.Keep(ctx, c.options(s.handle), c.Log, s.session)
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
func (c Client) filters(jobs []job.Request, stream bool) []string {
	id := "+"
	if len(jobs) == 1 {
		id = jobs[0].ID
	}
	if stream {
		return []string{c.Topics.job(id, "+")}
	}
	return []string{c.Topics.job(id, statusLeaf), c.Topics.job(id, resultLeaf)}
}

type submission struct {
	Client
	filters []string
	text    func(id, text string)
	done    func(job.Result)
	unsent  []job.Request
	flying  []*flight
	heard   bool // anything from the device

	arrived Signal
	mu      sync.Mutex
	inbox   []broker.Message
}

// A flight is a job that has been sent and has no result.
type flight struct {
	job.Request
	accepted bool
	seq      int // of the next chunk
}

func (s *submission) handle(m broker.Message, ack func()) {
	s.mu.Lock()
	s.inbox = append(s.inbox, m)
	s.mu.Unlock()
	s.arrived.Raise()
	ack()
}

func (s *submission) session(ctx context.Context, c *broker.Conn) error {
	for _, filter := range s.filters {
		if err := c.Subscribe(ctx, filter, 1); err != nil {
			return err
		}
	}
	due := s.flying // a result may have passed while there was no connection
	silence := time.NewTimer(firstResend)
	defer silence.Stop()
	for patience := firstResend; len(s.flying)+len(s.unsent) > 0; {
		if err := c.Publish(ctx, slices.Concat(s.messages(due), s.messages(s.launch()))...); err != nil {
			return err
		}
		select {
		case <-s.arrived:
			due = nil
			if s.readInbox() {
				silence.Reset(patience)
			}
		case <-silence.C:
			due = s.overdue(patience == lastResend)
			patience = min(2*patience, lastResend)
			silence.Reset(patience)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// launch fills the window, and returns the jobs that it added.
func (s *submission) launch() []*flight {
	old := len(s.flying)
	for ; len(s.unsent) > 0 && len(s.flying) < window; s.unsent = s.unsent[1:] {
		s.flying = append(s.flying, &flight{Request: s.unsent[0]})
	}
	return s.flying[old:]
}

// overdue returns the jobs to send again after a silence. After a long one that
// is all of them, since the broker may have dropped a result.
func (s *submission) overdue(long bool) []*flight {
	if !s.heard {
		s.Log.Warn("no answer yet; is an agent with this name connected to the broker?", "device", s.Topics.Device, "broker", s.Broker)
	}
	return slices.DeleteFunc(slices.Clone(s.flying), func(f *flight) bool { return f.accepted && !long })
}

func (s *submission) messages(flights []*flight) []broker.Message {
	var all []broker.Message
	for _, f := range flights {
		all = append(all, broker.Message{Topic: s.Topics.jobs(), Payload: job.Encode(f.Request)})
	}
	return all
}

// readInbox tells whether there was news of our jobs. Those of other senders
// must not put off a resend: on a busy device they never stop.
func (s *submission) readInbox() (news bool) {
	s.mu.Lock()
	inbox := s.inbox
	s.inbox = nil
	s.mu.Unlock()
	for _, m := range inbox {
		_, leaf := path.Split(m.Topic)
		if at := slices.IndexFunc(s.flying, func(f *flight) bool { return m.Topic == s.Topics.job(f.ID, leaf) }); at >= 0 {
			s.heard, news = true, true
			s.read(at, leaf, m.Payload)
		}
	}
	return news
}

func (s *submission) read(at int, leaf string, payload []byte) {
	switch f := s.flying[at]; leaf {
	case statusLeaf:
		f.accepted = true
	case streamLeaf:
		var c chunk
		if json.Unmarshal(payload, &c) == nil && c.Seq == f.seq {
			f.seq++
			s.text(f.ID, c.Text)
		}
	case resultLeaf:
		var r job.Result
		if json.Unmarshal(payload, &r) == nil && r.ID == f.ID && (r.Error == nil || r.Error.Code != job.QueueFull) {
			s.flying = slices.Delete(s.flying, at, at+1)
			s.done(r)
		}
	}
}
