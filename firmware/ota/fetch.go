package ota

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// A Source has the chunks of releases. Nothing that it says is trusted.
type Source interface {
	// Open reads content from offset on, or from its beginning, and tells which.
	// The end of ctx interrupts a read.
	Open(ctx context.Context, content Hash, offset int64) (r io.ReadCloser, start int64, err error)
}

// A badSource answers, and wrongly.
type badSource struct{ error }

// A stall is a failure to fetch an object.
type stall struct {
	error
	object Object
}

func (s stall) Unwrap() error { return s.error }

// pacing holds the times of a transfer. Tests shorten them.
type pacing struct {
	firstSilence, lastSilence time.Duration // how long a read may take; it doubles, for slow links
	firstPause                time.Duration // between tries of an object
	giveUp                    time.Duration // without progress, after which other releases get their turn
	lastWait, lastRefusal     time.Duration // the longest times between attempts
}

var usualPacing = pacing{3 * time.Second, time.Minute, 250 * time.Millisecond, 8 * time.Second, 5 * time.Minute, 30 * time.Minute}

// A fetcher gets verified objects. It is safe for concurrent use.
type fetcher struct {
	pacing
	source  Source
	advice  string        // for a silent source
	local   Folder        // if not empty, it is tried first
	limiter *rate.Limiter // or nil
	silence *atomic.Int64 // nanoseconds that a read may take now
	waiting func(error)   // called with nil when an object has come
	fetched func(bytes int64)
}

func newLimiter(bytesPerSecond int64) *rate.Limiter {
	if bytesPerSecond == 0 {
		return nil
	}
	return rate.NewLimiter(rate.Limit(bytesPerSecond), int(min(max(bytesPerSecond/16, 256), 64<<10)))
}

// get fills buffer, which has the object's size. A cut costs none of what had arrived.
func (f *fetcher) get(ctx context.Context, o Object, buffer []byte) error {
	if f.getLocal(ctx, o, buffer) {
		return nil
	}
	have, most, since, pause := 0, 0, time.Now(), f.firstPause
	for tries := 1; ; tries++ {
		var err error
		if have, err = f.read(ctx, o, buffer, have); err == nil {
			f.waiting(nil)
			return nil
		}
		switch _, isBad := errors.AsType[badSource](err); {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case have > most:
			most, since, pause, tries = have, time.Now(), f.firstPause, 0
			continue
		case tries > 2 && (isBad || time.Since(since) > f.giveUp):
			return stall{err, o}
		}
		f.waiting(err)
		sleep(ctx, jitter(pause))
		pause *= 2
	}
}

func (f *fetcher) getLocal(ctx context.Context, o Object, buffer []byte) bool {
	if f.local == "" {
		return false
	}
	r, _, err := f.local.Open(ctx, o.Digest, 0)
	if err != nil {
		return false
	}
	defer func() { _ = r.Close() }()
	_, err = io.ReadFull(r, buffer)
	return err == nil && objectOf(buffer) == o
}

// read makes one try for the rest of buffer, and returns how much of it is worth keeping.
func (f *fetcher) read(ctx context.Context, o Object, buffer []byte, have int) (int, error) {
	have, err := f.receive(ctx, o.Digest, buffer, have)
	switch {
	case errors.Is(err, io.EOF):
		return have, badSource{fmt.Errorf("the source has only %d of the %d bytes of %s", have, o.Size, o.Digest.path())}
	case err == nil && objectOf(buffer) != o:
		return 0, badSource{fmt.Errorf("the source sends wrong bytes for %s; copy the release's folder to it again", o.Digest.path())}
	}
	return have, err
}

func (f *fetcher) receive(ctx context.Context, content Hash, buffer []byte, have int) (int, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	limit := time.Duration(f.silence.Load())
	watch := time.AfterFunc(limit, func() {
		f.silence.CompareAndSwap(int64(limit), int64(min(2*limit, f.lastSilence)))
		cancel(errors.New(f.advice))
	})
	defer watch.Stop()
	r, start, err := f.source.Open(ctx, content, int64(have))
	if err == nil {
		defer func() { _ = r.Close() }()
		have = int(start)
	}
	for err == nil && have < len(buffer) {
		var n int
		watch.Reset(limit)
		n, err = r.Read(buffer[have:min(have+f.step(), len(buffer))])
		watch.Stop()
		have += n
		f.count(ctx, n)
	}
	if have == len(buffer) {
		return have, nil
	}
	return have, cmp.Or(context.Cause(ctx), err)
}

func (f *fetcher) step() int {
	if f.limiter == nil {
		return maxChunkBytes
	}
	return f.limiter.Burst()
}

func (f *fetcher) count(ctx context.Context, n int) {
	f.fetched(int64(n))
	if f.limiter != nil {
		_ = f.limiter.WaitN(ctx, n) // it fails only when ctx ends, and then so does the next read
	}
}

// jitter keeps a fleet from asking all at once.
func jitter(d time.Duration) time.Duration { return d*3/4 + rand.N(d/2) }

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
