package serial

import (
	"context"
	"crypto/sha256"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/firmware/link"
)

// A call is one job, from its line to its last reply.
type call struct {
	form
	board    *board
	request  job.Request
	sum      [sha256.Size]byte // of its line
	target   *call             // of a cancel, if that was unanswered
	before   <-chan struct{}   // closed once the job before it has its place
	place    func()
	replying atomic.Bool

	wanted context.Context // ends with drop, after which nothing more is sent
	drop   context.CancelFunc
	work   context.Context // ends with cancel too
	cancel context.CancelFunc

	mu     sync.Mutex
	unsent []byte        // text to stream; it piles up while the port is busy
	news   chan struct{} // holds a value if there may be some
}

// newCall needs b.mu.
func newCall(b *board, r job.Request, f form, sum [sha256.Size]byte) *call {
	placed := make(chan struct{})
	c := &call{form: f, board: b, request: r, sum: sum, target: b.calls[r.Target], before: b.placed, news: make(chan struct{}, 1)}
	c.place, b.placed = sync.OnceFunc(func() { close(placed) }), placed
	c.whole = r.Constraint != nil
	c.wanted, c.drop = context.WithCancel(b.session.Context())
	c.work, c.cancel = context.WithCancel(c.wanted)
	return c
}

func (c *call) run() {
	defer c.drop()
	defer c.board.forget(c)
	var result job.Result
	ended := make(chan struct{})
	go func() { defer close(ended); result = c.execute() }()
	c.stream(ended)
	frame := c.result(result)
	c.board.Memory.Count(int64(cap(frame.Text)))
	defer c.board.Memory.Count(-int64(cap(frame.Text)))
	c.send(frame)
}

func (c *call) execute() job.Result {
	<-c.before
	defer c.place()
	if c.request.Op == job.Cancel {
		c.place()
		return job.Result{}.Ended(c.id, c.cancelTarget())
	}
	r := c.request
	c.request = job.Request{} // its memory is counted only while it runs
	result, err := c.board.Runner.Run(c.work, r, func(e job.Event) { c.note(e, r.Stream) })
	switch {
	case errors.Is(err, job.ErrStopped):
		return job.Refusal(c.id, job.Errorf(stopping, "the agent is stopping; send the job again once it is back"))
	case err != nil && c.work.Err() != nil:
		return result.Ended(c.id, job.ErrCancelled)
	case err != nil:
		return job.Refusal(c.id, err)
	}
	return result
}

// cancelTarget reaches only the port's own jobs, whose ids mean nothing elsewhere.
func (c *call) cancelTarget() error {
	if c.target == nil {
		return job.Errorf(job.UnknownJob, `this port has no unanswered job %q to cancel; check "target"`, c.request.Target)
	}
	c.target.cancel()
	<-c.target.wanted.Done()
	return nil
}

func (c *call) note(e job.Event, streamed bool) {
	if c.place(); e.Kind != job.Text || !streamed {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unsent = append(c.unsent, e.Text...)
	select {
	case c.news <- struct{}{}:
	default:
	}
}

// stream sends text until the job has ended and none is left.
func (c *call) stream(ended <-chan struct{}) {
	for last := false; !last; {
		select {
		case <-c.news:
		case <-ended:
			last = true
		}
		for text := c.takeUnsent(); text != "" && c.wanted.Err() == nil; c.chunks++ {
			var frame link.Frame
			frame, text = c.chunk(text)
			c.send(frame)
		}
	}
}

func (c *call) takeUnsent() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	text := string(c.unsent)
	c.unsent = nil
	return text
}

// send gives the job up if the port does not take a line.
func (c *call) send(frame link.Frame) {
	c.replying.Store(true)
	if err := c.board.session.Send(c.wanted, frame); err != nil && c.wanted.Err() == nil {
		c.board.Log.Warn("a serial job's reply was not sent", "id", c.id, "error", err)
		c.drop()
	}
}
