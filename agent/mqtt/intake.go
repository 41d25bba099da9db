package mqtt

import (
	"context"
	"errors"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/job"
)

func (a *Adapter) handle(m broker.Message, ack func()) {
	settle := a.inOrder(ack)
	switch m.Topic {
	case a.o.Topics.jobs():
		a.receive(m, settle)
		return
	case a.o.Topics.probe():
		a.probed.Raise()
	}
	settle(true)
}

// inOrder returns a function that acknowledges a message, or leaves it to the
// broker to deliver again. MQTT wants acknowledgements in the order of arrival.
func (a *Adapter) inOrder(ack func()) (settle func(taken bool)) {
	before, done := a.lastAck, make(chan struct{})
	a.lastAck = done
	return func(taken bool) {
		go func() {
			defer close(done)
			if <-before; taken {
				ack()
			}
		}()
	}
}

func (a *Adapter) receive(m broker.Message, settle func(taken bool)) {
	if len(m.Payload) == 0 { // how a retained message is cleared
		settle(true)
		return
	}
	r, err := a.parse(m)
	if err != nil {
		a.refuse(r.ID, err)
		settle(true)
		return
	}
	a.start(r, settle)
}

func (a *Adapter) parse(m broker.Message) (job.Request, error) {
	if m.Retain {
		return job.Request{}, job.Errorf(job.RetainedJob,
			"a retained job does not run again; clear it with an empty retained message on %s, and send jobs without the retain flag", m.Topic)
	}
	r, err := job.Parse(m.Payload)
	if err == nil && r.ID == "" {
		err = job.Errorf(job.InvalidJob, `a job sent over MQTT needs an "id", which names the topic of its result`)
	}
	return r, err
}

func (a *Adapter) refuse(id string, err error) {
	a.o.Log.Info("job refused", "id", id, "code", job.AsError(err).Code)
	if id == "" {
		a.out.send(a.o.Topics.errors(), map[string]*job.Error{"error": job.AsError(err)})
		return
	}
	a.out.send(a.o.Topics.job(id, resultLeaf), job.Refusal(id, err))
}

// start returns once the job has its place, so that a cancel cannot overtake it.
func (a *Adapter) start(r job.Request, settle func(taken bool)) {
	f := &follower{Adapter: a, request: r, placed: NewSignal(), settle: settle}
	go f.run()
	<-f.placed
}

// A follower turns one job's events into messages.
type follower struct {
	*Adapter
	request  job.Request
	placed   Signal
	settle   func(taken bool)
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
		f.refuse(id, err)
	case f.stored:
		f.o.Log.Info("job ended", "id", id, "status", result.Status)
	default:
		f.out.send(f.o.Topics.job(id, resultLeaf), result)
	}
	if !f.accepted {
		f.settle(!errors.Is(err, job.ErrStopped))
	}
}

func (f *follower) emit(e job.Event) {
	id, topics := f.request.ID, f.o.Topics
	switch e.Kind {
	case job.Placed:
		f.placed.Raise()
	case job.Accepted:
		f.accepted = true
		f.settle(true)
		f.out.send(topics.job(id, statusLeaf), status{id, "accepted"})
	case job.Running:
		f.out.send(topics.job(id, statusLeaf), status{id, "running"})
	case job.Text:
		if f.request.Stream {
			f.out.send(topics.job(id, streamLeaf), chunk{id, f.seq, e.Text})
			f.seq++
		}
	case job.Stored:
		f.stored = true
		f.out.outboxFilled()
	}
}
