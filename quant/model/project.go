package model

import (
	"github.com/pipit/pipit/quant/kernel"
)

// A task should be long enough to hide the cost of taking it, and short enough that
// nobody waits long for the last one.
const (
	taskBytes      = 40 << 10 // of weights, in a decoding step
	taskRows       = 64       // at most, in a larger batch
	tasksPerThread = 16       // at least, in a larger batch
)

// product is the multiplication under way.
type product struct {
	of       *projection
	from, to kernel.Rows
	mode     kernel.Mode

	active    []linear
	encoded   [maxParts]kernel.Input // by the index of the encoding
	ffn       *feedForward
	activated kernel.Input
	division
}

// division cuts rows into tasks of nearly equal size, in units.
type division struct{ unit, units, tasks int }

// rows returns a task's first row and its end, which may lie past the last row.
func (d division) rows(task int) (first, end int) {
	return task * d.units / d.tasks * d.unit, (task + 1) * d.units / d.tasks * d.unit
}

// project multiplies count rows of from by some parts of a projection.
func (e *engine) project(p *projection, parts []linear, from, to kernel.Rows, mode kernel.Mode) {
	e.encode(p, from)
	e.multiply(parts, to, mode)
}

// projectAll is project for any number of tokens, of which it takes up to chunkTokens at once. It replaces what to held.
func (e *engine) projectAll(p *projection, parts []linear, tokens int, from, to kernel.Rows) {
	for first := range e.chunks(tokens) {
		e.project(p, parts, from.From(first, 0), to.From(first, 0), kernel.Replace)
	}
}

func (e *engine) encode(p *projection, from kernel.Rows) {
	e.of, e.from = p, from
	for i, encoding := range p.encodings {
		e.encoded[i] = encoding.Input(e.inputs[i], p.parts[0].Cols)
	}
	e.run(e.count, e.steps.encode)
}

func (e *engine) encodeTask(token, worker int) {
	x, normed := e.from.Row(token, e.of.parts[0].Cols), e.workers[worker].normed
	if e.of.inPlace {
		normed = x
	}
	x = e.of.norm.apply(e.tier, normed, x)
	if e.of.balance != nil {
		x = append(e.workers[worker].normed[:0], x...)
		e.tier.ScaleColumns(kernel.Rows{Data: x}, 1, e.of.balance)
	}
	for i := range e.of.encodings {
		e.encoded[i].Set(token, 0, x)
	}
}

// divide cuts rows that hold so many bytes into the same number of tasks for each thread.
func (e *engine) divide(rows, unit int, bytes int64) {
	tasks := max((rows+taskRows-1)/taskRows, e.threads*tasksPerThread)
	if e.count <= fewTokens {
		tasks = int(bytes/taskBytes) + 1
	}
	units := (rows + unit - 1) / unit
	e.division = division{unit, units, min(units, kernel.RoundUp(tasks, e.threads))}
}

func (e *engine) multiply(parts []linear, to kernel.Rows, mode kernel.Mode) {
	e.active, e.to, e.mode = parts, to, mode
	last := &parts[len(parts)-1]
	rows := last.col + last.Rows - parts[0].col
	e.divide(rows, kernel.RowAlign, last.Bytes(rows, last.Cols))
	e.run(e.tasks, e.steps.multiply)
}

func (e *engine) multiplyTask(task, worker int) {
	first, end := e.rows(task)
	for i := range e.active {
		part := &e.active[i]
		if from := max(first, 0); from < min(end, part.Rows) {
			e.apply(part, from, end, e.count, e.to.From(0, part.col+from), e.mode, &e.workers[worker])
		}
		first, end = first-part.Rows, end-part.Rows
	}
}

// apply computes some rows of a part, for the first tokens.
func (e *engine) apply(part *linear, first, end, tokens int, to kernel.Rows, mode kernel.Mode, s *scratch) {
	rows := part.Slice(first, end-first)
	rows.Mul(to, mode, &e.encoded[part.input], tokens, s.panel)
	if part.bias != nil {
		e.tier.AddBias(to, tokens, part.bias[first:][:kernel.RoundUp(rows.Rows, kernel.RowAlign)])
	}
}

// feedForward adds the layer's result to the stream.
func (e *engine) feedForward(f *feedForward, stream kernel.Rows) {
	e.encode(&f.up, stream)
	up, down := &f.up.parts[0], &f.down.parts[0]
	e.ffn, e.activated = f, down.Encoding().Input(e.wide, down.Cols)
	e.divide(up.Rows, down.Encoding().Step(), int64(len(f.up.parts))*up.Bytes(up.Rows, up.Cols))
	e.run(e.tasks, e.steps.activate)

	e.encoded[0] = e.activated
	e.addEncoded(stream, &f.down)
}

// addTo adds a projection of from to the stream.
func (e *engine) addTo(stream kernel.Rows, p *projection, from kernel.Rows) {
	e.encode(p, from)
	e.addEncoded(stream, p)
}

func (e *engine) addEncoded(stream kernel.Rows, p *projection) {
	if p.after.width == 0 {
		e.multiply(p.parts, stream, kernel.Add)
		return
	}
	e.multiply(p.parts, e.branch, kernel.Replace)
	e.of, e.to = p, stream
	e.run(e.count, e.steps.join)
}

// joinTask adds a token's branch, normalized, to the stream.
func (e *engine) joinTask(token, _ int) {
	after, gain := &e.of.after, float32(1)
	if e.of.gain != nil {
		gain = e.of.gain[0]
	}
	x, branch := e.to.Row(token, after.width), e.branch.Row(token, after.width)
	e.tier.Blend(x, x, gain, after.apply(e.tier, branch, branch), gain)
}

// activateTask takes some rows of up, and the same of a gate, all the way to the down
// matrix's input, so the wide activations never exist as floats outside a thread's cache.
func (e *engine) activateTask(task, worker int) {
	first, end := e.rows(task)
	s, rows := &e.workers[worker], end-first
	out := kernel.Rows{Data: s.gate[:e.count*rows], Stride: rows}
	e.apply(&e.of.parts[0], first, end, e.count, out, kernel.Replace, s)
	if len(e.of.parts) == 1 {
		e.tier.Activate(e.ffn.activation, out.Data)
	} else {
		e.apply(&e.of.parts[1], first, end, e.count, kernel.Rows{Data: s.up, Stride: rows}, kernel.Replace, s)
		e.gate(out.Data, s.up)
	}
	if balance := e.ffn.down.balance; balance != nil {
		e.tier.ScaleColumns(out, e.count, balance[first:end])
	}
	for token := range e.count {
		e.activated.Set(token, first, out.Row(token, rows))
	}
}

// gate activates x and multiplies it by up.
func (e *engine) gate(x, up []float32) {
	if !e.ffn.geglu {
		e.tier.Gate(x, x, up)
		return
	}
	e.tier.Activate(e.ffn.activation, x)
	e.tier.ScaleColumns(kernel.Rows{Data: x}, 1, up[:len(x)])
}

// finishBlock adds to the stream all of a layer that follows its attention.
func (e *engine) finishBlock(b *block, attended, stream kernel.Rows) {
	e.addTo(stream, &b.output, attended)
	e.feedForward(&b.ffn, stream)
}
