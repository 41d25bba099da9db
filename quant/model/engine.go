package model

import (
	"context"
	"iter"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/packing"
)

const (
	// fewTokens or fewer make a decoding step, which memory bounds rather than arithmetic.
	fewTokens = packing.Tile
	// chunkTokens at most go through an encoder's projection at a time, so that their inputs stay in the L2 cache.
	chunkTokens = 256
	// maxParts matrices make a projection, and each may need its own encoding of the input.
	maxParts = 4
)

// engine is what every network runs on: the kernels, the threads, the memory, and the
// state of the projection under way. Its jobs are bound once, so that a pass allocates nothing.
type engine struct {
	tier  *kernel.Tier
	pool  *kernel.Pool
	arena *kernel.Arena

	count   int // of the tokens that are being worked on
	threads int // that work on them
	product

	needs   needs
	inputs  [maxParts][]byte // a projection's input in each of its encodings
	wide    []byte           // the input of a feed-forward layer's down matrix
	branch  kernel.Rows      // a result on its way to a norm, and then the stream
	workers []scratch
	steps   struct{ encode, multiply, activate, join func(task, worker int) }
}

// needs is the most that any projection asks of the engine's buffers.
type needs struct {
	inputs       [maxParts]int // bytes
	wide         int           // bytes
	normed, gate int           // floats
}

// scratch belongs to one of the pool's threads.
type scratch struct {
	panel            []byte
	normed, gate, up []float32
}

// allocator takes all of a network's memory from its engine's arena, which may be one that only counts.
// It lays out the weights, states what it will run with expect, and calls reserve. It sets no Footprint.Scratch.
type allocator func(l *loader) Footprint

// measure lays a network out on an arena that only counts.
func (e *engine) measure(c *checkpoint.Checkpoint, tier *kernel.Tier, pool *kernel.Pool, allocate allocator) Footprint {
	*e = engine{tier: tier, pool: pool, arena: &kernel.Arena{}}
	l := newLoader(c, tier, e.arena)
	f := allocate(l)
	f.Scratch = e.arena.Used() - f.Weights - f.KV + l.bufferBytes(pool.Threads())
	return f
}

// load measures a network, lays it out again on an arena of that size, and reads its weights.
func (e *engine) load(c *checkpoint.Checkpoint, tier *kernel.Tier, pool *kernel.Pool, allocate allocator) (err error) {
	if e.arena, err = kernel.NewArena(e.measure(c, tier, pool, allocate).Total()); err != nil {
		return err
	}
	l := newLoader(c, tier, e.arena)
	allocate(l)
	if err = l.read(pool.Threads()); err != nil {
		e.arena.Close()
	}
	return err
}

// expect makes room for so many tokens at once in each projection.
func (e *engine) expect(tokens int, projections ...*projection) {
	for _, p := range projections {
		e.needs.normed = max(e.needs.normed, p.parts[0].Cols)
		for i, encoding := range p.encodings {
			e.needs.inputs[i] = max(e.needs.inputs[i], encoding.Bytes(tokens, p.parts[0].Cols))
		}
	}
}

// expectFeedForward is expect for a feed-forward layer.
func (e *engine) expectFeedForward(tokens int, f *feedForward) {
	down := &f.down.parts[0]
	e.expect(tokens, &f.up)
	e.needs.wide = max(e.needs.wide, down.Encoding().Bytes(tokens, down.Cols))
	e.needs.gate = max(e.needs.gate, tokens*taskRows, fewTokens*down.Cols)
}

// expectBlock is expect for all of a layer.
func (e *engine) expectBlock(tokens int, b *block) {
	e.expect(tokens, &b.qkv, &b.output)
	e.expectFeedForward(tokens, &b.ffn)
}

// reserve takes the buffers that the calls of expect have asked for.
func (e *engine) reserve() {
	a, n := e.arena, &e.needs
	for i, size := range n.inputs {
		e.inputs[i] = a.Bytes(int64(size))
	}
	e.wide, e.workers = a.Bytes(int64(n.wide)), nil
	for range e.pool.Threads() {
		e.workers = append(e.workers, scratch{a.Bytes(kernel.ScratchBytes), a.Floats(n.normed), a.Floats(n.gate), a.Floats(n.gate)})
	}
	e.threads = e.pool.Threads()
	e.steps.encode, e.steps.multiply, e.steps.activate, e.steps.join = e.encodeTask, e.multiplyTask, e.activateTask, e.joinTask
}

// run needs the pool's lock, as does everything that calls it.
func (e *engine) run(tasks int, job func(task, worker int)) { e.pool.Run(e.threads, tasks, job) }

// pause gives other models a turn on the pool, and reports whether the work has been cancelled.
func (e *engine) pause(ctx context.Context) error {
	e.pool.Unlock()
	defer e.pool.Lock()
	return context.Cause(ctx)
}

// chunks cuts tokens into nearly equal runs of at most chunkTokens. It sets count for each, and yields its first.
func (e *engine) chunks(tokens int) iter.Seq[int] {
	return func(yield func(int) bool) {
		parts := max(1, (tokens+chunkTokens-1)/chunkTokens)
		size := kernel.RoundUp((tokens+parts-1)/parts, packing.Tile)
		for first := 0; first < tokens; first += size {
			if e.count = min(size, tokens-first); !yield(first) {
				return
			}
		}
	}
}
