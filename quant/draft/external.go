package draft

import (
	"math"
	"slices"
	"sort"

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
	model   Model
	limits  model.Limits
	depth   int
	sampler *sample.Sampler
	odds    odds

	stored  [][]int32   // by sequence: the tokens that the model has run
	guesses [][]attempt // by sequence: those of the current step, by rising position

	// Of the current call:
	span       [1]model.Span
	query      [1]model.Query
	best       [1]sample.Logprob
	id         [1]int32
	confidence [1]float32
}

type attempt struct {
	position int
	token    int32
	features [1]int
}

// A guess's feature is the step that the small model's probability for it falls in.
var (
	probabilitySteps = [...]float64{0.1, 0.2, 0.35, 0.5, 0.7, 0.9}
	externalPriors   = [len(probabilitySteps) + 1]float32{-1.2, -0.7, -0.2, 0.3, 0.8, 1.5, 3}
)

// NewExternal returns an External that has sole use of m. That has the
// context and sequences of the model drafted for, and no more tokens.
func NewExternal(m Model, depth int) *External {
	l := m.Limits()
	d := &External{model: m, limits: l, depth: depth, sampler: sample.New(m.Vector(), l.Vocab)}
	d.odds = odds{slices.Clone(externalPriors[:]), make([]float32, l.Sequences)}
	for range l.Sequences {
		d.stored, d.guesses = append(d.stored, make([]int32, 0, l.Context)), append(d.guesses, make([]attempt, 0, depth+1))
	}
	return d
}

// ExternalFootprint is the memory of an External beside its model's, in bytes.
func ExternalFootprint(l model.Limits) int64 {
	return sample.Footprint(l.Vocab) + 4*int64(l.Sequences)*int64(l.Context)
}

// Depth implements Drafter.
func (d *External) Depth() int { return d.depth }

// Propose implements Drafter. Each guess costs a step of the small model, so a block has one.
// It has none while the model is more than a batch behind, which keeps a call short.
func (d *External) Propose(at Place, _ int, _ float32) Block {
	b := Block{Anchor: at.anchor(), Size: 1}
	if !d.catchUp(at) {
		return b
	}
	d.query[0] = model.Query{Row: len(d.span[0].Tokens) - 1, Allowed: at.Allowed}
	logits := d.model.Logits(d.query[:])
	_, best, err := d.sampler.Logprobs(d.best[:0], logits[0], 0, 1)
	if err != nil {
		return b
	}
	a := attempt{len(at.Tokens), best[0].Token, [1]int{sort.SearchFloat64s(probabilitySteps[:], math.Exp(best[0].Logprob))}}
	earlier := slices.DeleteFunc(d.guesses[at.Sequence], func(old attempt) bool { return old.position >= a.position })
	d.guesses[at.Sequence] = append(earlier, a)
	d.id[0], d.confidence[0] = a.token, d.odds.of(at.Sequence, a.features[:])
	b.IDs, b.Confidence, b.Logits = d.id[:], d.confidence[:], logits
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

// Observe implements Drafter.
func (d *External) Observe(at Place, token int32) {
	guesses := d.guesses[at.Sequence]
	if len(guesses) == 0 {
		return
	}
	used := len(guesses) // after a miss, the later ones followed from a wrong token
	if a := guesses[0]; a.position == len(at.Tokens) {
		d.odds.learn(at.Sequence, a.features[:], a.token == token)
		if a.token == token {
			used = 1
		}
	}
	d.guesses[at.Sequence] = slices.Delete(guesses, 0, used)
}

// Finish implements Drafter.
func (d *External) Finish(sequence int, _ []int32) {
	d.odds.moods[sequence], d.guesses[sequence] = 0, d.guesses[sequence][:0]
}

// Forget implements Drafter.
func (d *External) Forget(sequence int) {
	d.stored[sequence] = d.stored[sequence][:0]
	d.model.Forget(sequence)
}
