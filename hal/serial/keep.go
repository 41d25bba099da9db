package serial

import (
	"context"
	"fmt"
	"time"
)

const (
	firstPause = 50 * time.Millisecond
	lastPause  = time.Second
)

// Keep runs session each time that the port can be opened, until ctx ends, which
// also fails the session's reads. failed hears why a session ended or did not
// begin, but not of the same cause twice in a row.
func Keep(ctx context.Context, a Address, session func(*Conn) error, failed func(error)) {
	for pause, last := firstPause, ""; ; pause = min(2*pause, lastPause) {
		began := time.Now()
		err := attempt(ctx, a, session)
		if ctx.Err() != nil {
			return
		}
		if time.Since(began) > lastPause {
			pause, last = firstPause, ""
		}
		if err.Error() != last {
			last = err.Error()
			failed(err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

func attempt(ctx context.Context, a Address, session func(*Conn) error) error {
	c, err := Open(a)
	if err != nil {
		return err
	}
	defer func() { _ = c.Close() }()
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	return fmt.Errorf("lost %s: %w", a.Path, session(c))
}
