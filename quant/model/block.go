package model

import (
	"slices"

	"github.com/pipit/pipit/quant/kernel"
)

// blockDrafter is DFlash and DSpark. The target's states, projected to one row a position, give the keys
// and values of the context in every layer. The anchor and the masks then pass through the layers at once.
type blockDrafter struct {
	*Follower
	BlockShape
	fuse        projection
	contextNorm norm
	latents     kernel.Matrix // a row for each token, from which the bias on the next follows
	bias        projection
	score, base []float32 // the confidence's weights, and its bias or nil

	rows   kernel.Rows // of the context, without gaps
	latent []float32
	ids    []int32
	span   [1]Span
	asked  []Query

	// Of the current block:
	anchor int
	logits [][]float32 // for asked, or nil before the pass
}

func (b *blockDrafter) layOut(l *loader) norm {
	epsilon := b.net.config.NormEps
	b.fuse, b.contextNorm = l.projection(norm{}, "fc"), l.norm("enc.output_norm", epsilon)
	if b.Rank > 0 {
		b.latents, b.bias = l.matrix("markov_w1.weight"), l.projection(norm{}, "markov_w2")
	}
	b.score, b.base = l.floats("conf_proj.weight"), l.floats("conf_proj.bias")
	return l.norm("output_norm", epsilon)
}

func (b *blockDrafter) expect() {
	n := b.net
	n.expect(n.limits.Batch, &b.fuse)
	if b.Rank > 0 {
		n.expect(1, &b.bias)
	}
	b.rows, b.latent, b.ids = n.embeddingRows(), n.arena.Floats(b.Rank), kernel.Slice[int32](n.arena, n.limits.Batch)
	b.asked = make([]Query, 0, n.limits.Outputs)
}

func (b *blockDrafter) condense(count int) kernel.Rows {
	b.project(&b.fuse, count, b.tapped, b.rows, kernel.Replace)
	for i := range count {
		row := b.rows.Row(i, b.rows.Stride)
		b.contextNorm.apply(b.net.tier, row, row)
	}
	return b.rows
}

func (b *blockDrafter) open(tokens []int32, fed int) {
	b.anchor, b.logits = len(tokens)-1, nil
	for ; fed < b.anchor; fed += len(b.ids) {
		count := min(b.anchor-fed, len(b.ids))
		for i := range count {
			b.trace.read(b.rows.Row(i, b.rows.Stride), b.sequence, fed+i)
		}
		b.span[0] = embeddedSpan(b.sequence, fed, b.ids[:count], b.rows)
		b.net.takeContext(b.span[:])
	}
}

// takeContext caches keys and values in every layer from the spans' embeddings as they are.
func (m *Model) takeContext(spans []Span) {
	m.gather(spans)
	m.pool.Lock()
	defer m.pool.Unlock()
	m.begin(m.forwarded, m.hidden)
	m.run(len(m.tokens), m.jobs.embed)
	for i := range m.layers {
		a := m.layers[i].mixer.(*attention)
		before := a.qkv.norm
		a.qkv.norm = norm{}
		a.mix(m, answers)
		a.qkv.norm = before
	}
}

func (b *blockDrafter) predict(tokens []int32, allowed []uint64, most int) (Prediction, bool) {
	// Near the end of the context, the block is cut short.
	row, size := len(tokens)-1-b.anchor+b.First(), min(b.BlockShape.Size, b.net.limits.Context-b.anchor)
	if row >= size || slices.Min(tokens[b.anchor:]) < 0 {
		return Prediction{}, false
	}
	if b.logits == nil {
		b.pass(tokens[b.anchor], size, row, min(size, row+most))
	}
	i := row - b.asked[0].Row
	if i >= len(b.logits) {
		return Prediction{}, false
	}
	b.lean(i, tokens[len(tokens)-1])
	Query{Allowed: allowed}.Exclude(b.logits[i], 0, len(b.logits[i]))
	hidden := b.net.picked.Row(i, b.net.config.Width)
	return Prediction{b.logits[i], hidden, b.confidence(hidden)}, true
}

// pass runs a block, and gets the logits of its rows from first to end.
func (b *blockDrafter) pass(anchor int32, size, first, end int) {
	for i, causal := range b.Causal {
		if !causal {
			b.net.layers[i].mixer.(*attention).horizon = b.anchor + size - 1
		}
	}
	ids := b.ids[:size]
	for i := range ids {
		ids[i] = b.Mask
	}
	ids[0] = anchor
	for b.asked = b.asked[:0]; first < end; first++ {
		b.asked = append(b.asked, Query{Row: first})
	}
	b.span[0] = Span{Sequence: b.sequence, Position: b.anchor, Tokens: ids}
	b.net.Forward(b.span[:])
	b.logits = b.net.Logits(b.asked)
}

// lean adds to a row of logits the bias from the token before it.
func (b *blockDrafter) lean(i int, previous int32) {
	if b.Rank == 0 {
		return
	}
	b.net.pool.Lock()
	defer b.net.pool.Unlock()
	b.latents.Row(b.latent, int(previous), b.net.workers[0].panel)
	b.project(&b.bias, 1, kernel.Rows{Data: b.latent, Stride: b.Rank}, b.net.logits.From(i, 0), kernel.Add)
}

func (b *blockDrafter) confidence(hidden []float32) (sum float32) {
	if b.Scored == 0 {
		return unscored
	}
	for i, x := range hidden {
		sum += b.score[i] * x
	}
	for i, weight := range b.score[len(hidden):b.Scored] {
		sum += weight * b.latent[i]
	}
	if b.base != nil {
		sum += b.base[0]
	}
	return sum
}
