package decode

import (
	"strings"
	"unicode/utf8"
)

// text turns tokens' bytes into valid UTF-8, up to the first stop string.
// It holds back an unfinished character, and whatever may be the start of a stop string.
type text struct {
	all      strings.Builder // only grows, so chunks share its memory
	partial  []byte          // an unfinished character
	stops    []matcher
	stopped  bool
	settled  int // bytes of all that are sure to be output
	consumed int // bytes of all that release has returned
}

func (t *text) init(stops []string, tokens int) {
	const bytesPerToken = 8 // about twice what prose takes, so regrowing is rare
	t.all.Grow(tokens * bytesPerToken)
	t.partial = make([]byte, 0, utf8.UTFMax)
	for _, stop := range stops {
		t.stops = append(t.stops, newMatcher(stop))
	}
}

func (t *text) write(piece []byte) {
	for _, b := range piece {
		t.partial = append(t.partial, b)
		for utf8.FullRune(t.partial) {
			t.decode()
		}
	}
}

// close settles what was held back.
func (t *text) close() {
	for len(t.partial) > 0 {
		t.decode()
	}
	if !t.stopped {
		t.settled = t.all.Len()
	}
}

// release returns the text settled since it was last called.
func (t *text) release() string {
	chunk := t.all.String()[t.consumed:t.settled]
	t.consumed = t.settled
	return chunk
}

// released is all that release has returned.
func (t *text) released() string { return t.all.String()[:t.consumed] }

// decode moves one character out of partial, or one bad byte as U+FFFD.
func (t *text) decode() {
	r, size := utf8.DecodeRune(t.partial)
	t.partial = t.partial[:copy(t.partial, t.partial[size:])]
	if t.stopped {
		return
	}
	t.all.WriteRune(r)
	held, whole := t.match(t.all.String()[t.all.Len()-utf8.RuneLen(r):])
	if t.stopped = whole > 0; t.stopped {
		held = whole
	}
	t.settled = t.all.Len() - held
}

// match feeds a character to the stop strings. It returns the lengths of the longest start of
// one, and of the longest whole one, that the text now ends with.
func (t *text) match(char string) (started, whole int) {
	for i := range t.stops {
		m := &t.stops[i]
		for k := range len(char) {
			m.matched = m.extend(m.matched, char[k])
		}
		started = max(started, m.matched)
		if m.matched == len(m.stop) {
			whole = max(whole, m.matched)
		}
	}
	return started, whole
}

// matcher follows one stop string through a stream, in linear time (Knuth-Morris-Pratt).
// Both are valid UTF-8, so a match starts and ends between characters.
type matcher struct {
	stop     string
	fallback []int // fallback[i] is the longest proper prefix of stop[:i+1] that also ends it
	matched  int   // the stream ends with this many bytes of stop
}

func newMatcher(stop string) matcher {
	m := matcher{stop: stop, fallback: make([]int, len(stop))}
	for i := 1; i < len(stop); i++ {
		m.fallback[i] = m.extend(m.fallback[i-1], stop[i])
	}
	return m
}

// extend returns how much is matched once b follows a match of n bytes.
func (m *matcher) extend(n int, b byte) int {
	for n > 0 && m.stop[n] != b {
		n = m.fallback[n-1]
	}
	if m.stop[n] == b {
		n++
	}
	return n
}
