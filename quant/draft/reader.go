package draft

import (
	"math"

	"github.com/pipit/pipit/quant/model"
)

// Reader is the Drafter that asks a network which reads the hidden states of the model
// drafted for: a DFlash or DSpark checkpoint, or the model's own prediction head.
type Reader struct {
	picker
	network *model.Follower
	tokens  []int32 // of the current call, with its guesses
	block   Block
}

// NewReader returns a Reader that has sole use of a network which follows target.
func NewReader(target *model.Model, network *model.Follower, depth int) *Reader {
	l := target.Limits()
	return &Reader{picker: newPicker(target.Vector(), l, depth), network: network, tokens: make([]int32, 0, l.Context)}
}

// Propose implements Drafter. It ends a block before a row that the network itself gives less than even odds.
// Under a constraint a block has one guess, and the next call goes on with the rows that are left.
func (d *Reader) Propose(at Place, most int, floor float32) Block {
	b := &d.block
	*b = Block{at.anchor(), b.IDs[:0], b.Confidence[:0], min(most, d.network.Size()), b.Logits[:0], b.Hidden[:0]}
	if at.Allowed != nil {
		b.Size = 1
	}
	at.Tokens = append(d.tokens[:0], at.Tokens...)
	for chance := float32(1); len(b.IDs) < b.Size && chance >= floor && d.extend(at, most); {
		last := len(b.IDs) - 1
		at.Tokens, chance = append(at.Tokens, b.IDs[last]), chance*b.Confidence[last]
	}
	return *b
}

// extend adds the guess at a place to the block, if there is one.
func (d *Reader) extend(at Place, most int) bool {
	p, ok := d.network.Predict(at.Sequence, at.Tokens, at.Allowed, most)
	if !ok || p.Confidence < 0 {
		return false
	}
	token, probability, ok := d.pick(p.Logits)
	if !ok {
		return false
	}
	if !math.IsInf(float64(p.Confidence), 1) {
		probability = float64(sigmoid(p.Confidence))
	}
	b := &d.block
	b.IDs, b.Confidence = append(b.IDs, token), append(b.Confidence, d.attempt(at, token, probability))
	b.Logits, b.Hidden = append(b.Logits, p.Logits), append(b.Hidden, p.Hidden)
	return true
}

// Forget implements Drafter. The network forgets a sequence when its target does.
func (*Reader) Forget(int) {}
