package mqtt

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pipit/pipit/agent/broker"
)

const (
	safeBytes   = 4 << 10 // of a message that any broker carries
	maxStrikes  = 3       // probes of one size that fail, after which the broker is taken to refuse it
	refusalLife = 10 * time.Minute
	probeFormat = `{"probe":%d}`
)

var probeTimeout = 10 * time.Second // a test shortens it

// A prober learns what a broker carries by publishing to itself. MQTT 3.1.1 has no
// way to refuse a message, so brokers hang up, or acknowledge it and drop it.
type prober struct {
	topic string
	heard chan int
	deaf  atomic.Bool // not even small probes come back

	mu   sync.Mutex // held for a whole echo
	next int

	// The sender's alone. Sizes are of topic and payload.
	proven, refused, suspect int
	refusedAt                time.Time
	strikes                  int // against suspect
}

func newProber(topic string) *prober {
	return &prober{topic: topic, heard: make(chan int, 16), proven: safeBytes}
}

func (p *prober) hear(payload []byte) {
	var number int
	if _, err := fmt.Fscanf(bytes.NewReader(payload), probeFormat, &number); err == nil {
		p.deaf.Store(false)
		select {
		case p.heard <- number:
		default:
		}
	}
}

// echo publishes a probe of a size and then a small one, and tells whether the first came back.
func (p *prober) echo(ctx context.Context, c *broker.Conn, size int) (back bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.next += 2
	if err := c.Publish(ctx, p.message(p.next, size), p.message(p.next+1, 0)); err != nil || p.deaf.Load() {
		return false, err
	}
	for timeout := time.After(probeTimeout); ; {
		select {
		case number := <-p.heard:
			if back = back || number == p.next; number == p.next+1 {
				return back, nil
			}
		case <-timeout:
			p.deaf.Store(!back)
			return back, nil
		case <-ctx.Done():
			return false, context.Cause(ctx)
		}
	}
}

func (p *prober) message(number, size int) broker.Message {
	payload := fmt.Appendf(nil, probeFormat, number)
	padding := bytes.Repeat([]byte(" "), max(size-len(p.topic)-len(payload), 0))
	return broker.Message{Topic: p.topic, Payload: slices.Concat(payload, padding)}
}

// carries tells whether the broker takes a message of this size. The message itself
// is never the test, or a subscriber might get both it and the failure in its place.
func (p *prober) carries(ctx context.Context, c *broker.Conn, size int) (bool, error) {
	if size <= p.proven {
		return true, nil
	}
	if p.refused > 0 && size >= p.refused && time.Since(p.refusedAt) < refusalLife {
		return false, nil
	}
	if size != p.suspect {
		p.suspect, p.strikes = size, 0
	}
	for p.strikes < maxStrikes {
		if ok, err := p.try(ctx, c, size); ok || err != nil {
			return ok, err
		}
	}
	p.refused, p.refusedAt, p.strikes = size, time.Now(), 0
	return false, nil
}

// try counts a strike only on a connection that has just carried a small message.
func (p *prober) try(ctx context.Context, c *broker.Conn, size int) (bool, error) {
	if _, err := p.echo(ctx, c, 0); err != nil {
		return false, err
	}
	p.strikes++
	back, err := p.echo(ctx, c, size)
	if err != nil {
		return false, fmt.Errorf("test whether the broker carries %d bytes: %w", size, err)
	}
	if !back && !p.deaf.Load() {
		return false, nil
	}
	p.proven, p.strikes = size, 0
	return true, nil
}

// doubt forgets what was proven: the broker may come back with a lower limit.
func (p *prober) doubt() { p.proven = safeBytes }
