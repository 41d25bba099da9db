package draft

import (
	"math"
	"slices"
	"sort"

	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/sample"
)

// picker is the part of a Drafter that takes guesses from a network's logits, and learns how far to trust them.
type picker struct {
	depth   int
	sampler *sample.Sampler
	best    [1]sample.Logprob
	odds    odds
	guesses [][]attempt // by sequence: those of the current step, by rising position
}

type attempt struct {
	position int
	token    int32
	features [1]int
}

// A guess's feature is the step that the network's probability for it falls in.
var (
	probabilitySteps = [...]float64{0.1, 0.2, 0.35, 0.5, 0.7, 0.9}
	pickerPriors     = [len(probabilitySteps) + 1]float32{-1.2, -0.7, -0.2, 0.3, 0.8, 1.5, 3}
)

func newPicker(v sample.Vector, l model.Limits, depth int) picker {
	p := picker{depth: depth, sampler: sample.New(v, l.Vocab), odds: odds{slices.Clone(pickerPriors[:]), make([]float32, l.Sequences)}}
	for range l.Sequences {
		p.guesses = append(p.guesses, make([]attempt, 0, depth+1))
	}
	return p
}

// Depth implements Drafter.
func (p *picker) Depth() int { return p.depth }

// pick returns the likeliest token, unless the logits are not finite.
func (p *picker) pick(logits []float32) (token int32, probability float64, ok bool) {
	_, best, err := p.sampler.Logprobs(p.best[:0], logits, 0, 1)
	if err != nil {
		return 0, 0, false
	}
	return best[0].Token, math.Exp(best[0].Logprob), true
}

// attempt keeps a guess to learn from, and returns the chance that it is right.
func (p *picker) attempt(at Place, token int32, probability float64) float32 {
	a := attempt{len(at.Tokens), token, [1]int{sort.SearchFloat64s(probabilitySteps[:], probability)}}
	earlier := slices.DeleteFunc(p.guesses[at.Sequence], func(old attempt) bool { return old.position >= a.position })
	p.guesses[at.Sequence] = append(earlier, a)
	return p.odds.of(at.Sequence, a.features[:])
}

// Observe implements Drafter.
func (p *picker) Observe(at Place, token int32) {
	guesses := p.guesses[at.Sequence]
	if len(guesses) == 0 {
		return
	}
	used := len(guesses) // after a miss, the later ones followed from a wrong token
	if a := guesses[0]; a.position == len(at.Tokens) {
		p.odds.learn(at.Sequence, a.features[:], a.token == token)
		if a.token == token {
			used = 1
		}
	}
	p.guesses[at.Sequence] = slices.Delete(guesses, 0, used)
}

// Finish implements Drafter.
func (p *picker) Finish(sequence int, _ []int32) {
	p.odds.moods[sequence], p.guesses[sequence] = 0, p.guesses[sequence][:0]
}
