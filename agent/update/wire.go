package update

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"sync"
	"time"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/mqtt"
	"github.com/pipit/pipit/firmware/ota"
)

const (
	echoWait  = 20 * time.Second
	maxWants  = 8192 // that wait for their pieces; a device asks again for one that is dropped
	maxUnread = 1 << 17
	maxState  = 1 << 20 // bytes
)

// A wire is a rollout's side of the broker.
type wire struct {
	o       Rollout
	hear    func(device string, s mqtt.State) // or nil
	conn    *broker.Conn
	desired ota.Desired // as the broker retains it
	echo    string      // the payload that open waits for, or ""
	wants   chan broker.Message

	arrived mqtt.Signal
	mu      sync.Mutex
	unread  map[string][]byte // the latest payload, by topic
}

func newWire(o Rollout, hear func(string, mqtt.State)) *wire {
	return &wire{o: o, hear: hear, wants: make(chan broker.Message, maxWants), arrived: mqtt.NewSignal(), unread: map[string][]byte{}}
}

func (w *wire) topic(leaf string) string { return topic(w.o.Prefix, w.o.Target, leaf) }

func (w *wire) deviceTopic(device, leaf string) string {
	return topic(w.o.Prefix, ota.Target{Device: device}, leaf)
}

func (w *wire) options() broker.Options {
	return broker.Options{Address: w.o.Broker, ClientID: "pipit" + rand.Text()[:18], MaxPayload: maxState, Handle: w.handle}
}

func (w *wire) handle(m broker.Message, ack func()) {
	defer ack()
	if _, leaf := splitTopic(w.o.Prefix, m.Topic); leaf == wantLeaf {
		if len(m.Payload) == wantBytes && len(w.wants) < maxWants {
			w.wants <- m
		}
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.unread) < maxUnread {
		w.unread[m.Topic] = m.Payload
	}
	w.arrived.Raise()
}

// open subscribes, and returns once the retained messages are in. Brokers do not
// mark their end, but they come before a message that is published after them.
func (w *wire) open(ctx context.Context, c *broker.Conn) error {
	w.conn, w.desired, w.echo = c, ota.Desired{}, rand.Text()
	echo := w.topic(echoLeaf) + "/" + w.echo
	filters := map[string]byte{w.topic(desiredLeaf): 1, echo: 1}
	// States go at QoS 0, since Mosquitto would drop those of a large fleet from its queue.
	if devices := w.o.Target.Device; w.hear != nil {
		if devices == "" {
			devices = "+"
		}
		filters[w.deviceTopic(devices, stateLeaf)] = 0
		if w.o.Entry.URL == "" {
			filters[w.deviceTopic(devices, wantLeaf)] = 0
			go w.serve(ctx, c)
		}
	}
	for filter, qos := range filters {
		if err := c.Subscribe(ctx, filter, qos); err != nil {
			return err
		}
	}
	err := c.Publish(ctx, broker.Message{Topic: echo, Payload: []byte(w.echo)})
	for limit := time.Now().Add(echoWait); err == nil && w.echo != ""; {
		if err = w.listen(ctx, time.Until(limit)); err == nil && w.echo != "" && time.Now().After(limit) {
			return fmt.Errorf("the broker drops messages on %s/+: %w; check its access rules", w.topic(echoLeaf), broker.ErrDenied)
		}
	}
	return err
}

// listen waits up to limit for messages, and reads them.
func (w *wire) listen(ctx context.Context, limit time.Duration) error {
	select {
	case <-w.arrived:
	case <-time.After(limit):
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	w.mu.Lock()
	unread := w.unread
	w.unread = map[string][]byte{}
	w.mu.Unlock()
	for topic, payload := range unread {
		w.read(topic, payload)
	}
	return nil
}

func (w *wire) read(topic string, payload []byte) {
	var state mqtt.State
	var err error
	switch device, leaf := splitTopic(w.o.Prefix, topic); {
	case topic == w.topic(desiredLeaf):
		if w.desired, err = ota.ParseDesired(payload); err != nil {
			w.o.Log.Warn("replacing what is retained", "topic", topic, "error", err)
		}
	case topic == w.topic(echoLeaf)+"/"+w.echo:
		w.echo = ""
	case leaf == stateLeaf && mqtt.CheckName("", device) == nil && json.Unmarshal(payload, &state) == nil:
		w.hear(device, state)
	}
}

// entry returns the name's retained entry, which is zero if there is none.
func (w *wire) entry() ota.Entry { return w.desired.Releases[w.o.Name] }

// put retains e as the name's entry, or none if e is zero, and the other names' as they are.
func (w *wire) put(ctx context.Context, e ota.Entry) error {
	d := ota.Desired{Releases: map[string]ota.Entry{}}
	maps.Copy(d.Releases, w.desired.Releases)
	if d.Releases[w.o.Name] = e; e == (ota.Entry{}) {
		delete(d.Releases, w.o.Name)
	}
	var payload []byte // an empty one clears the topic
	if len(d.Releases) > 0 {
		payload = job.Encode(d)
	}
	if _, err := ota.ParseDesired(payload); err != nil {
		return verdict{fmt.Errorf("%w; take a name out with `rollout --remove`, or use another group for this one", err)}
	}
	w.desired = d
	return w.conn.Publish(ctx, broker.Message{Topic: w.topic(desiredLeaf), Payload: payload, Retain: true})
}

// stageAt offers e to some devices without retaining it. A zero e takes the offer back.
func (w *wire) stageAt(ctx context.Context, devices []string, e ota.Entry) error {
	if len(devices) == 0 {
		return nil
	}
	payload := job.Encode(ota.Desired{Releases: map[string]ota.Entry{w.o.Name: e}})
	var messages []broker.Message
	for _, device := range devices {
		messages = append(messages, broker.Message{Topic: w.deviceTopic(device, stageLeaf), Payload: payload})
	}
	return w.conn.Publish(ctx, messages...)
}

// serve answers wants until ctx ends.
func (w *wire) serve(ctx context.Context, c *broker.Conn) {
	for buffer := make([]byte, positionBytes+w.o.Piece); ctx.Err() == nil; {
		select {
		case m := <-w.wants:
			device, _ := splitTopic(w.o.Prefix, m.Topic)
			// The session notices a lost connection.
			w.answer(ctx, parseWant(m.Payload), buffer, func(piece []byte) error { return c.Send(w.deviceTopic(device, pieceLeaf), piece) })
		case <-ctx.Done():
		}
	}
}

// answer is silent about a chunk that the folder lacks, since the want may be meant for another rollout.
func (w *wire) answer(ctx context.Context, asked want, buffer []byte, send func(piece []byte) error) {
	r, _, err := w.o.Folder.Open(ctx, asked.content, int64(asked.offset))
	if err != nil {
		return
	}
	defer func() { _ = r.Close() }()
	for at := asked.position; asked.count > 0 && err == nil; asked.count-- {
		var n int
		n, err = io.ReadFull(r, buffer[copy(buffer, at.encode()):]) // the last is short
		err = cmp.Or(send(buffer[:positionBytes+n]), err)
		at.offset += uint32(n)
	}
}
