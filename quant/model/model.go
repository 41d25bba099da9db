// Package model runs transformers on the kernels: decoders, which are a [Model], and encoders.
//
// A prompt chunk, one step of many sequences and anything between are the same call, and a
// token's logits are the same bit for bit in all of them, at any number of threads.
package model

import (
	"fmt"
	"slices"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/sample"
)

const (
	// maxBatch tokens share each pass over the weights. More are no faster, and
	// cost scratch memory and time between chances to cancel.
	maxBatch = 128
	// minOutputs rows of logits can be had at once, however few the sequences.
	minOutputs = 8
	// MaxPositions bounds context × sequences, which keeps every size far from overflow.
	MaxPositions = 1 << 24
)

// Model is a loaded decoder with the state of its sequences. Its methods are not for concurrent use.
type Model struct {
	config     Config
	limits     Limits
	floatCache bool // was asked for
	ringless   bool // windows keep all positions, so that a span can start anywhere

	engine
	weights
	caches []*cache
	// Forward takes all of its tokens through the first eager layers. None after stateful, the last with state, needs them.
	eager, stateful int
	follower        *Follower // or nil
	history
	recurrence
	workspace
	pass
	tuner   tuner
	release func() // the checkpoint's files, or nil
}

// Measure returns the memory that Load would take. It reads nothing but the checkpoint's header.
func Measure(c *checkpoint.Checkpoint, tier *kernel.Tier, pool *kernel.Pool, o Options) (Footprint, error) {
	m, c, err := newModel(c, o)
	if err != nil {
		return Footprint{}, err
	}
	return m.measure(c, tier, pool, m.allocate), nil
}

// Load reads and packs a model's weights. The checkpoint may be closed afterwards; the pool must stay open.
func Load(c *checkpoint.Checkpoint, tier *kernel.Tier, pool *kernel.Pool, o Options) (*Model, error) {
	m, c, err := newModel(c, o)
	if err != nil {
		return nil, err
	}
	if err := m.load(c, tier, pool, m.allocate); err != nil {
		return nil, err
	}
	if m.layerInputs != nil {
		m.release = c.Hold()
	}
	m.tuner = newTuner(pool.Threads())
	m.bind()
	return m, nil
}

// newModel also returns the view of c to load it from.
func newModel(c *checkpoint.Checkpoint, o Options) (*Model, *checkpoint.Checkpoint, error) {
	config, err := ReadConfig(c)
	if err != nil {
		return nil, nil, err
	}
	if o.Context < 1 || o.Sequences < 1 || int64(o.Context)*int64(o.Sequences) > MaxPositions {
		return nil, nil, fmt.Errorf("%d sequences of %d tokens cannot be kept: both must be positive, and their product at most %d",
			o.Sequences, o.Context, MaxPositions)
	}
	c, err = Canonical(c)
	batch := min(maxBatch, o.Context*o.Sequences)
	return &Model{config: config, floatCache: o.FloatCache, limits: Limits{Vocab: config.Vocab, Width: config.Width,
		Context: o.Context, Sequences: o.Sequences, Batch: batch, Outputs: min(max(o.Sequences, minOutputs), batch)}}, c, err
}

func (m *Model) allocate(l *loader) (f Footprint) {
	m.weights = l.decoder(&m.config)
	f.Weights = m.arena.Used()
	m.allocateState()
	f.KV, f.FloatCache = m.arena.Used()-f.Weights, slices.ContainsFunc(m.caches, func(c *cache) bool { return c.keyFormat.Float() })
	for _, s := range m.stores {
		f.Fixed += s.bytes
	}
	m.allocateWorkspace()
	return f
}

func (m *Model) allocateState() {
	m.caches, m.history, m.recurrence = nil, history{}, recurrence{}
	for i := range m.layers {
		if m.layers[i].mixer.keep(m) {
			m.eager, m.stateful = i, i
		}
	}
	m.keepRecurrence()
	for _, c := range m.caches {
		c.allocate(m)
	}
}

// Limits bounds the calls that the model takes.
func (m *Model) Limits() Limits { return m.limits }

// Vector is the vector code to sample the model's logits with.
func (m *Model) Vector() sample.Vector { return m.tier }

// Close returns the model's memory to the system. Later calls panic, and do not touch it.
func (m *Model) Close() {
	m.arena.Close()
	if m.release != nil {
		m.release()
	}
	m.limits, m.forwarded = Limits{}, nil
}
