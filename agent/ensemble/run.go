package ensemble

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"sync"

	"github.com/pipit/pipit/agent/job"
)

// A run is one job on a graph.
//
// Each item of a stream has a frame, which holds its values and fires the
// stream's steps. Frames retire in order. Only a stream's oldest frame may start
// a stream of its own, so that each stream has one producer at a time, and its
// window bounds the work at each of its steps. The oldest frames never wait for
// memory, and link has made sure that they never wait for their producers: that
// is why a run cannot deadlock.
type run struct {
	request job.Request
	runner  job.Runner
	ctx     context.Context
	fail    context.CancelCauseFunc
	firings sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond // for producers that wait
	lanes   []lane    // by stream
	memory  budget
	answer  *answer
	done    bool
}

// run fires the graph's steps through runner, and returns when none is running.
//
// The runner's emit may block for any time, since that is how a producer waits.
// While it does, the runner must hold nothing that another job needs in order to
// finish, on that model or any other.
func (g *Graph) run(ctx context.Context, r job.Request, arguments values, runner job.Runner, answer *answer) (job.Result, error) {
	x := &run{request: r, runner: runner, answer: answer}
	for _, s := range g.streams {
		x.lanes = append(x.lanes, lane{stream: s})
	}
	x.changed.L = &x.mu
	x.ctx, x.fail = context.WithCancelCause(ctx)
	defer x.fail(nil)
	defer context.AfterFunc(x.ctx, func() { x.update(func() {}) })()
	x.update(func() {
		root := x.open(g.root(), nil)
		for _, in := range g.inputs {
			// They are counted with the job itself, not in the budget.
			root.slots[in.wire.slot] = slot{value: arguments[in.name], set: true, uses: in.wire.uses}
		}
		clear(arguments)
	})
	x.firings.Wait()
	x.mu.Lock()
	defer x.mu.Unlock()
	if !x.done {
		return answer.partial(r), context.Cause(x.ctx)
	}
	return answer.complete(r), nil
}

// update makes a change, and then all that follow from it.
func (x *run) update(change func()) {
	x.mu.Lock()
	defer x.mu.Unlock()
	change()
	x.advance()
}

func (x *run) advance() {
	defer x.changed.Broadcast()
	// Inner streams come later, and their end may complete an outer frame.
	for i := len(x.lanes) - 1; i >= 0; i-- {
		x.retire(&x.lanes[i])
	}
	for i := range x.lanes {
		for at, f := range x.lanes[i].frames {
			if !x.startReady(f, at == 0) {
				break
			}
		}
	}
}

// startReady starts the frame's steps that can, and reports whether later frames may try.
func (x *run) startReady(f *frame, oldest bool) bool {
	for i := 0; i < len(f.pending); {
		s := f.pending[i]
		if !f.has(s.inputs) || s.emits != nil && !oldest {
			i++
			continue
		}
		inputs := f.values(s.inputs)
		room := firingBytes + s.room(inputs)
		if !oldest && !x.memory.spares(room) || !x.charge(room, s) {
			return false
		}
		f.pending = append(f.pending[:i], f.pending[i+1:]...)
		x.start(f, s, inputs, room)
	}
	return true
}

// charge takes memory for a step, and reports whether the job goes on.
func (x *run) charge(bytes int64, s *step) bool {
	if err := x.memory.take(bytes); err != nil {
		x.fail(within(s.label, err))
	}
	return x.ctx.Err() == nil
}

func (x *run) start(f *frame, s *step, inputs values, room int64) {
	fired := &firing{inputs: inputs, seed: x.seed(f, s), job: &x.request, runner: x.runner}
	if s.emits != nil {
		x.lanes[s.emits.index].origin, x.lanes[s.emits.index].flowing = f, true
		f.unfinished++
		fired.respond = func(response values) error { return x.respond(f, s, response) }
	}
	if x.answer.shows(s) {
		fired.show = x.show
	}
	x.firings.Go(func() {
		outputs, err := s.run(x.ctx, fired)
		if err != nil {
			x.fail(within(s.label, err)) // unless something else has failed first, and caused this
		}
		x.update(func() {
			x.memory.give(room)
			if x.answer.count(fired.result); err == nil {
				x.finish(f, s, outputs)
			}
		})
	})
}

// seed follows from the job's, the step and the item, and not from timing.
func (x *run) seed(f *frame, s *step) uint64 {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %s", job.Or(x.request.Seed, 0), f.index, s.identity))
	return binary.BigEndian.Uint64(sum[:]) >> 11
}

func (x *run) show(text string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.answer.show(text)
}

// respond adds an item to the stream of s, when that has room.
func (x *run) respond(origin *frame, s *step, response values) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	bytes := frameBytes(s.emits)
	for _, v := range response {
		bytes += v.size()
	}
	for l := &x.lanes[s.emits.index]; x.ctx.Err() == nil && len(l.frames) > 0 && (len(l.frames) == s.emits.window || !x.memory.spares(bytes)); {
		x.changed.Wait()
	}
	if x.charge(frameBytes(s.emits), s) {
		x.store(x.open(s.emits, origin), s, response)
		x.advance()
	}
	return context.Cause(x.ctx)
}

func (x *run) finish(f *frame, s *step, outputs values) {
	for _, w := range s.inputs {
		if w.stream == f.stream {
			x.release(f, w)
		}
	}
	x.store(f, s, outputs)
	if f.unfinished--; s.emits != nil {
		x.lanes[s.emits.index].flowing = false
	}
}
