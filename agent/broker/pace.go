package broker

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	paceWindow    = 1<<20 + 256<<10 // bytes in transit: the largest job, and a few hundred small ones beside it
	messageWeight = 1 << 10         // what the broker spends on a message, apart from its payload
)

// After this long without an acknowledgement, what is in transit is written off:
// nobody was subscribed, or its sender has stalled. A test changes it.
var pacePatience = 2 * time.Second

// Inbox is the topic that the embedding process reads. NATS would take any burst
// into memory, so senders to it are held to the pace of its reader.
type Inbox struct {
	Topic      string
	MaxPayload int // a longer payload is cut to one byte more than this
}

// A pacer bounds the inbox's messages between their arrival and their acknowledgement.
type pacer struct {
	Inbox
	turn  sync.Mutex // held by the one sender that waits for room, so that small messages cannot starve it
	held  atomic.Int64
	freed chan struct{}
}

func newPacer(inbox Inbox) *pacer { return &pacer{Inbox: inbox, freed: make(chan struct{}, 1)} }

// take waits until there is room for a payload of this size, or ctx ends.
func (p *pacer) take(ctx context.Context, size int) {
	p.turn.Lock()
	defer p.turn.Unlock()
	weight := int64(size + messageWeight)
	for ctx.Err() == nil && p.held.Load() > max(paceWindow-weight, 0) {
		select {
		case <-p.freed:
		case <-ctx.Done():
		case <-time.After(pacePatience):
			p.held.Store(0)
		}
	}
	p.held.Add(weight)
}

// give undoes a take. It stops at 0, since a message may come twice, or from before a restart.
func (p *pacer) give(size int) {
	for {
		if held := p.held.Load(); p.held.CompareAndSwap(held, max(held-int64(size+messageWeight), 0)) {
			break
		}
	}
	select {
	case p.freed <- struct{}{}:
	default:
	}
}

// watch returns an ack that also makes room for the next message. A nil pacer watches nothing.
func (p *pacer) watch(m Message, ack func()) func() {
	if p == nil || m.Topic != p.Topic {
		return ack
	}
	size := len(m.Payload)
	return func() { ack(); p.give(size) }
}
