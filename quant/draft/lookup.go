package draft

import (
	"slices"
	"sort"

	"github.com/pipit/pipit/quant/model"
)

// historyTokens of the latest outputs are searched. A plain scan of them takes some
// microseconds, which is too little beside a step of any model to be worth an index.
const historyTokens = 8192

// Lookup is the Drafter that expects text to go on as it did before: in the
// prompt, in the output so far, or in the model's recent outputs.
type Lookup struct {
	pieces    Pieces
	depth     int
	sequences []trail
	history   trail
	odds      odds
	block     Block
}

// NewLookup returns a Lookup for a model with these limits.
func NewLookup(l model.Limits, pieces Pieces, depth int) *Lookup {
	d := &Lookup{pieces: pieces, depth: depth, history: newTrail(historyTokens)}
	d.odds = odds{slices.Clone(lookupPriors[:]), make([]float32, l.Sequences)}
	d.block = Block{IDs: make([]int32, 0, depth), Confidence: make([]float32, 0, depth)}
	for range l.Sequences {
		d.sequences = append(d.sequences, newTrail(l.Context))
	}
	return d
}

// LookupFootprint is the memory of a Lookup, in bytes.
func LookupFootprint(l model.Limits) int64 {
	return trailStride * (historyTokens + int64(l.Sequences)*int64(l.Context))
}

// Depth implements Drafter.
func (d *Lookup) Depth() int { return d.depth }

// Propose implements Drafter. Under a constraint it knows only what is allowed next, so it guesses only that.
func (d *Lookup) Propose(at Place, most int, floor float32) Block {
	now, b := &d.sequences[at.Sequence], &d.block
	now.follow(at.Tokens, d.pieces)
	b.Anchor, b.IDs, b.Confidence, b.Size = at.anchor(), b.IDs[:0], b.Confidence[:0], most
	if at.Allowed != nil {
		b.Size = 1
	}
	for chance := float32(1); len(b.IDs) < b.Size && chance >= floor; {
		g, ok := d.guess(at)
		if !ok {
			break
		}
		confidence := d.odds.of(at.Sequence, g.features[:])
		b.IDs, b.Confidence, chance = append(b.IDs, g.token), append(b.Confidence, confidence), chance*confidence
		now.add(g.token, d.pieces)
	}
	return *b
}

// Observe implements Drafter.
func (d *Lookup) Observe(at Place, token int32) {
	d.sequences[at.Sequence].follow(at.Tokens, d.pieces)
	if g, ok := d.guess(at); ok {
		d.odds.learn(at.Sequence, g.features[:], g.token == token)
	}
}

// Finish implements Drafter.
func (d *Lookup) Finish(sequence int, output []int32) {
	d.odds.moods[sequence] = 0
	output = output[:min(len(output), historyTokens/4)]
	if over := len(d.history.tokens) + len(output) + 1 - historyTokens; over > 0 {
		d.history.dropFirst(over)
	}
	d.history.add(boundary, d.pieces)
	for _, token := range output {
		d.history.add(token, d.pieces)
	}
}

// Forget implements Drafter. A Lookup's memory is too small to give back.
func (*Lookup) Forget(int) {}

type guess struct {
	token    int32
	features [4]int // indexes into lookupPriors
}

// guess continues the trail of at's sequence.
func (d *Lookup) guess(at Place) (g guess, ok bool) {
	now, b := &d.sequences[at.Sequence], ballot{recalled: true}
	d.history.search(now, at.Allowed, &b)
	b.recalled = false
	now.search(now, at.Allowed, &b)
	best := b.winner()
	if best.weight == 0 {
		return g, false
	}
	source := firstSource
	if best.recalled {
		source++
	}
	if at.Allowed != nil {
		source += 2
	}
	return guess{best.token, [...]int{
		firstScore + sort.SearchInts(scoreSteps[:], best.score),
		firstShare + sort.SearchFloat64s(shareSteps[:], float64(best.weight/b.total)),
		firstVotes + min(best.votes, 3) - 1,
		source,
	}}, true
}

// A guess has one feature of each kind: its best match's score, its share of the votes'
// weight, the number of its best matches, and where those were. The steps are upper bounds.
var (
	scoreSteps = [...]int{1, 2, 4, 7, tailBytes + 2, tailBytes + 4, tailBytes + 8}
	shareSteps = [...]float64{0.35, 0.55, 0.75, 0.95}
)

const (
	firstScore  = 0
	firstShare  = firstScore + len(scoreSteps) + 1
	firstVotes  = firstShare + len(shareSteps) + 1
	firstSource = firstVotes + 3
)

// lookupPriors are the log odds that a Lookup starts from: roughly what it learns
// from SmolLM2 on a mix of prose and JSON.
var lookupPriors = [firstSource + 4]float32{
	-2.6, -1.4, -0.9, -0.8, -0.7, -0.1, 0.2, 0.5,
	-1.1, -0.6, -0.3, 0.2, 0.9,
	-0.1, 0.3, 0.6,
	0.1, -0.7, 1.6, 0.4, // this job and earlier ones, free and then under a constraint
}
