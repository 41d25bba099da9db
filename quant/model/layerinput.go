package model

import (
	"math"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
)

// layerInputs gives each layer an embedding of its own for a token: part of a row of a table, plus a projection
// of the token's usual embedding. The table can be half of the file, and is only looked up, so it stays on disk.
type layerInputs struct {
	table      *checkpoint.Tensor
	projection projection
	norm       norm
	// failed is set for good once a row could not be read. Any sequence may then hold wrong
	// state, so all logits are NaN, which fails the jobs as any damaged model does.
	failed bool

	stored   []byte // the table's rows for the last Forward
	rowBytes int
	packed   kernel.Matrix // the same, for the kernels to decode
	values   kernel.Rows   // by the row in the last Forward, with the layers side by side
	decoded  kernel.Rows   // by thread
}

// inlet adds a layer's input to the stream, through a gate.
type inlet struct{ gate, output projection }

func (c *Config) listLayerInputs(s *shapes) {
	if c.LayerInput == 0 {
		return
	}
	all := c.LayerInput * len(c.Layers)
	s.need(checkpoint.LayerEmbedding, all, c.Vocab)
	s.need("per_layer_model_proj.weight", c.Width, all)
	s.need("per_layer_proj_norm.weight", c.LayerInput)
	for i := range c.Layers {
		name := layerNames("", i)
		s.need(name("inp_gate.weight"), c.Width, c.LayerInput)
		s.need(name("proj.weight"), c.LayerInput, c.Width)
		s.need(name("post_norm.weight"), c.Width)
	}
}

// layerInputs is nil for a model without them.
func (l *loader) layerInputs(c *Config) *layerInputs {
	if c.LayerInput == 0 {
		return nil
	}
	// The projection is to be divided by √Width before its norm, which only scales the epsilon.
	return &layerInputs{table: l.from.Tensor(checkpoint.LayerEmbedding).Renamed(checkpoint.LayerEmbedding),
		projection: l.projection(norm{}, "per_layer_model_proj"), norm: l.norm("per_layer_proj_norm", c.NormEps*float32(c.Width))}
}

func (l *loader) inlet(c *Config, name namer) *inlet {
	in := &inlet{l.projection(norm{}, name("inp_gate")), l.projection(norm{}, name("proj"))}
	in.output.after = l.norm(name("post_norm"), c.NormEps)
	return in
}

func (m *Model) expectLayerInputs() {
	in, batch, width := m.layerInputs, m.limits.Batch, m.layerInputs.table.Cols()
	in.rowBytes = int(in.table.Format.Size(int64(width)))
	format, rows := m.tier.Format(in.table.Format), kernel.RoundUp(batch, kernel.RowAlign)
	in.stored, in.packed = m.arena.Bytes(int64(rows*in.rowBytes)), format.Matrix(m.arena.Bytes(format.Bytes(rows, width)), rows, width)
	in.values, in.decoded = m.arena.Rows(batch, width), m.arena.Rows(m.pool.Threads(), width)
	m.expect(batch, &in.projection)
	for _, l := range m.layers {
		m.expect(batch, &l.inlet.gate, &l.inlet.output)
	}
	m.headsWidth = max(m.headsWidth, m.config.LayerInput)
}

// fetch reads the tokens' rows. It stays off the pool, which a slow disk would keep from other models.
// An embedded token has the row of the padding token, 0.
func (in *layerInputs) fetch(tokens []token) {
	for i, t := range tokens {
		if _, err := in.table.ReadAt(in.stored[i*in.rowBytes:][:in.rowBytes], int64(max(t.id, 0))*int64(in.rowBytes)); err != nil {
			in.failed = true
		}
	}
	in.packed.SetRows(0, in.stored[:kernel.RoundUp(len(tokens), kernel.RowAlign)*in.rowBytes])
}

// makeLayerInputs follows the embedding of the tokens.
func (m *Model) makeLayerInputs() {
	in := m.layerInputs
	m.project(&in.projection, in.projection.parts, m.stream, in.values, kernel.Replace)
	m.run(m.count, m.jobs.layerInputs)
}

func (m *Model) layerInputsTask(token, worker int) {
	in, width := m.layerInputs, m.config.LayerInput
	stored, values := in.decoded.Row(worker, in.table.Cols()), in.values.Row(token, in.table.Cols())
	in.packed.Row(stored, token, m.workers[worker].panel)
	for col := 0; col < len(values); col += width {
		in.norm.apply(m.tier, values[col:], values[col:][:width])
	}
	m.tier.Blend(values, values, 1/math.Sqrt2, stored, float32(math.Sqrt(float64(width)/2)))
}

func (m *Model) admit(in *inlet) {
	m.project(&in.gate, in.gate.parts, m.stream, m.heads, kernel.Replace)
	m.run(m.count, m.jobs.inlet)
	m.addTo(m.stream, &in.output, m.heads)
}

func (m *Model) inletTask(token, _ int) {
	width := m.config.LayerInput
	gate := m.heads.Row(token, width)
	m.tier.Activate(kernel.GELUTanh, gate)
	m.tier.ScaleColumns(kernel.Rows{Data: gate}, 1, m.layerInputs.values.From(m.tokens[token].row, m.layer*width).Row(0, width))
}
