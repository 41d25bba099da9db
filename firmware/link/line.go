// Package link is the line protocol for microcontrollers: it cuts a noisy stream
// into lines, checks and adds CRCs, and keeps a port open. Jobs are opaque bytes here.
package link

import (
	"bufio"
	"bytes"
	"io"
	"time"
)

const (
	// MaxLine is the length of the longest line, without its end.
	MaxLine = 256 << 10
	// abandon is ASCII's CAN. Either side sends it to take back the line under way.
	abandon = 0x18
	// A line that begins this soon after the port opened may have lost its start.
	joinWindow = 100 * time.Millisecond
)

// Line is what came between two line ends.
type Line struct {
	Text     []byte
	Began    time.Time // when its first byte came
	Overlong bool      // Text is only its start
	Joined   bool      // it may have been under way when the port opened
}

// A reader cuts a stream at each CR and LF.
type reader struct {
	in     *bufio.Reader
	opened time.Time // zero after the first line end
}

func newReader(from io.Reader) *reader { return &reader{bufio.NewReader(from), time.Now()} }

// next skips empty and abandoned lines. A line without an end is never returned.
func (r *reader) next() (line Line, err error) {
	for {
		piece, end, err := r.piece()
		if err != nil {
			return Line{}, err
		}
		if line.add(piece, r.opened); end == 0 {
			continue
		}
		if r.opened = (time.Time{}); end != abandon && len(line.Text) > 0 {
			return line, nil
		}
		line = Line{}
	}
}

// piece returns what has arrived up to the next end, and that end, or 0 if there is none yet.
func (r *reader) piece() (piece []byte, end byte, err error) {
	if _, err := r.in.Peek(1); err != nil {
		return nil, 0, err
	}
	piece, _ = r.in.Peek(r.in.Buffered())
	taken := len(piece)
	if at := bytes.IndexAny(piece, "\r\n"+string(rune(abandon))); at >= 0 {
		piece, end, taken = piece[:at], piece[at], at+1
	}
	_, _ = r.in.Discard(taken)
	return piece, end, nil
}

func (l *Line) add(piece []byte, opened time.Time) {
	if l.Began.IsZero() {
		l.Began = time.Now()
		l.Joined = l.Began.Sub(opened) < joinWindow
	}
	room := MaxLine - len(l.Text)
	l.Overlong = l.Overlong || len(piece) > room
	l.Text = append(l.Text, piece[:min(len(piece), room)]...)
}
