package model

import (
	"cmp"
	"math"
	"slices"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
)

// Rope is a rotary position embedding. At position p, pair i of a head turns by p*Frequencies[i].
type Rope struct {
	Frequencies []float64 // radians per position, one for each pair, with all scaling applied
	Gain        float64   // multiplies the cosine and the sine; YaRN sets it above 1
	Split       bool      // of the n dimensions that turn, pairs are (i, i+n/2), not (2i, 2i+1)

	tables []string // the tensors that may scale it
	long   *Rope    // takes its place in a context of more than reach, unless nil
	reach  int
}

// For returns the rotation of all positions in a context of so many tokens.
func (r *Rope) For(context int) *Rope {
	if r.long != nil && context > r.reach {
		return r.long
	}
	return r
}

// rope reads the rotation of the start of a head, with its scaling. Llama 3's comes as a tensor of divisors.
func (r *configReader) rope(headDim int, split bool) *Rope {
	base := r.ropeBase("")
	rope := r.plainRope(headDim, "", base, split)
	rope.Gain = r.number("rope.scaling.attn_factor", 1)
	switch kind, _ := r.meta.String(r.prefix + "rope.scaling.type"); kind {
	case "none":
	case "", "linear":
		rope.stretch(scalingFactor(&r.keyReader), func(int) float64 { return 1 })
	case "yarn":
		rope.applyYarn(&r.keyReader, base, r.Context)
	default:
		r.refuse("RoPE scaling %.100q is not supported for %s", kind, r.Architecture)
	}
	r.divide(rope, checkpoint.RopeFactors)
	return rope
}

func (r *configReader) ropeBase(suffix string) float64 {
	base := r.number("rope.freq_base"+suffix, 10000)
	if base <= 1 {
		r.fail("rope.freq_base"+suffix, "above 1")
	}
	return base
}

// plainRope has no scaling. The key for its size ends in suffix.
func (r *configReader) plainRope(headDim int, suffix string, base float64, split bool) *Rope {
	dim := r.size("rope.dimension_count"+suffix, headDim, headDim)
	if dim%2 != 0 {
		r.refuse("rotating %d of a head's %d dimensions is not supported, only whole pairs", dim, headDim)
	}
	rope := &Rope{Frequencies: make([]float64, dim/2), Gain: 1, Split: split}
	for i := range rope.Frequencies {
		rope.Frequencies[i] = math.Pow(base, -2*float64(i)/float64(dim))
	}
	return rope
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

// divide slows each pair by its value in a tensor, if there is one. The check of shapes reports one that does not fit.
func (r *configReader) divide(rope *Rope, table string) {
	rope.tables = append(rope.tables, table)
	t := r.from.Tensor(table)
	if t == nil || !slices.Equal(t.Shape, []int{len(rope.Frequencies)}) {
		return
	}
	divisors, err := t.Floats()
	r.err = cmp.Or(r.err, err)
	for i, d := range divisors {
		if d <= 0 || math.IsNaN(float64(d)) {
			r.refuse("tensor %s holds %v, and its values must be positive", t.Name, d)
		}
		rope.Frequencies[i] /= float64(d)
	}
}

// angles holds the cosines and sines of a Rope for each token of the last Forward.
type angles struct {
	of     *Rope
	values []float32
}

// anglesOf returns the one table for a Rope, or nil for nil.
func (m *Model) anglesOf(r *Rope) *angles {
	if r == nil {
		return nil
	}
	r = r.For(m.limits.Context)
	i := slices.IndexFunc(m.angles, func(a *angles) bool { return a.of == r })
	if i < 0 {
		i, m.angles = len(m.angles), append(m.angles, &angles{r, m.arena.Floats(m.limits.Batch * 4 * len(r.Frequencies))})
	}
	return m.angles[i]
}

func (a *angles) rotation(t token) kernel.Rotation {
	dim := 2 * len(a.of.Frequencies)
	values := a.values[2*dim*t.row:]
	return kernel.Rotation{Split: a.of.Split, Cos: values[:dim], Sin: values[dim : 2*dim]}
}

func (a *angles) set(t token) {
	rotation := a.rotation(t)
	for pair, frequency := range a.of.Frequencies {
		sin, cos := math.Sincos(float64(t.position) * frequency)
		rotation.Set(pair, float32(cos*a.of.Gain), float32(sin*a.of.Gain))
	}
}
