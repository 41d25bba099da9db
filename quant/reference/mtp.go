package reference

import (
	"fmt"
	"slices"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/model"
)

// DraftAhead runs a model's own multi-token prediction head for so many drafts. The last of tokens is the anchor.
func DraftAhead(c *checkpoint.Checkpoint, tokens []int32, drafts int) (Block, error) {
	spec, err := model.ReadPredictionHead(c)
	if err != nil {
		return Block{}, err
	}
	f, err := newFollower(spec, c, tokens)
	if err != nil {
		return Block{}, err
	}
	b, layer := newBlock(tokens, drafts), fmt.Sprintf("blk.%d.", spec.FirstLayer)
	for range drafts {
		next, states := f.target.embed(slices.Concat(tokens[1:], b.IDs[1:])), slices.Concat(f.states, b.Hidden)
		x := f.linear(layer+"nextn.eh_proj", beside(f.norm(layer+"nextn.enorm", next), f.norm(layer+"nextn.hnorm", states)))
		hidden := f.norm(layer+"nextn.shared_head_norm", f.block(layer, f.Layers[0], x))[len(x)-1]
		b.choose(f.logits(hidden)[0], hidden)
	}
	return b, f.failure()
}
