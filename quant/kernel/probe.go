package kernel

import (
	"os"
	"slices"
	"time"

	"github.com/pipit/pipit/hal"
)

// ReadRate measures how fast the pool's threads read plain memory, in GB/s: the median of
// several passes over a buffer far larger than the caches. This is what bounds decoding.
func (p *Pool) ReadRate(t *Tier) (float64, error) {
	const piece, passes, runBytes = 256 << 10, 9, 2 * cacheLine
	memory, err := hal.ReadMemory()
	if err != nil {
		return 0, err
	}
	pieces := max(1, min(512<<20, memory.Available/4)/piece)
	arena, err := NewArena(pieces * piece)
	if err != nil {
		return 0, err
	}
	defer arena.Close()
	data := arena.Bytes(pieces * piece)
	for i := 0; i < len(data); i += os.Getpagesize() {
		data[i] = 1 // untouched pages would all be the one zero page
	}

	strip, apart := piece/t.streams, len(data)/t.streams
	p.Lock()
	defer p.Unlock()
	var rates [passes]float64
	for i := range rates {
		start := time.Now()
		p.Run(p.Threads(), int(pieces), func(task, _ int) {
			t.read(span(data[task*strip:], (t.streams-1)*apart+strip), strip/runBytes, apart)
		})
		rates[i] = float64(len(data)) / float64(time.Since(start).Nanoseconds())
	}
	slices.Sort(rates[:])
	return rates[passes/2], nil
}
