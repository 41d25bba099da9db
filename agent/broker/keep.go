package broker

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"syscall"
	"time"
)

const (
	firstPause = 250 * time.Millisecond
	lastPause  = 10 * time.Second
	hangUpWait = 2 * time.Second // the pause at which a broker that only hangs up is given up on
)

// A Session uses one connection. Its context also ends when that is lost.
type Session func(ctx context.Context, c *Conn) error

// Keep runs session on one connection after another, until it returns nil or
// ctx ends. A first attempt that is denied is a wrong setting rather than a
// passing fault, and ends it. So does one that cannot connect, unless o.Patient;
// but a broker that hangs up gets a few more, as the embedded one does so while it restarts.
func Keep(ctx context.Context, o Options, log *slog.Logger, session Session) error {
	for first, pause := true, firstPause; ; pause = min(2*pause, lastPause) {
		began := time.Now()
		connected, err := attempt(ctx, o, session)
		restarting := !connected && hungUp(err) && pause < hangUpWait
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case first && (errors.Is(err, ErrDenied) || (!connected && !restarting && !o.Patient)):
			return err
		case connected && time.Since(began) > lastPause:
			pause = firstPause
		}
		first = first && restarting
		log.Warn("no connection; trying again", "in", pause, "error", err)
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func hungUp(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) }

func attempt(ctx context.Context, o Options, session Session) (connected bool, err error) {
	c, err := Dial(ctx, o)
	if err != nil {
		return false, err
	}
	defer c.Close()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(c.alive, func() { cancel(context.Cause(c.alive)) })()
	return true, session(ctx, c)
}
