package mqtt

import (
	"errors"
	"slices"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/job"
)

// A settler acknowledges a message, or leaves it to the broker to deliver again.
type settler func(taken bool)

// An ackOrder keeps a connection's acknowledgements in the order of arrival, as MQTT wants.
type ackOrder struct {
	last chan struct{} // closed when the latest message has been dealt with
}

func newAckOrder() *ackOrder {
	o := &ackOrder{last: make(chan struct{})}
	close(o.last)
	return o
}

func (o *ackOrder) next(ack func()) settler {
	before, done := o.last, make(chan struct{})
	o.last = done
	return func(taken bool) {
		go func() {
			defer close(done)
			if <-before; taken {
				ack()
			}
		}()
	}
}

func (a *Adapter) handle(m broker.Message, settle settler) {
	topics := a.o.Topics
	switch pool := slices.IndexFunc(a.o.Pools, func(p string) bool { return m.Topic == topics.via(p).jobs() }); {
	case len(m.Payload) == 0: // how a retained message is cleared
	case m.Topic == topics.jobs():
		a.receive(m, "", settle)
		return
	case pool >= 0:
		a.receive(m, a.o.Pools[pool], settle)
		return
	case m.Topic == topics.probe():
		a.out.prober.hear(m.Payload)
	case m.Topic == topics.state() && a.twins.see(m):
		a.reportTwin()
	}
	settle(true)
}

func (a *Adapter) receive(m broker.Message, pool string, settle settler) {
	t, spooled := readTicket(m.Payload)
	if spooled {
		settle = a.o.Spool.settler(t, settle)
	}
	r, sent, err := a.read(m, t, spooled)
	if r.Pool = pool; err == nil {
		a.start(r, sent, settle)
		return
	}
	if !errors.Is(err, errHandled) {
		a.refuse(r, "", err)
	}
	settle(true)
}

// read returns a message's job, and the digest of its text.
func (a *Adapter) read(m broker.Message, t ticket, spooled bool) (r job.Request, sent string, err error) {
	if m.Retain {
		return r, "", job.Errorf(job.RetainedJob,
			"a retained job does not run again; clear it with an empty retained message on %s, and send jobs without the retain flag", m.Topic)
	}
	if !spooled {
		return parse(m.Payload)
	}
	payload, release, err := a.o.Spool.redeem(t)
	if err != nil {
		return job.Request{ID: t.id()}, "", err
	}
	defer release() // the runner counts the job from here on
	return parse(payload)
}

func parse(payload []byte) (r job.Request, sent string, err error) {
	if r, err = job.Parse(payload); err == nil && r.ID == "" {
		err = job.Errorf(job.InvalidJob, `a job sent over MQTT needs an "id", which names the topic of its result`)
	}
	return r, digest(payload), err
}

func (a *Adapter) refuse(r job.Request, sent string, err error) {
	refusal := reply{Result: job.Refusal(r.ID, err)}
	a.o.Log.Info("job refused", "id", r.ID, "code", refusal.Error.Code)
	if errors.Is(err, job.IDConflict) {
		refusal.Refused = sent
	}
	if r.ID != "" {
		a.out.send(a.o.Topics.via(r.Pool).job(r.ID, resultLeaf), refusal)
		return
	}
	a.out.send(a.o.Topics.errors(), errorReport{refusal.Error})
	if r.Pool != "" { // its sender cannot know which device to listen to
		a.out.send(a.o.Topics.via(r.Pool).errors(), errorReport{refusal.Error})
	}
}

// start returns once the job has its place, so that a cancel cannot overtake it.
func (a *Adapter) start(r job.Request, sent string, settle settler) {
	f := &follower{Adapter: a, request: r, sent: sent, placed: NewSignal(), settle: settle}
	go f.run()
	<-f.placed
}
