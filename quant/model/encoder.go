package model

import (
	"errors"
	"math"
	"slices"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
)

// maxPositions bounds the sequences of an encoder.
const maxPositions = 1 << 14

// ErrInput marks the errors for input that an encoder cannot take.
var ErrInput = errors.New("invalid input")

var errDamaged = errors.New("the result is not finite: the model is damaged, or the input is far outside its usual range")

// network is an encoder that embeds an engine.
type network interface {
	core() *engine
	// configure checks the checkpoint's header, and keeps the shape that it gives.
	configure(c *checkpoint.Checkpoint) error
	allocate(l *loader) Footprint
}

func (e *engine) core() *engine { return e }

// Close returns the model's memory to the system. The model must not be used afterwards.
func (e *engine) Close() { e.arena.Close() }

func measureEncoder(n network, c *checkpoint.Checkpoint, tier *kernel.Tier, pool *kernel.Pool) (Footprint, error) {
	if err := n.configure(c); err != nil {
		return Footprint{}, err
	}
	return n.core().measure(c, tier, pool, n.allocate), nil
}

func loadEncoder[N network](n N, c *checkpoint.Checkpoint, tier *kernel.Tier, pool *kernel.Pool) (none N, err error) {
	if err = n.configure(c); err == nil {
		err = n.core().load(c, tier, pool, n.allocate)
	}
	if err != nil {
		return none, err
	}
	return n, nil
}

// firstWild returns the index of the first value that is not finite, or -1.
func firstWild(x []float32) int {
	const exponent = 0xff << 23
	return slices.IndexFunc(x, func(v float32) bool { return math.Float32bits(v)&exponent == exponent })
}

// rowsOf returns a tensor's rows, or 0 if it is missing.
func rowsOf(c *checkpoint.Checkpoint, name string) int {
	if t := c.Tensor(name); t != nil {
		return t.Rows()
	}
	return 0
}
