package update

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/pipit/pipit/firmware/ota"
)

// briskWindow is the time within which a window's pieces must be read for the next to be larger.
// So a fast link is kept full, and a slow or rate-limited one is not clogged.
const briskWindow = 200 * time.Millisecond

type windowBuffer = [mostWindow * MostPiece]byte

var windowBuffers = sync.Pool{New: func() any { return new(windowBuffer) }}

// Open implements ota.Source.
func (l *Link) Open(ctx context.Context, content ota.Hash, offset int64) (io.ReadCloser, int64, error) {
	return &pieces{
		ctx: ctx, link: l, next: position{content, uint32(offset)},
		buffer: windowBuffers.Get().(*windowBuffer), arrived: make(chan []byte, mostWindow),
	}, offset, nil
}

// pieces reads a chunk through the broker, a window of pieces at a time.
type pieces struct {
	ctx     context.Context
	link    *Link
	buffer  *windowBuffer
	arrived chan []byte // parts of buffer
	rest    []byte      // of the piece being read
	unread  int         // pieces of the window
	askedAt time.Time

	// Link.mu guards these.
	next position
	free []byte // the rest of buffer
	due  int    // pieces of the window that have not arrived
}

// divert reads the long messages, so that a piece leaves no garbage.
func (l *Link) divert(topic string, payload io.Reader, _ int) []byte {
	l.long.Reset()
	_, _ = l.long.ReadFrom(io.LimitReader(payload, ota.MaxDesiredBytes+1)) // the connection notices an error too
	if topic != l.topic(pieceLeaf) {
		return l.long.Bytes()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.deliver(l.long.Bytes())
	return nil
}

// deliver drops a piece that nobody waits for.
func (l *Link) deliver(payload []byte) {
	at, data, ok := cutPosition(payload)
	p := l.wanted[at]
	if !ok || p == nil {
		return
	}
	delete(l.wanted, at)
	n := copy(p.free, data)
	p.arrived <- p.free[:n]
	p.free = p.free[n:]
	p.next.offset += uint32(n)
	if p.due--; p.due > 0 {
		l.wanted[p.next] = p
	}
}

func (p *pieces) Read(into []byte) (n int, err error) {
	if len(p.rest) == 0 {
		p.rest, err = p.take()
	}
	n = copy(into, p.rest)
	p.rest = p.rest[n:]
	return n, err
}

func (p *pieces) take() ([]byte, error) {
	if p.unread == 0 {
		if err := p.ask(); err != nil {
			return nil, err
		}
	}
	select {
	case data := <-p.arrived:
		if p.unread--; len(data) == 0 {
			return nil, io.EOF
		}
		return data, nil
	case <-p.ctx.Done():
		return nil, context.Cause(p.ctx)
	}
}

func (p *pieces) ask() error {
	l := p.link
	l.mu.Lock()
	p.pace()
	c, w := l.conn, want{p.next, l.window}
	l.wanted[p.next], p.free = p, p.buffer[:]
	p.due, p.unread, p.askedAt = w.count, w.count, time.Now()
	l.mu.Unlock()
	if c == nil {
		return errors.New("there is no connection to the broker")
	}
	return c.Send(l.topic(wantLeaf), w.encode())
}

// pace sizes the next window by how the last one went.
func (p *pieces) pace() {
	switch l := p.link; {
	case p.askedAt.IsZero():
	case time.Since(p.askedAt) > briskWindow:
		l.window = max(l.window/2, 1)
	case p.unread == 0:
		l.window = min(l.window+1, mostWindow)
	}
}

func (p *pieces) Close() error {
	p.link.mu.Lock()
	defer p.link.mu.Unlock()
	p.pace()
	delete(p.link.wanted, p.next)
	windowBuffers.Put(p.buffer)
	return nil
}
