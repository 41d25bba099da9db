package decode

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pipit/pipit/quant/constrain"
	"github.com/pipit/pipit/quant/draft"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/sample"
)

// batch is the running jobs. It belongs to the Engine's goroutine.
type batch struct {
	model      Model
	vocabulary Vocabulary
	drafter    draft.Drafter // or nil
	limits     model.Limits
	sampler    *sample.Sampler
	slots      []slot
	running    []*slot
	started    int64
	costs      costs
	forced     []int32 // scratch

	// Of the current step:
	active  []*slot // those that have a span
	spans   []model.Span
	tokens  int // that the jobs need, and the guesses so far
	stood   int // guesses of the step before that the model now takes for good
	choices []choice
	masks   []constrain.Mask // the memory of the choices', by index
	asked   []choice
	queries []model.Query
}

func newBatch(m Model, v Vocabulary, d draft.Drafter) *batch {
	l := m.Limits()
	b := &batch{model: m, vocabulary: v, drafter: d, limits: l, sampler: sample.New(m.Vector(), l.Vocab)}
	b.costs.redo = l.Redo
	b.masks = make([]constrain.Mask, l.Sequences+guessesPerStep)
	for i := range l.Sequences {
		b.slots = append(b.slots, slot{sequence: i, tokens: make([]int32, 0, l.Context)})
	}
	return b
}

// hasRoom reports whether one more job would have a sequence, and a token in every step.
func (b *batch) hasRoom() bool {
	return len(b.running) < min(b.limits.Sequences, b.limits.Batch)
}

// work starts j, or without one takes a step.
func (b *batch) work(j *job) {
	defer func() {
		if cause := recover(); cause != nil {
			b.abort(fmt.Errorf("%w: %v", ErrFault, cause))
		}
	}()
	if j != nil {
		b.start(j)
	} else if len(b.running) > 0 {
		b.step()
	}
}

func (b *batch) start(j *job) {
	s := b.bestSlot(j.Prompt)
	b.started++
	j.parted, s.stored = b.parting(j.Prompt), b.reusable(s, j.Prompt)
	s.marks.cut(s.stored)
	s.tokens, s.lastUse, s.job = append(s.tokens[:0], j.Prompt...), b.started, j
	b.running = append(b.running, s)
	j.began = time.Now()
	b.force(s)
}

func (b *batch) finish(s *slot, err error) {
	i := slices.Index(b.running, s)
	b.running = slices.Delete(b.running, i, i+1)
	if b.drafts(s) {
		b.drafter.Finish(s.sequence, s.job.result.Tokens)
		b.costs.spend(s.job.setup)
	}
	s.job.finish(err)
	s.job, s.reach, s.stood = nil, 0, 0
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
			if b.drafter != nil {
				b.drafter.Forget(s.sequence)
			}
		}
	}
}

// step runs the model once, and gives at least one token to each job that has no prompt left.
func (b *batch) step() {
	tokens := b.plan()
	began := time.Now()
	b.model.Forward(b.spans)
	b.verify()
	took := time.Since(began)
	b.costs.record(tokens, took-min(b.costs.redoing(b.stood), took/2))
	clear(b.spans) // they hold on to the jobs' embeddings
}
