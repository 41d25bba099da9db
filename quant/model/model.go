// Package model runs a decoder-only transformer on the kernels.
//
// A prompt chunk, one step of many sequences and anything between are the same call, and a
// token's logits are the same bit for bit in all of them, at any number of threads.
package model

import (
	"fmt"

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

// Model is a loaded model with the state of its sequences. Its methods are not for concurrent use.
type Model struct {
	config Config
	limits Limits
	tier   *kernel.Tier
	pool   *kernel.Pool
	arena  *kernel.Arena

	weights
	cache
	workspace
	pass
	tuner tuner
}

// Measure returns the memory that Load would take. It reads nothing but the checkpoint's header.
func Measure(c *checkpoint.Checkpoint, tier *kernel.Tier, pool *kernel.Pool, o Options) (Footprint, error) {
	_, footprint, err := plan(c, tier, pool, o)
	return footprint, err
}

// plan lays the model out on an arena that only counts.
func plan(c *checkpoint.Checkpoint, tier *kernel.Tier, pool *kernel.Pool, o Options) (Config, Footprint, error) {
	config, err := ReadConfig(c)
	if err != nil {
		return Config{}, Footprint{}, err
	}
	if o.Context < 1 || o.Sequences < 1 || int64(o.Context)*int64(o.Sequences) > MaxPositions {
		return Config{}, Footprint{}, fmt.Errorf("%d sequences of %d tokens cannot be kept: both must be positive, and their product at most %d",
			o.Sequences, o.Context, MaxPositions)
	}
	m := &Model{config: config, tier: tier, pool: pool, arena: &kernel.Arena{}}
	return config, m.allocate(newLoader(c, tier, m.arena), o), nil
}

// Load reads and packs a model's weights. The checkpoint may be closed afterwards; the pool must stay open.
func Load(c *checkpoint.Checkpoint, tier *kernel.Tier, pool *kernel.Pool, o Options) (*Model, error) {
	config, footprint, err := plan(c, tier, pool, o)
	if err != nil {
		return nil, err
	}
	m := &Model{config: config, tier: tier, pool: pool, tuner: newTuner(pool.Threads())}
	if m.arena, err = kernel.NewArena(footprint.Total()); err != nil {
		return nil, err
	}
	l := newLoader(c, tier, m.arena)
	m.allocate(l, o)
	if err := l.read(pool.Threads()); err != nil {
		m.Close()
		return nil, err
	}
	m.bind()
	return m, nil
}

// allocate takes all the model's memory from its arena, which may be one that only counts.
func (m *Model) allocate(l *loader, o Options) (f Footprint) {
	batch := min(maxBatch, o.Context*o.Sequences)
	m.limits = Limits{Vocab: m.config.Vocab, Width: m.config.Width, Context: o.Context, Sequences: o.Sequences,
		Batch: batch, Outputs: min(max(o.Sequences, minOutputs), batch)}

	m.weights = l.decoder(m.config)
	f.Weights = m.arena.Used()
	m.cache = newCache(m, o.FloatCache)
	f.KV, f.FloatCache = m.arena.Used()-f.Weights, m.keyFormat == m.valueFormat
	m.workspace = newWorkspace(m)
	f.Scratch = m.arena.Used() - f.Weights - f.KV + l.bufferBytes(m.pool.Threads())
	return f
}

// Limits bounds the calls that the model takes.
func (m *Model) Limits() Limits { return m.limits }

// Vector is the vector code to sample the model's logits with.
func (m *Model) Vector() sample.Vector { return m.tier }

// Close returns the model's memory to the system. Later calls panic, and do not touch it.
func (m *Model) Close() {
	m.arena.Close()
	m.limits, m.forwarded = Limits{}, nil
}
