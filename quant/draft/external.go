package draft

import (
	"slices"

	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/sample"
)

// Model is what an External needs of a loaded model.
type Model interface {
	Limits() model.Limits
	Forward(spans []model.Span)
	Logits(queries []model.Query) [][]float32
	Resumable(sequence, position int) int
	Forget(sequence int)
	Vector() sample.Vector
}

// External is the Drafter that asks a smaller model with the same vocabulary.
type External struct {
	picker
	model  Model
	limits model.Limits
	stored [][]int32 // by sequence: the tokens that the model has run

	// Of the current call:
	span       [1]model.Span
	query      [1]model.Query
	id         [1]int32
	confidence [1]float32
}

// NewExternal returns an External that has sole use of m. That has the
// context and sequences of the model drafted for, and no more tokens.
func NewExternal(m Model, depth int) *External {
	l := m.Limits()
	d := &External{picker: newPicker(m.Vector(), l, depth), model: m, limits: l}
	for range l.Sequences {
		d.stored = append(d.stored, make([]int32, 0, l.Context))
	}
	return d
}

// ExternalFootprint is the memory of an External or a Reader beside its network's, in bytes.
func ExternalFootprint(l model.Limits) int64 {
	return sample.Footprint(l.Vocab) + 4*int64(l.Sequences)*int64(l.Context)
}

// Propose implements Drafter. Each guess costs a step of the small model, so a block has one.
// It has none while the model is more than a batch behind, which keeps a call short.
func (d *External) Propose(at Place, _ int, _ float32) Block {
	b := Block{Anchor: at.anchor(), Size: 1}
	if !d.catchUp(at) {
		return b
	}
	d.query[0] = model.Query{Row: len(d.span[0].Tokens) - 1, Allowed: at.Allowed}
	logits := d.model.Logits(d.query[:])
	if token, probability, ok := d.pick(logits[0]); ok {
		d.id[0], d.confidence[0] = token, d.attempt(at, token, probability)
		b.IDs, b.Confidence, b.Logits = d.id[:], d.confidence[:], logits
	}
	return b
}

// catchUp runs the next batch of at's tokens, and reports whether that was the last.
func (d *External) catchUp(at Place) bool {
	stored := &d.stored[at.Sequence]
	from := d.model.Resumable(at.Sequence, SharedPrefix(*stored, at.Tokens[:len(at.Tokens)-1]))
	tokens := at.Tokens[from:min(len(at.Tokens), from+d.limits.Batch)]
	if slices.ContainsFunc(tokens, func(id int32) bool { return id < 0 || int(id) >= d.limits.Vocab }) {
		return false
	}
	guesses := max(0, from+len(tokens)-(len(at.Tokens)-at.Guesses))
	if d.limits.Snapshots > 0 && guesses > d.limits.Guesses {
		return false
	}
	d.span[0] = model.Span{Sequence: at.Sequence, Position: from, Tokens: tokens, Guesses: guesses, Keep: at.Keep}
	d.model.Forward(d.span[:])
	*stored = append((*stored)[:from], tokens...)
	return len(*stored) == len(at.Tokens)
}

// Forget implements Drafter.
func (d *External) Forget(sequence int) {
	d.stored[sequence] = d.stored[sequence][:0]
	d.model.Forget(sequence)
}
