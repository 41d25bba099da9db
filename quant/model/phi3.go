package model

import (
	"math"
	"slices"
	"strings"

	"github.com/pipit/pipit/quant/checkpoint"
)

func describePhi3(r *configReader) {
	a := r.attention(0, "")
	a.Window, a.Rope = r.window(), r.longRope(a.HeadDim)
	r.setLayers(func(int) Mixer { return a })
}

// longRope slows each pair by its own factor, from one table within the original context and from another beyond it.
func (r *configReader) longRope(headDim int) *Rope {
	if r.from.Tensor(checkpoint.LongRopeFactors) == nil {
		return r.rope(headDim, true)
	}
	if r.from.Tensor(checkpoint.ShortRopeFactors) == nil {
		r.refuse("tensor %s is missing", checkpoint.ShortRopeFactors)
	}
	short := r.plainRope(headDim, "", r.ropeBase(""), true)
	short.Gain = r.number("rope.scaling.attn_factor", 1)
	long := &Rope{Frequencies: slices.Clone(short.Frequencies), Gain: short.Gain, Split: true}
	r.divide(short, checkpoint.ShortRopeFactors)
	r.divide(long, checkpoint.LongRopeFactors)
	short.long, short.reach = long, r.size("rope.scaling.original_context_length", 0, math.MaxInt32)
	short.tables = append(short.tables, long.tables...)
	return short
}

// adaptPhi3 takes apart the fused matrices.
func adaptPhi3(r *configReader, t *checkpoint.Tensor) []*checkpoint.Tensor {
	switch {
	case strings.HasSuffix(t.Name, ".attn_qkv.weight"):
		a := r.attention(0, "")
		return r.split(t, 1, piece{"attn_q", a.Heads * a.HeadDim}, piece{"attn_k", a.KVHeads * a.HeadDim}, piece{"attn_v", a.KVHeads * a.HeadDim})
	case strings.HasSuffix(t.Name, ".ffn_up.weight"):
		width := r.size("feed_forward_length", 0, maxWidth)
		return r.split(t, 1, piece{"ffn_gate", width}, piece{"ffn_up", width})
	}
	return []*checkpoint.Tensor{t}
}
