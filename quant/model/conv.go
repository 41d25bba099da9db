package model

import "github.com/pipit/pipit/quant/kernel"

// tailRows positions before a token have a part in its convolution.
const tailRows = kernel.Taps - 1

// recurrence is what a model's recurrent layers need in all, in floats.
type recurrence struct {
	stateFloats, guessFloats int64 // for each sequence
	scratchFloats            int
	recurrers                []recurrer // by thread
}

// recurrer is a thread's scratch.
type recurrer struct {
	floats []float32
	gates  []kernel.DeltaGate
}

// take adds floats to a total, and returns where they start.
func take(total *int64, floats int) int {
	*total += int64(floats)
	return int(*total) - floats
}

// keepRecurrence follows the mixers' keep.
func (m *Model) keepRecurrence() {
	if m.stateFloats > 0 {
		m.keepState(recurrentState, 4*m.stateFloats)
		m.keepState(guessState, 4*m.guessFloats)
	}
}

// allocateRecurrers follows the mixers' expect.
func (m *Model) allocateRecurrers() {
	for i := 0; i < m.pool.Threads() && m.scratchFloats > 0; i++ {
		m.recurrers = append(m.recurrers, recurrer{m.arena.Floats(m.scratchFloats), kernel.Slice[kernel.DeltaGate](m.arena, maxGuesses+m.limits.Batch)})
	}
}

func (h *history) floats(kind stateKind, sequence, place int) []float32 {
	return kernel.View[float32](h.state(kind, sequence, place))
}

// convolution is a short causal convolution of each channel on its own. Its input is the start of
// the rows of Model.heads. It keeps those rows for the tail before the settled position, and for guesses.
type convolution struct {
	taps          []float32
	width         int // of the rows that it keeps, which may have more than its channels
	tail, guesses int // where they lie in a sequence's state of each kind
}

// convolution lays out a tensor that has a row of taps for each channel.
func (l *loader) convolution(name string, width int) convolution {
	t := l.from.Tensor(name)
	taps := l.arena.Floats(kernel.Taps * t.Rows())
	l.pieces = append(l.pieces, func([]byte) error {
		weights, err := t.Floats()
		for i, w := range weights {
			taps[kernel.TapIndex(i/t.Cols(), kernel.Taps-t.Cols()+i%t.Cols())] = w
		}
		return err
	})
	return convolution{taps: taps, width: width}
}

func (c *convolution) keep(m *Model) bool {
	c.tail, c.guesses = take(&m.stateFloats, tailRows*c.width), take(&m.guessFloats, maxGuesses*c.width)
	return true
}

// trail is a convolution's input along one course. The tail and the guesses are rings.
type trail struct {
	*course
	of            *convolution
	model         *Model
	tail, guesses []float32
}

func (c *convolution) trail(m *Model, along *course) trail {
	return trail{along, c, m, m.floats(recurrentState, along.sequence, live)[c.tail:], m.floats(guessState, along.sequence, live)[c.guesses:]}
}

// input returns a position's row from a column on, for as far back as the course's first convolution reaches.
func (t *trail) input(position, col int) []float32 {
	switch {
	case position >= t.position:
		return t.model.heads.From(t.row+position-t.position, col).Data
	case position >= t.from:
		return t.guessRow(position)[col:]
	}
	return t.tailRow(t.tail, position)[col:]
}

func (t *trail) guessRow(position int) []float32 { return t.guesses[position%maxGuesses*t.of.width:] }

func (t *trail) tailRow(tail []float32, position int) []float32 {
	return tail[(position+tailRows)%tailRows*t.of.width:]
}

// convolve gives the channels from col on, at each position from first to the course's end, to a row of dst.
func (t *trail) convolve(dst kernel.Rows, first, col, channels int) {
	var rows [kernel.Taps][]float32
	for i := range tailRows {
		rows[i+1] = t.input(first-tailRows+i, col)
	}
	for p := first; p < t.end; p++ {
		rows = [kernel.Taps][]float32{rows[1], rows[2], rows[3], t.input(p, col)}
		t.model.tier.Convolve(dst.Row(p-first, channels), &rows, t.of.taps[kernel.Taps*col:])
	}
}

// save writes some columns to the snapshots, the tail and the guesses. It ends the use of those columns.
func (t *trail) save(col, count int) {
	for i, at := range t.snapshots {
		if at > 0 {
			t.saveTail(t.model.floats(recurrentState, t.sequence, 1+i)[t.of.tail:], at-tailRows, at, col, count)
		}
	}
	t.saveTail(t.tail, max(t.from, t.settled-tailRows), t.settled, col, count)
	for p := max(t.settled, t.position); p < t.end; p++ {
		copy(t.guessRow(p)[col:][:count], t.input(p, col))
	}
}

func (t *trail) saveTail(tail []float32, first, end, col, count int) {
	for p := first; p < end; p++ {
		copy(t.tailRow(tail, p)[col:][:count], t.input(p, col))
	}
}
