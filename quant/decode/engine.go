// Package decode is the generation loop. It batches concurrent generations over a model's
// sequences, feeds prompts in chunks, reuses cached prefixes, follows
// constraints, checks drafts and streams text.
package decode

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/pipit/pipit/quant/draft"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/sample"
)

// Model is what the loop needs of a loaded model. A row's logits must not depend on its batch.
type Model interface {
	Limits() model.Limits
	// Forward runs at most one span for each sequence.
	Forward(spans []model.Span)
	// Logits answers queries on the last Forward, with rows for the caller to modify until the next call.
	Logits(queries []model.Query) [][]float32
	// Resumable returns the last position, up to one that the sequence has reached, at which a span can start.
	Resumable(sequence, position int) int
	// Copy makes sequence to end with what from has stored up to position end, which
	// is Resumable. The two agree before first.
	Copy(to, from, first, end int)
	// Forget gives up what a sequence has stored, and the memory that holds it.
	Forget(sequence int)
	// Vector returns the vector code to sample with.
	Vector() sample.Vector
}

// Vocabulary turns generated tokens into text.
type Vocabulary interface {
	// Piece returns a token's bytes, which need not be whole characters.
	Piece(id int32) []byte
	// Ends reports whether a token ends the generation.
	Ends(id int32) bool
}

// Engine runs generations on one model, from a goroutine that sleeps when there are none.
type Engine struct {
	limits model.Limits
	jobs   chan *job // unbuffered, so waiting calls queue on it in order and can still withdraw
	quit   chan struct{}
	stop   func()
	loop   sync.WaitGroup

	forgetting atomic.Bool   // Forget was called
	wake       chan struct{} // ends the loop's sleep
}

// New starts an Engine, which has sole use of m and d until Close. d may be nil.
func New(m Model, v Vocabulary, d draft.Drafter) *Engine {
	e := &Engine{limits: m.Limits(), jobs: make(chan *job), quit: make(chan struct{}), wake: make(chan struct{}, 1)}
	e.stop = sync.OnceFunc(func() { close(e.quit) })
	b := newBatch(m, v, d)
	e.loop.Go(func() { e.run(b) })
	return e
}

// Footprint is the memory, in bytes, that an Engine holds with every sequence generating to the
// end of its context. It allows 32 bytes of text for each token.
func Footprint(l model.Limits) int64 {
	const (
		ids, chunk, penalty, text = 8, 16, 12, 32
		logprobs                  = 40 + 16*MaxAlternatives
		perToken                  = ids + chunk + penalty + text + logprobs
	)
	masks := int64(l.Sequences+guessesPerStep) * int64(l.Vocab/8+8)
	return sample.Footprint(l.Vocab) + masks + perToken*int64(l.Sequences)*int64(l.Context)
}

// Close fails every generation with ErrClosed, and returns once the model is no longer in use.
func (e *Engine) Close() {
	e.stop()
	e.loop.Wait()
}

// Forget drops the cached prefixes of the sequences that have no job, and returns their memory to
// the system. It does not wait: that happens after the current step, and before another job starts.
func (e *Engine) Forget() {
	e.forgetting.Store(true)
	select {
	case e.wake <- struct{}{}:
	default:
	}
}

// Generate runs r. Concurrent calls are batched; those beyond the model's sequences wait in order.
//
// If emit is not nil, it gets the text on the caller's goroutine, so a slow one delays nobody
// else. The chunks are whole characters, are cut by the tokens alone and join to Result.Text.
//
// Cancelling ctx takes effect within one step, and returns its cause with the Result so far.
// After any error, text that was still held back is left out of both chunks and Result: a later
// run of the same request repeats every chunk exactly.
func (e *Engine) Generate(ctx context.Context, r Request, emit func(text string)) (Result, error) {
	if err := r.validate(e.limits); err != nil {
		return Result{}, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // frees the sequence if emit panics
	j := newJob(ctx, r, e.limits, emit != nil)
	select {
	case e.jobs <- j:
	case <-ctx.Done():
		return Result{}, context.Cause(ctx)
	case <-e.quit:
		return Result{}, ErrClosed
	}
	for chunk := range j.chunks {
		emit(chunk)
	}
	return j.result, j.err
}

// run steps until the Engine is closed.
func (e *Engine) run(b *batch) {
	defer b.abort(ErrClosed)
	for {
		select {
		case <-e.quit:
			return
		default:
		}
		b.dropCancelled()
		j := e.next(b)
		if e.forgetting.Swap(false) {
			b.forgetIdle()
		}
		b.work(j)
	}
}

// next returns a waiting job if b has room for it. While b is empty, it sleeps until one comes.
func (e *Engine) next(b *batch) (j *job) {
	if len(b.running) == 0 {
		select {
		case j = <-e.jobs:
		case <-e.wake:
		case <-e.quit:
		}
	} else if b.hasRoom() {
		select {
		case j = <-e.jobs:
		default:
		}
	}
	return j
}
