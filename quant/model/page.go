package model

import (
	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/packing"
)

// page is the keys and values of one head, packed as matrices so that attention is two ordinary products.
type page struct {
	keys   kernel.Matrix // a row for each position
	values kernel.Matrix // a column for each position
	scales []float32     // of the columns of values, unless they are narrow
}

// pageFormat is how pages hold heads of one size.
type pageFormat struct {
	dim                    int
	keyFormat, valueFormat *kernel.Format
	keyEncoding            kernel.Encoding // of queries too
	scoreScale             float32         // from a query's product with a key to its score
	narrow                 bool
}

// growingPages are written a position at a time, with put. They are int8, unless float is set or dim rules that out.
func growingPages(t *kernel.Tier, dim int, float bool) pageFormat {
	if float || dim%packing.Step != 0 {
		half := t.Format(quant.F16)
		return newPageFormat(dim, half, half)
	}
	return newPageFormat(dim, t.Format(quant.Q8_0), t.Values())
}

// wholePages are written all at once, with fill. That lets them be narrow, where growing ones are int8.
func wholePages(t *kernel.Tier, dim int, float bool) pageFormat {
	if f := growingPages(t, dim, float); f.keyFormat.Float() {
		return f
	}
	f := newPageFormat(dim, t.Narrow(dim), t.Narrow(packing.Step))
	f.narrow = true
	return f
}

func newPageFormat(dim int, keys, values *kernel.Format) pageFormat {
	encoding, gain := keys.Encoding().Rotated()
	return pageFormat{dim, keys, values, encoding, inverseRoot(dim) / gain, false}
}

// scaled returns f for scores that are scale times the product of a query and a key.
func (f pageFormat) scaled(scale float32) pageFormat {
	_, gain := f.keyFormat.Encoding().Rotated()
	f.scoreScale = scale / gain
	return f
}

// newPage takes the memory for a page of up to so many positions.
func (f *pageFormat) newPage(a *kernel.Arena, positions int) page {
	n := kernel.RoundUp(positions, packing.Step)
	p := page{
		keys:   f.keyFormat.Matrix(a.Bytes(f.keyFormat.Bytes(n, f.dim)), n, f.dim),
		values: f.valueFormat.Matrix(a.Bytes(f.valueFormat.Bytes(f.dim, n)), f.dim, n),
	}
	if !f.narrow {
		p.scales = a.Floats(n)
	}
	return p
}

// softmax is the state of a softmax over some products: the top one, and the sum of exp((product − top) × scoreScale).
type softmax struct{ top, sum float32 }

// partials is attention over a single page, for some queries, before the division by the sum.
type partials struct {
	outputs kernel.Rows
	states  []softmax
}

func newPartials(a *kernel.Arena, rows, dim int) partials {
	return partials{a.Rows(rows, dim), kernel.Slice[softmax](a, rows)}
}

// attender is what one thread needs to write pages and to attend to them.
type attender struct {
	pageFormat
	tier    *kernel.Tier
	panel   []byte
	rows    int          // the most queries at once
	heads   kernel.Input // a key or some queries, encoded
	scores  kernel.Rows
	weights kernel.Input // scores after the softmax
	part    partials
	tail    kernel.Rows // a page's last step of positions, padded with zeros
}

// newAttenders gives each thread an attender for so many queries at once, and pages of so many positions. It follows reserve.
func (e *engine) newAttenders(f pageFormat, rows, positions int) (all []attender) {
	a, n := e.arena, kernel.RoundUp(positions, packing.Step)
	input := func(e kernel.Encoding, cols int) kernel.Input {
		return e.Input(a.Bytes(int64(e.Bytes(rows, cols))), cols)
	}
	for _, s := range e.workers {
		all = append(all, attender{f, e.tier, s.panel, rows,
			input(f.keyEncoding, f.dim), a.Rows(rows, n), input(f.valueFormat.Encoding(), n), newPartials(a, rows, f.dim), a.Rows(packing.Step, f.dim)})
	}
	return all
}

// put writes one position of a growing page.
func (a *attender) put(p *page, place int, key, value []float32) {
	a.heads.Set(0, 0, key)
	p.keys.SetRow(place, &a.heads, 0)
	p.scales[place] = p.values.SetColumn(place, value)
}

// fill writes the first positions of a whole page, from rows that start with the head.
func (a *attender) fill(p *page, keys, values kernel.Rows, positions int) {
	if !a.narrow {
		for i := range positions {
			a.put(p, i, keys.Row(i, a.dim), values.Row(i, a.dim))
		}
		return
	}
	whole := positions - positions%packing.Step
	if whole > 0 {
		p.keys.SetRotatedRows(0, whole, keys)
		p.values.SetColumns(0, whole, values)
	}
	if rest := positions - whole; rest > 0 {
		p.keys.SetRotatedRows(whole, kernel.RoundUp(rest, kernel.RowAlign), a.padded(keys.From(whole, 0), rest))
		p.values.SetColumns(whole, packing.Step, a.padded(values.From(whole, 0), rest))
	}
}

// padded follows count rows with zeros, so that what lies after a sequence has no part in its scales.
func (a *attender) padded(rows kernel.Rows, count int) kernel.Rows {
	for i := range count {
		copy(a.tail.Row(i, a.dim), rows.Row(i, a.dim))
	}
	clear(a.tail.From(count, 0).Data)
	return a.tail
}

// attend replaces queries, which are rows that start with the head, by their attention to a page's first positions.
func (a *attender) attend(p *page, positions int, queries kernel.Rows, count int) {
	for first := 0; first < count; first += a.rows {
		rows := min(a.rows, count-first)
		for row := range rows {
			a.heads.Set(row, 0, queries.Row(first+row, a.dim))
		}
		a.weigh(*p, &a.heads, rows, func(int) (int, int) { return 0, positions }, a.part)
		for row := range rows {
			sum := a.part.outputs.Row(row, a.dim)
			a.tier.Blend(queries.Row(first+row, a.dim), sum, 0, sum, 1/a.part.states[row].sum)
		}
	}
}

// weigh attends to the stretch of a page that each row sees, whose ends are no earlier than the row before's. Other positions
// get a weight of exactly zero, so a row's result does not depend on the others. That of a row that sees nothing is unspecified.
func (a *attender) weigh(p page, queries *kernel.Input, rows int, seen func(row int) (first, end int), to partials) {
	skipped, _ := seen(0)
	skipped -= skipped % packing.Step
	_, p.keys.Rows = seen(rows - 1)
	p.values.Cols = kernel.RoundUp(p.keys.Rows, packing.Step)
	p.keys = p.keys.Slice(skipped, p.keys.Rows)
	p.keys.Mul(a.scores.From(0, skipped), kernel.Replace, queries, rows, a.panel)
	for row := range rows {
		all := a.scores.Row(row, p.values.Cols)
		first, end := seen(row)
		copy(all[skipped:first], excluded[:])
		copy(all[end:], excluded[:])
		scores := all[skipped:]
		top := a.tier.Max(scores)
		if a.narrow {
			to.states[row] = softmax{top, a.tier.Exp(scores, scores, top, a.scoreScale)}
		} else {
			to.states[row] = softmax{top, a.tier.Weigh(scores, p.scales[skipped:], top, a.scoreScale)}
			clear(all[end:]) // an earlier job may have left a scale there that is not finite
		}
		clear(all[:first])
		a.weights.Set(row, 0, all)
	}
	p.values.Mul(to.outputs, kernel.Replace, &a.weights, rows, a.panel)
}
