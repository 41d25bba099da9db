package route

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/mqtt"
	"github.com/pipit/pipit/firmware/link"
)

const (
	maxText     = link.MaxLine // bytes of a payload that is not a file
	maxTicket   = 64
	parcelLife  = time.Minute // of one whose ticket was lost with its connection
	deniedPause = 10 * time.Second
)

var (
	errNoBroker = errors.New("there is no connection to the broker")
	errBehind   = errors.New("the route is behind, and leaves its input with the broker")
)

// A side returns the options and the session of a connection. The session calls ready once it works.
type side func(ready func()) (broker.Options, broker.Session)

// connect gives each side of each route a connection, so that neither overlapping
// filters nor one route's reset touch another.
func (w *Worker) connect(ctx context.Context, name string, s side) {
	w.connected.Add(1)
	ready := sync.OnceFunc(w.connected.Done)
	o, session := s(ready)
	o.Address, o.ClientID, o.Patient = w.o.Broker, w.o.Topics.RouteClient(w.Name, name), true
	w.running.Go(func() {
		defer ready()
		for err := broker.Keep(ctx, o, w.o.Log, session); ctx.Err() == nil; err = broker.Keep(ctx, o, w.o.Log, session) {
			w.warn(err)
			ready()
			sleep(ctx, deniedPause)
		}
	})
}

func (w *Worker) publishOn(ready func()) (broker.Options, broker.Session) {
	return broker.Options{Handle: func(broker.Message, func()) {}}, func(ctx context.Context, c *broker.Conn) error {
		w.outlet.Store(c)
		defer w.outlet.Store(nil)
		ready()
		return c.Await(ctx, nil)
	}
}

// subscribe uses a clean session and QoS 0 unless the route is durable, so that the broker queues nothing.
// A durable route that cannot take a message hangs up, and the broker keeps that and all after it.
func (w *Worker) subscribe(ready func()) (broker.Options, broker.Session) {
	var behind atomic.Pointer[lag]
	o := broker.Options{Persistent: w.Durable, MaxPayload: maxText, Divert: w.divert}
	o.Dialing = func() { behind.Store(&lag{hangUp: mqtt.NewSignal()}) }
	o.Handle = func(m broker.Message, ack func()) { w.handle(m, ack, behind.Load()) }
	qos := byte(0)
	if w.Durable {
		qos = 1
	}
	return o, func(ctx context.Context, c *broker.Conn) error {
		if err := c.Subscribe(ctx, w.FromTopic, qos); err != nil {
			return err
		}
		ready()
		return cmp.Or(c.Await(ctx, behind.Load().hangUp), errBehind)
	}
}

// A lag is whether a connection has left a message with the broker.
type lag struct {
	began  atomic.Bool
	hangUp mqtt.Signal
}

func (w *Worker) handle(m broker.Message, ack func(), l *lag) {
	switch p := w.unpack(m); {
	case l.began.Load():
		w.release(p.input)
	case w.receive(m, p):
		ack()
	default:
		l.began.Store(true)
		l.hangUp.Raise()
	}
}

// receive tells whether the broker can forget the message.
func (w *Worker) receive(m broker.Message, p parcel) bool {
	if m.Retain {
		w.count(&w.state.Retained)
	}
	// An empty message clears a retained one. A session may still have an earlier filter.
	if m.Retain || len(m.Payload) == 0 || !matches(w.FromTopic, m.Topic) {
		w.release(p.input)
		return true
	}
	if p.err == nil {
		p.err = w.accept(p.input)
	}
	if w.Durable && passing(p.err) {
		w.warn(p.err)
		return false
	}
	w.received(p.err)
	return true
}

// A parcel is an input that is held, or the reason why it is not.
type parcel struct {
	input
	err error
}

func (w *Worker) wrap(topic string, size int) (p parcel) {
	limit := maxText
	if w.isMedia() {
		limit = job.MaxBytes
	}
	if p.topic, p.at = topic, time.Now(); size > limit {
		p.err = fmt.Errorf("a payload of %d bytes is over the limit of %d for %s", size, limit, w.Payload)
	} else {
		p.err = w.hold(&p.input, size)
	}
	return p
}

// divert reads a large payload only once there is memory for it, and only once. Paho gets a ticket.
func (w *Worker) divert(topic string, payload io.Reader, size int) []byte {
	p, ticket := w.wrap(topic, size), rand.Text()
	if p.err == nil {
		p.payload = make([]byte, size)
		if _, err := io.ReadFull(payload, p.payload); err != nil { // the connection fails too
			w.release(p.input)
			return nil
		}
	}
	w.parked.Store(ticket, p)
	time.AfterFunc(parcelLife, func() {
		if lost, ok := w.parked.LoadAndDelete(ticket); ok {
			w.release(lost.(parcel).input)
		}
	})
	return []byte(ticket)
}

func (w *Worker) unpack(m broker.Message) parcel {
	if p, ok := w.parked.LoadAndDelete(string(m.Payload[:min(len(m.Payload), maxTicket)])); ok {
		return p.(parcel)
	}
	p := w.wrap(m.Topic, len(m.Payload))
	p.payload = m.Payload
	return p
}

// Hear takes a line of the route's port, and tells whether it has the route's prefix.
func (w *Worker) Hear(line link.Line) bool {
	if !bytes.HasPrefix(line.Text, []byte(w.Prefix)) {
		return false
	}
	in, err := w.readLine(line)
	if err == nil {
		err = w.hold(&in, len(in.payload))
	}
	if err == nil {
		err = w.accept(in)
	}
	w.received(err)
	return true
}

func (w *Worker) readLine(line link.Line) (input, error) {
	f, err := link.Unseal(line.Text)
	in := input{payload: bytes.TrimPrefix(f.Text, []byte(w.Prefix)), sealed: f.Sealed, at: line.Began}
	switch {
	case line.Overlong:
		err = fmt.Errorf("a line is over the limit of %d bytes", link.MaxLine)
	case err != nil:
	case w.CRC && !f.Sealed:
		err = fmt.Errorf("a line has no CRC: %.40q", f.Text)
	case line.Joined && !f.Sealed && w.Prefix == "":
		err = errors.New("a line was under way as the port opened")
	case !utf8.Valid(f.Text) || bytes.ContainsFunc(f.Text, func(c rune) bool { return c < ' ' && c != '\t' }):
		err = fmt.Errorf("a line is not text, as at a boot or a wrong baud rate: %.40q", f.Text)
	case len(in.payload) == 0:
		err = errors.New("a line has nothing after its prefix")
	case w.isMedia():
		if in.payload, err = base64.RawStdEncoding.DecodeString(strings.Trim(string(in.payload), " =")); err != nil || len(in.payload) == 0 {
			err = fmt.Errorf("the %s on a line must be base64", w.Payload)
		}
	}
	return in, err
}
