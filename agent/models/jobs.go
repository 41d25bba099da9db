package models

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/quant/constrain"
	"github.com/pipit/pipit/store"
)

// A cost is the memory of a job, in bytes: while it is unfinished, and further while it runs.
type cost struct{ waiting, running int64 }

// costOf bounds a job on a model with the given context.
func costOf(r job.Request, context int) cost {
	const (
		perJob        = 24 << 10 // a goroutine's stack and the queue's entry
		heldPerByte   = 3        // the message, the request and the journal's copy
		usedPerByte   = 24       // the template's copies, a token for each byte, and regrowth
		heldPerMedium = 4        // a byte of media: itself, and as base64 in the message and the journal's copy
		usedPerJSON   = 200      // a byte of tools or calls, as the template's values and text
		heldPerItem   = 256
		usedPerItem   = 1 << 10
		perToken      = 256 // ids, text and chunks, through to the broker
		perLogprob    = 512 // three structs, and its JSON through to the broker
	)
	s := r.Size()
	pixels, _ := decodedBytes(r) // an image without a header is refused, not decoded
	tokens := int64(min(int(job.Or(r.MaxTokens, defaultMaxTokens)), context))
	logprobs := tokens * int64(job.Or(r.Logprobs, -1)+1)
	return cost{
		waiting: perJob + heldPerByte*(s.Text+s.JSON+s.Grammar) + heldPerMedium*s.Media + heldPerItem*s.Items,
		running: usedPerByte*s.Text + usedPerJSON*s.JSON + usedPerItem*s.Items + perToken*tokens + perLogprob*logprobs + constraintCost(r, s) + pixels,
	}
}

// constraintCost bounds a running job's grammar, and what it is compiled from.
func constraintCost(r job.Request, s job.Size) int64 {
	const vocab = 1 << 18 // as large as any; it sizes only a few masks
	if !r.Constrained() {
		return 0
	}
	return constrain.ConstraintFootprint(vocab) + constrain.SourceFootprint*(s.Grammar+s.JSON)
}

// A ledger counts the memory of unfinished jobs. It always leaves room for the
// costliest of them to run.
type ledger struct {
	waiting, running int64
	toRun            map[int64]int // how many jobs have each running cost
	freed            chan struct{} // closed and replaced when running falls
}

func newLedger() ledger { return ledger{toRun: map[int64]int{}, freed: make(chan struct{})} }

func (l *ledger) total() int64 {
	return l.waiting + slices.Max(slices.AppendSeq([]int64{l.running}, maps.Keys(l.toRun)))
}

// Metered returns queue with its jobs counted against the budget, from their
// arrival to their result. Pin then refuses those for which there is no room.
func (m *Models) Metered(queue job.Runner) job.Runner { return metered{m, queue} }

type metered struct {
	models *Models
	queue  job.Runner
}

func (q metered) Run(ctx context.Context, r job.Request, emit func(job.Event)) (job.Result, error) {
	m := q.models
	c := costOf(r, m.likelyContext())
	m.mu.Lock()
	m.jobs.add(c, 1)
	m.mu.Unlock()
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.jobs.add(c, -1)
	}()
	return q.queue.Run(ctx, r, emit)
}

func (l *ledger) add(c cost, jobs int) {
	l.waiting += int64(jobs) * c.waiting
	if l.toRun[c.running] += jobs; l.toRun[c.running] == 0 {
		delete(l.toRun, c.running)
	}
}

// likelyContext stands in for the context that a waiting job will meet.
func (m *Models) likelyContext() (context int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, in := range m.loaded {
		if in.Engine != nil {
			context = max(context, in.plan.Context)
		}
	}
	return cmp.Or(context, load.DefaultContext)
}

// checkRoom refuses a new job that the budget has no room for, or none yet. Jobs
// leave room for the weights of a model that has yet to be loaded.
func (m *Models) checkRoom(r job.Request, manifest store.Manifest) error {
	if _, err := decodedBytes(r); err != nil {
		return err
	}
	c := costOf(r, m.likelyContext())
	m.mu.Lock()
	defer m.mu.Unlock()
	use, weights := m.use(nil), int64(0)
	if ref := manifest.Ref(); !slices.ContainsFunc(use.Models, func(h load.Holder) bool { return h.Name == ref }) {
		weights = max(manifest.Size-m.device.Need(use).OtherModels, 0)
	}
	room := m.device.JobRoom(m.recentBudget(), use, weights)
	switch {
	case c.waiting+c.running > room:
		return m.tooCostly(c, room)
	case use.Jobs > room:
		return job.Errorf(job.QueueFull, "the queue holds all the jobs that fit in %s of memory; send this one again later", load.Size(room))
	}
	return nil
}

func (m *Models) tooCostly(c cost, room int64) error {
	available := m.budget.Available
	return noMemory(available+c.waiting+c.running-room, available,
		`send less text or smaller media, simplify the constraint or tools, lower "max_tokens" or "logprobs", or leave more memory free with a smaller context or fewer models`)
}

// startWork takes a job's running cost, after waiting for other jobs to give theirs back if need be.
func (m *Models) startWork(ctx context.Context, c cost) (done func(), err error) {
	noteWork(ctx, c)
	for {
		freed, err := m.tryWork(c)
		if freed == nil {
			return func() { m.endWork(c) }, err
		}
		select {
		case <-freed:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// tryWork returns a channel if the job must wait.
func (m *Models) tryWork(c cost) (freed <-chan struct{}, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch room := m.device.JobRoom(m.recentBudget(), m.use(nil), 0); {
	case c.waiting+c.running > room:
		return nil, m.tooCostly(c, room)
	case m.jobs.running > 0 && m.jobs.waiting+m.jobs.running+c.running > room:
		return m.jobs.freed, nil
	}
	m.jobs.running += c.running
	return nil, nil
}

func (m *Models) endWork(c cost) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.jobs.running -= c.running
	close(m.jobs.freed)
	m.jobs.freed = make(chan struct{})
}
