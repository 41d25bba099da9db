package model

import "github.com/pipit/pipit/quant/kernel"

// DeltaNet is the shape of linear attention by the gated delta rule. Queries, keys and values go through a
// convolution. Each value head has a square state, and value head i shares key head i modulo KeyHeads.
type DeltaNet struct {
	KeyHeads, ValueHeads, HeadDim int
	Taps                          int
}

// UnitEpsilon is added to the squared length of a DeltaNet's query or key, before that is scaled to 1.
const UnitEpsilon = 1e-6

func (r *configReader) deltaNet() (d DeltaNet) {
	d.ValueHeads = r.size("ssm.time_step_rank", 0, maxWidth/maxHeadDim)
	d.KeyHeads = r.size("ssm.group_count", 0, d.ValueHeads)
	d.HeadDim = r.size("ssm.state_size", 0, maxHeadDim)
	r.checkHeadDim(d.HeadDim)
	r.whole("DeltaNet", d.ValueHeads*d.HeadDim)
	d.Taps = r.size("ssm.conv_kernel", 0, kernel.Taps)
	switch inner := r.size("ssm.inner_size", 0, maxWidth); {
	case inner != d.ValueHeads*d.HeadDim:
		r.refuse("DeltaNet keys of %d dimensions with values of %d are not supported", d.HeadDim, inner/d.ValueHeads)
	case d.ValueHeads%d.KeyHeads != 0:
		r.refuse("%d DeltaNet value heads cannot share %d key heads equally", d.ValueHeads, d.KeyHeads)
	case d.ValueHeads > d.KeyHeads && !r.flag("ssm.v_head_reordered", true):
		r.refuse("the DeltaNet value heads are not in llama.cpp's order: convert the model again")
	}
	return d
}

// channels is the width of the queries, keys and values together.
func (d DeltaNet) channels() int { return (2*d.KeyHeads + d.ValueHeads) * d.HeadDim }

func (d DeltaNet) list(s *shapes, c *Config, name namer) {
	s.need(name("attn_qkv.weight"), c.Width, d.channels())
	s.need(name("ssm_alpha.weight"), c.Width, d.ValueHeads)
	s.need(name("ssm_beta.weight"), c.Width, d.ValueHeads)
	s.need(name("attn_gate.weight"), c.Width, d.ValueHeads*d.HeadDim)
	s.need(name("ssm_conv1d.weight"), d.Taps, d.channels())
	s.need(name("ssm_a"), d.ValueHeads)
	s.need(name("ssm_dt.bias"), d.ValueHeads)
	s.need(name("ssm_norm.weight"), d.HeadDim)
	s.need(name("ssm_out.weight"), d.ValueHeads*d.HeadDim, c.Width)
}

func (d DeltaNet) layOut(l *loader, c *Config, name namer, before norm) mixer {
	out := &deltaNet{DeltaNet: d, in: l.projection(before, name("attn_qkv"), name("ssm_alpha"), name("ssm_beta"), name("attn_gate"))}
	out.in.alignParts()
	out.convolution = l.convolution(name("ssm_conv1d.weight"), out.in.parts[gatePart].col)
	out.rates, out.stepBiases = l.floats(name("ssm_a")), l.floats(name("ssm_dt.bias"))
	// Scaling to unit length is RMSNorm over the root of the size, and queries are divided by that root again.
	root, epsilon := inverseRoot(d.HeadDim), UnitEpsilon/float32(d.HeadDim)
	out.queryNorm, out.keyNorm = l.scaledNorm(d.HeadDim, epsilon, root*root), l.scaledNorm(d.HeadDim, epsilon, root)
	out.ones, out.outputNorm = l.plainNorm(d.HeadDim, 0).weight, l.norm(name("ssm_norm"), c.NormEps)
	out.out = l.projection(norm{}, name("ssm_out"))
	return out
}

// scaledNorm is RMSNorm whose weights all have one value.
func (l *loader) scaledNorm(width int, epsilon, weight float32) norm {
	n := l.plainNorm(width, epsilon)
	for i := range n.weight {
		n.weight[i] = weight
	}
	return n
}

// alignParts counts each part's padding among its rows, since a product writes those too.
func (p *projection) alignParts() {
	col := 0
	for i := range p.parts {
		part := &p.parts[i]
		part.Rows = kernel.RoundUp(part.Rows, kernel.RowAlign)
		part.col, col = col, col+part.Rows
	}
}
