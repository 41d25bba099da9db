package kernel

import (
	"os"
	"slices"
	"time"
)

// ReadRate measures how fast the pool's threads read plain memory, in GB/s: the median of
// several passes over a buffer far larger than the caches. This is what bounds decoding.
// The buffer is 512 MiB, or room bytes if that is less; one that the caches hold reads faster.
func (p *Pool) ReadRate(t *Tier, room int64) (float64, error) {
	const piece, passes, runBytes = 256 << 10, 9, 2 * cacheLine
	pieces := max(1, min(512<<20, room)/piece)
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
