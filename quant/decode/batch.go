package decode

import (
	"context"
	"fmt"
	"slices"

	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/sample"
)

// sharedChunk is the size in tokens of a step that other jobs' streams are waiting on.
// It is enough for the matrix kernels to run near full speed, and costs a few tokens' time.
const sharedChunk = 32

// batch is the running jobs. It belongs to the Engine's goroutine.
type batch struct {
	model      Model
	vocabulary Vocabulary
	limits     model.Limits
	sampler    *sample.Sampler
	slots      []slot
	running    []*slot
	started    int64

	// Of the current step:
	spans []model.Span
	ready []*slot       // those that get a token
	rows  []model.Query // where their logits are
}

func newBatch(m Model, v Vocabulary) *batch {
	l := m.Limits()
	b := &batch{model: m, vocabulary: v, limits: l, sampler: sample.New(m.Vector(), l.Vocab)}
	for i := range l.Sequences {
		b.slots = append(b.slots, slot{sequence: i, tokens: make([]int32, 0, l.Context)})
	}
	return b
}

// hasRoom reports whether one more job would have a sequence, and a token in every step.
func (b *batch) hasRoom() bool {
	return len(b.running) < min(b.limits.Sequences, b.limits.Batch)
}

func (b *batch) start(j *job) {
	s := bestSlot(b.slots, j.Prompt)
	reused := s.reusable(j.Prompt)
	b.started++
	s.tokens, s.stored, s.lastUse, s.job = append(s.tokens[:0], j.Prompt...), reused, b.started, j
	b.running = append(b.running, s)
	j.start(reused)
}

func (b *batch) finish(s *slot, err error) {
	i := slices.Index(b.running, s)
	b.running = slices.Delete(b.running, i, i+1)
	s.job.finish(err)
	s.job = nil
}

// fail ends a job whose stored state can no longer be trusted.
func (b *batch) fail(s *slot, err error) {
	s.stored = 0
	b.finish(s, err)
}

func (b *batch) abort(err error) {
	for len(b.running) > 0 {
		b.fail(b.running[0], err)
	}
}

func (b *batch) dropCancelled() {
	for _, s := range slices.Backward(b.running) {
		if ctx := s.job.ctx; ctx.Err() != nil {
			b.finish(s, context.Cause(ctx))
		}
	}
}

func (b *batch) forgetIdle() {
	for i := range b.slots {
		if s := &b.slots[i]; s.job == nil && len(s.tokens) > 0 {
			s.tokens, s.stored = s.tokens[:0], 0
			b.model.Forget(s.sequence)
		}
	}
}

// step runs the model once, and gives a token to each job that has no prompt left.
func (b *batch) step() {
	defer func() {
		if cause := recover(); cause != nil {
			b.abort(fmt.Errorf("the model failed while generating: %v", cause))
		}
	}()
	b.plan()
	b.model.Forward(b.spans)
	for from := 0; from < len(b.ready); from += b.limits.Outputs {
		to := min(from+b.limits.Outputs, len(b.ready))
		for i, logits := range b.model.Logits(b.rows[from:to]) {
			b.advance(b.ready[from+i], logits)
		}
	}
}

// plan shares the step's tokens evenly. Jobs that need few go first and leave the rest to others.
func (b *batch) plan() {
	slices.SortStableFunc(b.running, func(x, y *slot) int { return len(x.pending()) - len(y.pending()) })
	b.spans, b.ready, b.rows = b.spans[:0], b.ready[:0], b.rows[:0]
	budget, used := b.budget(), 0
	for i, s := range b.running {
		n := min(len(s.pending()), (budget-used)/(len(b.running)-i))
		b.spans = append(b.spans, model.Span{Sequence: s.sequence, Position: s.stored, Tokens: s.pending()[:n]})
		s.stored += n
		used += n
		if len(s.pending()) == 0 {
			b.ready, b.rows = append(b.ready, s), append(b.rows, model.Query{Row: used - 1})
		}
	}
}

// budget is the most tokens in this step; there is at least one for each job.
func (b *batch) budget() int {
	if slices.ContainsFunc(b.running, func(s *slot) bool { return s.job.generating() }) {
		return min(b.limits.Batch, max(sharedChunk, 2*len(b.running)))
	}
	return b.limits.Batch
}

func (b *batch) advance(s *slot, logits []float32) {
	token, err := s.job.choose(b.sampler, logits, len(s.tokens))
	if err != nil {
		b.fail(s, err)
		return
	}
	s.tokens = append(s.tokens, token)
	if done := s.job.accept(token, b.vocabulary); done {
		b.finish(s, nil)
	}
}
