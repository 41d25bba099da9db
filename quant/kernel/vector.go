package kernel

import (
	"math"
	"unsafe"

	"github.com/pipit/pipit/quant/kernel/portable"
	"github.com/pipit/pipit/quant/packing"
)

// Unless a function here says otherwise, its lengths are multiples of 16, and dst may be one of its inputs.

const run, expRun = packing.Run, packing.ExpRun

// MinusInfinity is the logit or the score of what must not be chosen.
var MinusInfinity = float32(math.Inf(-1))

// Max returns the largest of x, of any length. With a NaN in x the result is unspecified.
func (t *Tier) Max(x []float32) float32 {
	top, whole := MinusInfinity, len(x)-len(x)%run
	if whole > 0 {
		top = t.largest(span(x, whole), whole/run)
	}
	for _, v := range x[whole:] {
		top = max(top, v)
	}
	return top
}

// Exp sets dst to exp((x − top) × scale), for x of any length and nowhere above top, and returns the sum.
func (t *Tier) Exp(dst, x []float32, top, scale float32) (sum float32) {
	scale *= math.Log2E
	whole := len(x) - len(x)%expRun
	if whole > 0 {
		sum = t.exp(span(dst, whole), span(x, whole), whole/expRun, top, scale)
	}
	if whole < len(x) {
		// A direct call keeps the padded copy on the stack.
		var tail [expRun]float32
		for i := copy(tail[:], x[whole:]); i < expRun; i++ {
			tail[i] = MinusInfinity
		}
		sum += portable.Exp(unsafe.Pointer(&tail), unsafe.Pointer(&tail), 1, top, scale)
		copy(dst[whole:len(x)], tail[:])
	}
	return sum
}

// Weigh is Exp in place, on a multiple of 32 floats, after which each result is
// multiplied by its element of by. The sum is from before that.
func (t *Tier) Weigh(x, by []float32, top, scale float32) (sum float32) {
	return t.weigh(span(x, len(x)), span(x, len(x)), span(by, len(x)), len(x)/expRun, top, scale*math.Log2E)
}

// Norm sets dst to x over its root mean square, times weight.
func (t *Tier) Norm(dst, x, weight []float32, epsilon float32) {
	n := len(x)
	t.norm(span(dst, n), span(x, n), span(weight, n), n/run, 1/float32(n), epsilon)
}

// LayerNorm sets dst to x less its mean, over its deviation, times weight, plus bias.
func (t *Tier) LayerNorm(dst, x, weight, bias []float32, epsilon float32) {
	n := len(x)
	t.layerNorm(span(dst, n), span(x, n), span(weight, n), span(bias, n), n/run, 1/float32(n), epsilon)
}

// Activation is a function that is applied to each float.
type Activation int

// The activations.
const (
	GELU     Activation = iota // x × Φ(x)
	GELUTanh                   // its usual approximation with tanh
)

// Activate applies a to x in place, on a multiple of 32 floats.
func (t *Tier) Activate(a Activation, x []float32) {
	routine := t.gelu
	if a == GELUTanh {
		routine = t.geluTanh
	}
	routine(span(x, len(x)), span(x, len(x)), len(x)/expRun)
}

// AddBias adds bias to the start of each token's row.
func (t *Tier) AddBias(rows Rows, tokens int, bias []float32) { t.addBias.call(rows, tokens, bias) }

// ScaleColumns multiplies the start of each token's row by factors.
func (t *Tier) ScaleColumns(rows Rows, tokens int, factors []float32) {
	t.scaleColumns.call(rows, tokens, factors)
}

func (r columnRoutine) call(rows Rows, tokens int, with []float32) {
	n := len(with)
	r(span(rows.Data, (tokens-1)*rows.Stride+n), span(with, n), n/run, tokens, 4*rows.Stride)
}

// Gate sets dst to SiLU(gate) × up. Only a multiple of 32 floats is fast.
func (t *Tier) Gate(dst, gate, up []float32) {
	n := len(gate) / expRun * expRun
	if n > 0 {
		t.gate(span(dst, n), span(gate, n), span(up, n), n/expRun)
	}
	for i := n; i < len(gate); i++ {
		dst[i] = gate[i] / float32(1+math.Exp(-float64(gate[i]))) * up[i]
	}
}

// SigmoidGate multiplies x by the sigmoid of gate.
func (t *Tier) SigmoidGate(x, gate []float32) {
	t.sigmoidGate(span(x, len(x)), span(gate, len(x)), len(x)/run)
}

// SoftCap sets x to limit × tanh(x / limit).
func (t *Tier) SoftCap(x []float32, limit float32) {
	t.softCap(span(x, len(x)), len(x)/run, limit, 2*math.Log2E/limit)
}

// Blend sets dst to x × a + y × b.
func (t *Tier) Blend(dst, x []float32, a float32, y []float32, b float32) {
	n := len(x)
	t.blend(span(dst, n), span(x, n), span(y, n), n/run, a, b)
}

// Rotation is rotary position embedding at one position.
type Rotation struct {
	Split    bool      // pairs are (i, i + n/2), not (2i, 2i + 1)
	Cos, Sin []float32 // each as long as the part of a head that rotates
}

// Set gives one pair its angle.
func (r *Rotation) Set(pair int, cos, sin float32) {
	if r.Split {
		r.Cos[pair], r.Sin[pair] = cos, sin
		return
	}
	r.Cos[2*pair], r.Cos[2*pair+1], r.Sin[2*pair], r.Sin[2*pair+1] = cos, cos, -sin, sin
}

// Rotate applies r to the start of a head. Only a multiple of 16 dimensions is fast.
func (t *Tier) Rotate(x []float32, r *Rotation) {
	switch n := len(r.Cos); {
	case n%run != 0:
		r.turnPairs(x)
	case r.Split:
		t.ropeSplit(span(x, n), span(x[n/2:], n/2), span(r.Cos, n), span(r.Sin, n), n/run)
	default:
		t.ropePaired(span(x, n), span(r.Cos, n), span(r.Sin, n), n/run)
	}
}

func (r *Rotation) turnPairs(x []float32) {
	pairs := len(r.Cos) / 2
	for pair := range pairs {
		i, j, angle := 2*pair, 2*pair+1, 2*pair+1
		if r.Split {
			i, j, angle = pair, pair+pairs, pair
		}
		cos, sin := r.Cos[angle], r.Sin[angle]
		x[i], x[j] = x[i]*cos-x[j]*sin, x[j]*cos+x[i]*sin
	}
}
