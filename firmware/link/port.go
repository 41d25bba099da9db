package link

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pipit/pipit/hal/serial"
)

// A board that resets as its port opens spends up to this in its bootloader, and hears nothing.
const bootTime = 2 * time.Second

// A line that takes this much longer than its bytes need is on a stuck port. A test shortens it.
var stuckAfter = 10 * time.Second

// Errors of a line that was not sent.
var (
	ErrClosed = errors.New("the port is not open")
	ErrStuck  = errors.New("the port takes no output; the board must read it")
)

// Port is a serial port that comes and goes.
type Port struct {
	serial.Address
	tried   chan struct{}
	current atomic.Pointer[Session]
}

// NewPort returns a port that Serve will open.
func NewPort(a serial.Address) *Port { return &Port{Address: a, tried: make(chan struct{})} }

// Tried is closed once Serve has opened the port, or found that it cannot yet.
func (p *Port) Tried() <-chan struct{} { return p.tried }

// A Handler takes a session's lines in order, and must be quick. It tells whether
// it understood the line, which shows that the board has started.
type Handler func(Line) (understood bool)

// Serve keeps the port open until ctx ends, and calls begin each time that it opens.
func (p *Port) Serve(ctx context.Context, log *slog.Logger, begin func(*Session) Handler) {
	tried := sync.OnceFunc(func() { close(p.tried) })
	serial.Keep(ctx, p.Address, func(conn *serial.Conn) error {
		s, end := newSession(ctx, conn)
		defer end(ErrClosed)
		p.current.Store(s)
		log.Info("serial port open", "port", p.Path, "baud", p.Baud)
		tried()
		return s.read(begin(s))
	}, func(err error) {
		log.Warn("waiting for a serial port", "error", err)
		tried()
	})
}

// Send is Session.Send for a line that the board did not ask for, so it waits out a boot.
func (p *Port) Send(ctx context.Context, f Frame) error {
	s := p.current.Load()
	if s == nil {
		return ErrClosed
	}
	select {
	case <-s.started.Done():
		return s.Send(ctx, f)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Session is a port from its opening to its loss.
type Session struct {
	life    context.Context
	started context.Context // ends when the board should be listening
	start   func()
	conn    *serial.Conn
	echoes  echoes
	turn    chan struct{} // holds a value while a line is being sent
	torn    bool          // the board may have part of a line; guarded by turn
}

func newSession(ctx context.Context, conn *serial.Conn) (s *Session, end context.CancelCauseFunc) {
	s = &Session{conn: conn, turn: make(chan struct{}, 1)}
	s.life, end = context.WithCancelCause(ctx)
	s.started, s.start = context.WithTimeout(s.life, bootTime)
	return s, end
}

// Context ends with the session.
func (s *Session) Context() context.Context { return s.life }

func (s *Session) read(handle Handler) error {
	for lines := newReader(s.conn); ; {
		line, err := lines.next()
		if err != nil {
			return err
		}
		if !s.echoes.heard(line) && handle(line) {
			s.start()
		}
	}
}

// Send returns once a line has left. After an error, the line's end never will.
// A line that could not be out by ctx's deadline is not begun.
func (s *Session) Send(ctx context.Context, f Frame) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	onWire := s.conn.Duration(f.Size())
	if deadline, limited := ctx.Deadline(); limited && time.Until(deadline) < onWire {
		return fmt.Errorf("no time is left for %d bytes at %d baud: %w", f.Size(), s.conn.Baud, context.DeadlineExceeded)
	}
	if s.life.Err() != nil {
		return ErrClosed
	}
	ctx, cancel := context.WithTimeoutCause(ctx, onWire+stuckAfter, ErrStuck)
	defer cancel()
	line := f.line()
	s.echoes.expect(line, onWire)
	return s.write(ctx, append(line, '\n'))
}

func (s *Session) write(ctx context.Context, line []byte) error {
	if s.torn {
		line = append([]byte{abandon, '\n'}, line...)
	}
	sent, err := s.conn.Send(ctx, line)
	s.torn = err != nil && (s.torn || sent > 0)
	return err
}
