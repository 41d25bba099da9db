package link

import (
	"hash/crc32"
	"slices"
	"sync"
	"time"
)

const (
	maxEchoes = 256
	echoLife  = time.Second // after a line has had the time to go out and come back
)

// echoes knows the lines that were just sent. A board that echoes, or a wire from
// TX to RX, would otherwise turn each answer into the next input.
type echoes struct {
	mu   sync.Mutex
	sent []echo
}

type echo struct {
	sum   uint32
	until time.Time
}

func (e *echoes) expect(line []byte, onWire time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.sent = append(e.sent[max(len(e.sent)+1-maxEchoes, 0):], echo{crc32.ChecksumIEEE(line), time.Now().Add(2*onWire + echoLife)})
}

// heard is true once for each line that was sent.
func (e *echoes) heard(line Line) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	sum := crc32.ChecksumIEEE(line.Text)
	at := slices.IndexFunc(e.sent, func(s echo) bool { return s.sum == sum && line.Began.Before(s.until) })
	if at >= 0 {
		e.sent = slices.Delete(e.sent, at, at+1)
	}
	return at >= 0
}
