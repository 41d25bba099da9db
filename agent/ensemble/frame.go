package ensemble

import "slices"

// A lane is the state of a stream during a run.
type lane struct {
	frames  []*frame // oldest first
	opened  uint64   // frames so far
	origin  *frame   // in which its producer fired, until its last item has retired
	flowing bool     // the producer is running
	stream  *stream
}

// A frame is one item of a stream.
type frame struct {
	stream     *stream
	outer      *frame
	index      uint64
	slots      []slot
	pending    []*step // not started
	unfinished int     // steps, and streams that they have started
}

// A slot is the place of a wire's value.
type slot struct {
	value
	set     bool
	uses    int   // still to come
	charged int64 // bytes
}

func (x *run) open(s *stream, outer *frame) *frame {
	l := &x.lanes[s.index]
	f := &frame{stream: s, outer: outer, index: l.opened, slots: make([]slot, len(s.wires)), pending: slices.Clone(s.steps), unfinished: len(s.steps)}
	for i, w := range s.wires {
		f.slots[i].uses = w.uses
	}
	l.frames = append(l.frames, f)
	l.opened++
	return f
}

// slot returns the place of w, in f or in a frame that f arose from.
func (f *frame) slot(w *wire) *slot {
	for f.stream != w.stream {
		f = f.outer
	}
	return &f.slots[w.slot]
}

func (f *frame) has(wires map[string]*wire) bool {
	for _, w := range wires {
		if !f.slot(w).set {
			return false
		}
	}
	return true
}

func (f *frame) values(wires map[string]*wire) values {
	all := make(values, len(wires))
	for key, w := range wires {
		all[key] = f.slot(w).value
	}
	return all
}

// store keeps those outputs of s that belong to f's stream and have a use.
func (x *run) store(f *frame, s *step, outputs values) {
	for key, w := range s.outputs {
		if w.stream != f.stream {
			continue
		}
		if at := f.slot(w); at.uses > 0 {
			at.value, at.set, at.charged = outputs[key], true, outputs[key].size()
			x.charge(at.charged, s)
		}
	}
}

// release ends one use of a value, and frees it after the last.
func (x *run) release(f *frame, w *wire) {
	at := f.slot(w)
	if at.uses--; at.uses == 0 {
		x.memory.give(at.charged)
		*at = slot{}
	}
}

// retire ends the lane's finished frames in order, and then the stream if it has run dry.
func (x *run) retire(l *lane) {
	for x.ctx.Err() == nil && len(l.frames) > 0 && l.frames[0].unfinished == 0 {
		x.close(l.frames[0])
		l.frames = slices.Delete(l.frames, 0, 1)
	}
	if l.origin == nil || l.flowing || len(l.frames) > 0 {
		return
	}
	for _, w := range l.stream.holds {
		x.release(l.origin, w)
	}
	l.origin.unfinished--
	l.origin = nil
}

// close passes a frame's outputs on to the answer.
func (x *run) close(f *frame) {
	for i, out := range x.answer.ports {
		if out.wire.stream != f.stream {
			continue
		}
		if err := x.answer.add(i, f.slot(out.wire).value); err != nil {
			x.fail(err)
			return
		}
		x.release(f, out.wire)
	}
	if x.done = f.outer == nil; !x.done {
		x.memory.give(frameBytes(f.stream))
	}
}
