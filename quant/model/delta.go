package model

import (
	"math"

	"github.com/pipit/pipit/quant/kernel"
)

// deltaNet is a loaded [DeltaNet]. In a row of Model.heads, the result replaces the output gate.
type deltaNet struct {
	DeltaNet
	convolution
	in, out                        projection
	rates, stepBiases              []float32 // by value head; a rate is the logarithm of the decay over a step of 1
	queryNorm, keyNorm, outputNorm norm
	ones                           []float32
	states                         int // where the heads' states lie in a sequence's
	job                            func(task, worker int)
}

// The parts of deltaNet.in, after that of the queries, keys and values.
const (
	stepPart = 1 + iota
	strengthPart
	gatePart
)

const (
	// stateCost weights of a matrix take as long to multiply as one float of state does to update.
	stateCost = 10
	// maxRedo is twice what any published shape has. Near 1, a guess would seem to lose time by standing.
	maxRedo = 0.25
	// leastLogDecay is where a decay becomes 0. What it would leave is far
	// below float32's precision, and could be subnormal, which is slow.
	leastLogDecay = -30
)

func (d *deltaNet) keep(m *Model) bool {
	floats := d.ValueHeads * d.HeadDim * d.HeadDim
	rows := d.in.rows() + d.ValueHeads*d.HeadDim + 3*m.config.Layers[0].FFN
	m.limits.Redo = min(stateCost*float64(floats)/float64(rows)/float64(m.config.Width), maxRedo)
	d.states = take(&m.stateFloats, floats)
	return d.convolution.keep(m)
}

func (d *deltaNet) expect(m *Model) {
	m.expect(m.limits.Batch, &d.in, &d.out)
	m.scratchFloats = max(m.scratchFloats, kernel.DeltaScratch(d.HeadDim)+(maxGuesses+m.limits.Batch)*kernel.Stride(3*d.HeadDim))
	m.headsWidth, d.job = max(m.headsWidth, d.in.rows()), func(task, worker int) { d.task(m, task, &m.recurrers[worker]) }
}

func (d *deltaNet) mix(m *Model, r roles) {
	if r&answers != 0 {
		m.project(&d.in, d.in.parts, m.stream, m.heads, kernel.Replace)
		m.run(len(m.courses)*d.KeyHeads, d.job)
		m.addTo(m.stream, &d.out, m.heads.From(0, d.in.parts[gatePart].col))
	}
}

// task takes a key head and its value heads along one course.
func (d *deltaNet) task(m *Model, task int, s *recurrer) {
	t, head, dim := d.trail(m, &m.courses[task/d.KeyHeads]), task%d.KeyHeads, d.HeadDim
	rows := kernel.Rows{Data: s.floats[kernel.DeltaScratch(dim):], Stride: kernel.Stride(3 * dim)}
	h := kernel.DeltaHead{Dim: dim, Queries: rows, Keys: rows.From(0, dim), Values: rows.From(0, 2*dim), Gates: s.gates}
	d.prepare(&t, h.Queries, head, &d.queryNorm)
	d.prepare(&t, h.Keys, d.KeyHeads+head, &d.keyNorm)
	for ; head < d.ValueHeads; head += d.KeyHeads {
		d.prepare(&t, h.Values, 2*d.KeyHeads+head, &norm{})
		d.setGates(&t, h.Gates, head)
		d.advance(&t, &h, head, s.floats)
		for p := t.position; p < t.end; p++ {
			x, gate := h.Values.Row(p-t.from, dim), t.input(p, d.in.parts[gatePart].col+head*dim)[:dim]
			m.tier.Gate(gate, gate, d.outputNorm.apply(m.tier, x, x))
		}
	}
}

// prepare gives a head its convolution, SiLU and norm, counting on from the queries to the keys and the values.
func (d *deltaNet) prepare(t *trail, dst kernel.Rows, head int, n *norm) {
	t.convolve(dst, t.from, head*d.HeadDim, d.HeadDim)
	t.save(head*d.HeadDim, d.HeadDim)
	for i := range t.end - t.from {
		x := dst.Row(i, d.HeadDim)
		t.model.tier.Gate(x, x, d.ones)
		n.apply(t.model.tier, x, x)
	}
}

func (d *deltaNet) setGates(t *trail, gates []kernel.DeltaGate, head int) {
	step, strength := d.in.parts[stepPart].col+head, d.in.parts[strengthPart].col+head
	for p := t.from; p < t.end; p++ {
		row := t.input(p, 0)
		gates[p-t.from] = kernel.DeltaGate{
			Decay:    decay(float64(d.rates[head]), float64(row[step]+d.stepBiases[head])),
			Strength: float32(1 / (1 + math.Exp(-float64(row[strength])))),
		}
	}
	t.save(step, 1)
	t.save(strength, 1)
}

// decay is exp(rate × softplus(step)).
func decay(rate, step float64) float32 {
	log := rate * (max(step, 0) + math.Log(1+math.Exp(-math.Abs(step))))
	if log < leastLogDecay {
		return 0
	}
	return float32(math.Exp(log))
}

// advance takes a head's state to the settled position, by way of the snapshots, and then tries the guesses on it.
func (d *deltaNet) advance(t *trail, h *kernel.DeltaHead, head int, scratch []float32) {
	m, size := t.model, d.HeadDim*d.HeadDim
	state := func(place int) []float32 {
		return m.floats(recurrentState, t.sequence, place)[d.states+head*size:][:size]
	}
	done := t.from
	for place, at := range t.stops() {
		m.tier.Delta(state(live), true, h, done-t.from, at-t.from, scratch)
		if done = at; place != live {
			copy(state(place), state(live))
		}
	}
	m.tier.Delta(state(live), false, h, done-t.from, t.end-t.from, scratch)
}
