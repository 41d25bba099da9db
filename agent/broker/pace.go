package broker

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	paceWindow    = 1<<20 + 256<<10 // bytes in transit: the largest job that is not diverted, and a few hundred small ones beside it
	messageWeight = 1 << 10         // what the broker spends on a message, apart from its payload
)

// After this long without an acknowledgement, what is in transit is written off:
// nobody was subscribed, or its sender has stalled. A test changes it.
var pacePatience = 2 * time.Second

// The same for the store, which is quick. Its acknowledgements are stuck behind
// other packets while their client does not read.
const storePatience = 100 * time.Millisecond

// Inbox is the topic that the embedding process reads. NATS would take any burst
// into memory, so senders to it are held to the pace of its reader.
type Inbox struct {
	Topic      string
	MaxPayload int
	Divert     Divert // gets the longer payloads
	// Reserve counts memory for a large message on another topic. If it fails, the sender is disconnected.
	Reserve func(bytes int64) (release func(), err error)
}

// A pacer bounds messages between their arrival and their acknowledgement.
type pacer struct {
	Inbox
	patience time.Duration
	turn     sync.Mutex // held by the one sender that waits for room, so that small messages cannot starve it
	held     atomic.Int64
	freed    chan struct{}
}

func newPacer(inbox Inbox, patience time.Duration) *pacer {
	return &pacer{Inbox: inbox, patience: patience, freed: make(chan struct{}, 1)}
}

// take waits until there is room for a payload of this size, or ctx ends.
func (p *pacer) take(ctx context.Context, size int) {
	p.turn.Lock()
	defer p.turn.Unlock()
	weight := int64(size + messageWeight)
	for ctx.Err() == nil && p.held.Load() > max(paceWindow-weight, 0) {
		select {
		case <-p.freed:
		case <-ctx.Done():
		case <-time.After(p.patience):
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
	raise(p.freed)
}

func raise(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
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

// storing is one client's messages that the server has yet to store and acknowledge,
// which it does in order. It would hold a thousand, whatever their size.
type storing struct {
	pacer *pacer // of all clients
	mu    sync.Mutex
	sizes []int // unpaced for one that the inbox's pacer counts
}

const unpaced = -1

// add waits until there is room for a message.
func (s *storing) add(ctx context.Context, size int) {
	s.pacer.take(ctx, size)
	s.push(size)
}

// skip keeps the place of a message for the inbox, if the server will acknowledge it.
func (s *storing) skip(kind byte) {
	if kind&qosBits != 0 {
		s.push(unpaced)
	}
}

func (s *storing) push(size int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sizes = append(s.sizes, size)
}

// release gives back the room of up to count messages, oldest first.
func (s *storing) release(count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; count > 0 && len(s.sizes) > 0; count, s.sizes = count-1, s.sizes[1:] {
		if s.sizes[0] != unpaced {
			s.pacer.give(s.sizes[0])
		}
	}
}
