package mqtt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/job"
)

const (
	window      = 128     // jobs sent and unanswered; brokers drop what overflows their queues
	windowBytes = 4 << 20 // of those not accepted yet, but for the last one
	firstResend = 2 * time.Second
	lastResend  = 30 * time.Second
	slowDevice  = 1 << 20 // bytes that it takes in each second
)

type submission struct {
	Client
	route   Topics // the device's or the pool's
	filters []string
	text    func(id, text string)
	done    func(job.Result)
	unsent  []job.Request
	flying  []*flight
	box     *mailbox
	members roster // of a pool, and whatever else is under the prefix
	heard   bool   // anything from a device

	patience time.Duration // the silence after which jobs go again
}

// A flight is a job that has been sent and has no result.
type flight struct {
	id       string
	payload  []byte
	due      bool // to be sent now
	accepted bool
	by       string // the pool's member that accepted it
	seq      int    // of the next chunk
}

func (s *submission) session(ctx context.Context, c *broker.Conn) error {
	if err := s.subscribe(ctx, c); err != nil {
		return err
	}
	s.patience, s.members = firstResend, roster{}
	s.resend(func(*flight) bool { return true }) // a result may have passed while there was no connection
	silence := time.NewTimer(firstResend)
	defer silence.Stop()
	for restart := true; len(s.flying)+len(s.unsent) > 0; {
		s.launch()
		if err := s.sendDue(ctx, c); err != nil {
			return err
		}
		if restart {
			silence.Reset(s.patience + time.Duration(s.unaccepted()/slowDevice)*time.Second)
		}
		select {
		case <-s.box.arrived:
			restart = s.readMail()
		case <-silence.C:
			s.resendOverdue()
			restart = true
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (s *submission) subscribe(ctx context.Context, c *broker.Conn) error {
	for _, filter := range s.filters {
		if err := c.Subscribe(ctx, filter, 1); err != nil {
			return err
		}
	}
	if s.Pool == "" {
		return nil
	}
	// Nothing comes of this one, but a broker that cannot serve pools refuses it.
	if err := subscribeShared(ctx, c, NewID(), s.route.job(NewID(), resultLeaf)); err != nil {
		return err
	}
	if err := c.Subscribe(ctx, s.Topics.states(), 0); !errors.Is(err, broker.ErrDenied) {
		return err
	}
	return nil // without the states, a dead member's jobs only take longer to go again
}

// launch fills the window.
func (s *submission) launch() {
	for bytes := s.unaccepted(); len(s.unsent) > 0 && len(s.flying) < window && bytes < windowBytes; s.unsent = s.unsent[1:] {
		f := &flight{id: s.unsent[0].ID, payload: job.Encode(s.unsent[0]), due: true}
		s.flying, bytes = append(s.flying, f), bytes+len(f.payload)
	}
}

func (s *submission) unaccepted() (bytes int) {
	for _, f := range s.flying {
		if !f.accepted {
			bytes += len(f.payload)
		}
	}
	return bytes
}

// sendDue names a large job in its error, since a broker just hangs up on one past its limit.
func (s *submission) sendDue(ctx context.Context, c *broker.Conn) error {
	var messages []broker.Message
	largest := 0
	for _, f := range s.flying {
		if f.due {
			messages = append(messages, broker.Message{Topic: s.route.jobs(), Payload: f.payload})
			f.due, largest = false, max(largest, len(f.payload))
		}
	}
	err := c.Publish(ctx, messages...)
	if err != nil && largest > safeBytes {
		return fmt.Errorf("%w; if this recurs, a job of %d bytes may be over the broker's limit", err, largest)
	}
	return err
}

func (s *submission) resend(chosen func(*flight) bool) {
	for _, f := range s.flying {
		if chosen(f) {
			f.due, f.accepted, f.by = true, false, ""
		}
	}
}

// resendOverdue follows a silence. After a long one, accepted jobs go again too, since the
// broker may have dropped a result; but not while a pool's member works, or another would too.
func (s *submission) resendOverdue() {
	if !s.heard {
		s.Log.Warn("no answer yet; is an agent that reads this topic connected to the broker?", "topic", s.route.jobs(), "broker", s.Broker)
	}
	s.resend(func(f *flight) bool {
		m, known := s.members[f.by]
		return !f.accepted || (known && !m.Online) || (s.patience == lastResend && m.Queue == QueueState{})
	})
	s.patience = min(2*s.patience, lastResend)
}

// readMail tells whether there was news of our jobs. Those of other senders
// must not put off a resend: on a busy device they never stop.
func (s *submission) readMail() (news bool) {
	for _, m := range s.box.take() {
		_, leaf := path.Split(m.Topic)
		if member, ok := s.members.note(s.Topics, m); ok {
			s.resend(func(f *flight) bool { return !member.Online && f.by == member.Device })
		} else if at := slices.IndexFunc(s.flying, func(f *flight) bool { return m.Topic == s.route.job(f.id, leaf) }); at >= 0 {
			s.heard, news = true, true
			s.read(at, leaf, m.Payload)
		}
	}
	return news
}

func (s *submission) read(at int, leaf string, payload []byte) {
	switch f := s.flying[at]; leaf {
	case statusLeaf:
		var st status
		if json.Unmarshal(payload, &st) == nil {
			f.accepted, f.by = true, st.Device
		}
	case streamLeaf:
		var c chunk
		if json.Unmarshal(payload, &c) == nil && c.Seq == f.seq {
			f.seq++
			s.text(f.id, c.Text)
		}
	case resultLeaf:
		var r reply
		if json.Unmarshal(payload, &r) == nil && r.ID == f.id && s.ends(f, r) {
			s.flying, s.patience = slices.Delete(s.flying, at, at+1), firstResend
			s.done(r.Result)
		}
	}
}

// ends tells whether a reply is a job's last word. A refusal is not if it may pass,
// if it is of another sender's job with this id, or if another member has the job.
func (s *submission) ends(f *flight, r reply) bool {
	switch {
	case job.Or(r.Accepted, true) || r.Error == nil:
		return true
	case r.Error.Code == job.IDConflict:
		return r.Refused == digest(f.payload)
	case r.Error.Code == job.QueueFull:
		return false
	}
	return s.Pool == "" || (!f.accepted && r.Error.Code != job.StorageFailed)
}
