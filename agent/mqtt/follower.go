package mqtt

import (
	"context"
	"errors"

	"github.com/pipit/pipit/agent/job"
)

// A follower turns one job's events into messages.
type follower struct {
	*Adapter
	request  job.Request
	placed   Signal
	sent     string // the digest of its message
	settle   settler
	accepted bool
	stored   bool
	seq      int
}

func (f *follower) run() {
	defer f.placed.Raise()
	id := f.request.ID
	result, err := f.o.Runner.Run(context.Background(), f.request, f.emit)
	switch {
	case errors.Is(err, job.ErrStopped), errors.Is(err, job.ErrUnderway):
	case err != nil:
		f.refuse(f.request, f.sent, err)
	case f.stored:
		f.o.Log.Info("job ended", "id", id, "status", result.Status)
	default:
		f.out.send(f.topic(resultLeaf), result)
	}
	if !f.accepted {
		f.settle(!errors.Is(err, job.ErrStopped))
	}
}

func (f *follower) emit(e job.Event) {
	switch e.Kind {
	case job.Placed:
		f.placed.Raise()
	case job.Accepted:
		f.accepted = true
		f.settle(true)
		f.report("accepted")
	case job.Running:
		f.seq = 0
		f.report("running")
	case job.Thought:
		f.stream(chunk{Thinking: e.Text})
	case job.Text:
		c := chunk{Text: e.Text}
		if e.Segment != nil {
			c.Start, c.End = &e.Segment.Start, &e.Segment.End
		}
		f.stream(c)
	case job.Stored:
		f.stored = true
		f.out.outboxFilled()
	}
}

func (f *follower) report(stage string) {
	s := status{ID: f.request.ID, Status: stage}
	if f.request.Pool != "" {
		s.Device = f.o.Topics.Device
	}
	f.out.send(f.topic(statusLeaf), s)
}

func (f *follower) stream(c chunk) {
	if !f.request.Stream {
		return
	}
	send := f.out.sendSoon
	if f.seq == 0 {
		send = f.out.send
	}
	c.ID, c.Seq = f.request.ID, f.seq
	f.seq++
	send(f.topic(streamLeaf), c)
}

func (f *follower) topic(leaf string) string {
	return f.o.Topics.via(f.request.Pool).job(f.request.ID, leaf)
}
