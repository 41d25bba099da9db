package model

import (
	"fmt"
	"math"

	"github.com/pipit/pipit/quant/checkpoint"
)

// Rope is a rotary position embedding. At position p, pair i of a head turns by p*Frequencies[i].
type Rope struct {
	Frequencies []float64 // radians per position, one for each pair, with all scaling applied
	Gain        float64   // multiplies the cosine and the sine; YaRN sets it above 1
	Split       bool      // pairs are (i, i+n/2), not (2i, 2i+1)
}

// readRope computes the frequencies. Llama 3's scaling comes as a tensor of divisors, which may be nil.
func readRope(keys *keyReader, c Config, divisors *checkpoint.Tensor) (Rope, error) {
	base := keys.number("rope.freq_base", 10000)
	if base <= 1 {
		keys.fail("rope.freq_base", "above 1")
	}
	r := Rope{Frequencies: make([]float64, c.HeadDim/2), Gain: keys.number("rope.scaling.attn_factor", 1)}
	for i := range r.Frequencies {
		r.Frequencies[i] = math.Pow(base, -2*float64(i)/float64(c.HeadDim))
	}
	switch kind, _ := keys.meta.String(keys.prefix + "rope.scaling.type"); kind {
	case "none":
	case "", "linear":
		r.stretch(scalingFactor(keys), func(int) float64 { return 1 })
	case "yarn":
		r.applyYarn(keys, base, c.Context)
	default:
		return Rope{}, fmt.Errorf("RoPE scaling %.100q is not supported, only linear, yarn and Llama 3's", kind)
	}
	if keys.err != nil || divisors == nil {
		return r, keys.err
	}
	return r, r.divide(divisors)
}

// scalingFactor returns how many times the context is stretched. Old files use the second key, or 0 for none.
func scalingFactor(keys *keyReader) float64 {
	for _, key := range []string{"rope.scaling.factor", "rope.scale_linear"} {
		if factor, _ := keys.meta.Float(keys.prefix + key); factor != 0 {
			return keys.number(key, 0)
		}
	}
	return 1
}

// stretch blends each frequency with itself slowed by factor; share gives the slowed one's part.
func (r *Rope) stretch(factor float64, share func(pair int) float64) {
	for i := range r.Frequencies {
		r.Frequencies[i] *= 1 - share(i) + share(i)/factor
	}
}

// applyYarn leaves alone the pairs that turn often within the original context, slows those that turn
// seldom, and ramps between them.
func (r *Rope) applyYarn(keys *keyReader, base float64, context int) {
	factor, pairs := scalingFactor(keys), float64(len(r.Frequencies))
	original := float64(keys.size("rope.scaling.original_context_length", context, math.MaxInt32))
	pairTurning := func(turns float64) float64 { return pairs * math.Log(original/(2*math.Pi*turns)) / math.Log(base) }
	low := max(math.Floor(pairTurning(keys.number("rope.scaling.yarn_beta_fast", 32))), 0)
	high := min(math.Ceil(pairTurning(keys.number("rope.scaling.yarn_beta_slow", 1))), 2*pairs-1)
	r.stretch(factor, func(i int) float64 { return min(max((float64(i)-low)/max(high-low, 0.001), 0), 1) })
	r.Gain *= 1 + 0.1*math.Log(max(factor, 1))
}

func (r *Rope) divide(t *checkpoint.Tensor) error {
	divisors, err := t.Floats()
	for i, d := range divisors {
		if d <= 0 || math.IsNaN(float64(d)) {
			return fmt.Errorf("tensor %s holds %v, and its values must be positive", t.Name, d)
		}
		r.Frequencies[i] /= float64(d)
	}
	return err
}
