// Package serial runs the jobs that boards send over serial ports, and answers them there.
package serial

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/firmware/link"
)

const (
	maxCalls    = 32 // unanswered jobs of one port
	maxRefusals = 32 // that wait for the port; more are dropped
	flushPoll   = 5 * time.Millisecond
)

// The codes that only a serial link has.
const (
	badCRC   job.Code = "bad_crc"
	stopping job.Code = "stopping"
)

// Adapter serves any number of ports.
type Adapter struct {
	Runner job.Runner
	Memory job.Memory
	Log    *slog.Logger

	unanswered atomic.Int32
}

// Flush waits up to limit for the replies of jobs that have ended.
func (a *Adapter) Flush(limit time.Duration) {
	for deadline := time.Now().Add(limit); a.unanswered.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(flushPoll)
	}
}

// A board is the far end of one session. Its jobs end with that.
type board struct {
	*Adapter
	session  *link.Session
	refusals chan link.Frame
	unnamed  int           // jobs that were given an id
	placed   chan struct{} // closed once the latest job has its place in the queue

	mu    sync.Mutex
	calls map[string]*call // by id
}

// Begin returns the handler of a session's lines. It never waits for the port or the queue.
func (a *Adapter) Begin(s *link.Session) link.Handler {
	b := &board{Adapter: a, session: s, refusals: make(chan link.Frame, maxRefusals), placed: make(chan struct{}), calls: map[string]*call{}}
	close(b.placed)
	go b.sendRefusals()
	return b.receive
}

func (b *board) receive(line link.Line) bool {
	frame, err := link.FindJob(line.Text)
	if frame.Text == nil || isReply(frame.Text) {
		return false
	}
	f := form{sealed: frame.Sealed, limit: noLimit}
	var r job.Request
	if err != nil { // nothing in the line can be trusted
		err = job.Errorf(badCRC, "%v", err)
		f.limit = leastLimit
	} else if r, err = b.read(frame.Text, line.Overlong, &f); err == nil {
		err = b.start(r, f, sha256.Sum256(line.Text))
	}
	if err != nil {
		b.refuse(f, err)
	}
	return true
}

// isReply knows even a damaged echo. To refuse it would cause the next.
func isReply(text []byte) bool {
	rest, named := bytes.CutPrefix(text, []byte(`{"id":"`))
	_, rest, _ = bytes.Cut(rest, []byte(`",`))
	return named && slices.ContainsFunc([]string{`"status":`, `"seq":`}, func(name string) bool { return bytes.HasPrefix(rest, []byte(name)) })
}

// read fills in as much of f as it can, so that a refusal reaches the board too.
func (b *board) read(text []byte, overlong bool, f *form) (job.Request, error) {
	text, formErr := f.take(text)
	if f.id = job.FindID(text); overlong {
		return job.Request{}, job.Errorf(job.TooLarge, "the line is over the limit of %d bytes; send less", link.MaxLine)
	}
	footprint := job.Footprint(text)
	if err := b.Memory.Reserve(footprint, 0); err != nil {
		return job.Request{}, err
	}
	defer b.Memory.Count(-footprint) // the runner counts the job from here on
	r, err := job.Parse(text)
	if err != nil {
		return r, err
	}
	if r.ID == "" {
		b.unnamed++
		r.ID = fmt.Sprint("line-", b.unnamed)
	}
	if r.Op == job.Generate && r.Seed == nil { // the queue's would follow from the id, which comes again
		r.Seed = job.Request{Op: r.Op, ID: rand.Text()}.Seeded().Seed
	}
	f.id, r.Transient = r.ID, true
	return r, errors.Join(formErr, f.check())
}

// start replaces an unanswered job of the same id: the board has reset or given up on it.
// If that is the same job and has sent nothing, it goes on, so that resending cannot starve it.
func (b *board) start(r job.Request, f form, sum [sha256.Size]byte) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch older := b.calls[r.ID]; {
	case older == nil && len(b.calls) >= maxCalls && (r.Op != job.Cancel || len(b.calls) >= 2*maxCalls):
		return job.Errorf(job.QueueFull, "this port has %d unanswered jobs; read their replies, then send this one again", len(b.calls))
	case older == nil:
	case older.sum == sum && !older.replying.Load():
		return nil
	default:
		older.drop()
	}
	c := newCall(b, r, f, sum)
	b.calls[r.ID] = c
	b.unanswered.Add(1)
	go c.run()
	return nil
}

func (b *board) forget(c *call) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.calls[c.id] == c {
		delete(b.calls, c.id)
	}
	b.unanswered.Add(-1)
}

func (b *board) refuse(f form, err error) {
	select {
	case b.refusals <- f.result(job.Refusal(f.id, err)):
		b.Log.Info("serial job refused", "id", f.id, "error", err)
	default:
	}
}

func (b *board) sendRefusals() {
	for ctx := b.session.Context(); ; {
		select {
		case frame := <-b.refusals:
			_ = b.session.Send(ctx, frame) // the log has it
		case <-ctx.Done():
			return
		}
	}
}
