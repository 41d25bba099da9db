package reference

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/model"
)

// Block is all that a drafter makes of one anchor, choosing greedily.
type Block struct {
	Input      int32     // the anchor
	IDs        []int32   // the anchor, and then the drafts
	Confidence []float32 // raw, for each draft; nil from a drafter that gives none
	Logits     sequence  // for each draft, with any bias
	Hidden     sequence  // for each draft, after the final norm
	Size       int       // rows that went through the layers
}

// Kept returns the drafts before the first whose confidence has a sigmoid below 0.5.
func (b Block) Kept() []int32 {
	if low := slices.IndexFunc(b.Confidence, func(c float32) bool { return 1/(1+exp(-c)) < 0.5 }); low >= 0 {
		return b.IDs[1:][:low]
	}
	return b.IDs[1:]
}

// DraftBlock runs a DFlash or DSpark drafter. The last of tokens is the anchor, and the target's states for the others are the context.
func DraftBlock(drafter, target *checkpoint.Checkpoint, tokens []int32) (Block, error) {
	spec, err := model.ReadBlockDrafter(drafter, target)
	if err != nil {
		return Block{}, err
	}
	f, err := newFollower(spec, target, tokens)
	if err != nil {
		return Block{}, err
	}
	b := newBlock(tokens, spec.Block.Size)
	context := f.norm("enc.output_norm", f.linear("fc", f.states))
	x := f.target.embed(append([]int32{b.Input}, slices.Repeat([]int32{spec.Block.Mask}, b.Size-1)...))
	for i := range f.Layers {
		x = f.blockLayer(i, spec.Block.Causal[i], context, x)
	}
	for _, hidden := range f.norm("output_norm", x[spec.Block.First():]) {
		f.draft(&b, spec.Block, hidden)
	}
	return b, f.failure()
}

// blockLayer takes keys and values from the context too, which passes through no layer and no further norm.
func (f *follower) blockLayer(i int, causal bool, context, x sequence) sequence {
	layer := fmt.Sprintf("blk.%d.", i)
	rows := slices.Concat(context, f.norm(layer+"attn_norm", x))
	if f.horizon = 0; !causal {
		f.horizon = len(rows) - 1
	}
	x = combine(x, f.mix(layer, f.Layers[i].Mixer, rows)[len(context):], add)
	return combine(x, f.feedForward(layer, f.norm(layer+"ffn_norm", x)), add)
}

func (f *follower) draft(b *Block, shape *model.BlockShape, hidden []float32) {
	logits, features := f.logits(hidden), hidden
	if shape.Rank > 0 {
		previous := int(b.IDs[len(b.IDs)-1])
		latent := f.read(f.weights.Tensor("markov_w1.weight"))[previous*shape.Rank:][:shape.Rank]
		logits, features = combine(logits, f.linear("markov_w2", sequence{latent}), add), slices.Concat(hidden, latent)
	}
	if shape.Scored > 0 {
		b.Confidence = append(b.Confidence, f.linear("conf_proj", sequence{features[:shape.Scored]})[0][0])
	}
	b.choose(logits[0], hidden)
}

func (b *Block) choose(logits, hidden []float32) {
	b.IDs = append(b.IDs, int32(max(0, slices.Index(logits, slices.Max(logits)))))
	b.Logits, b.Hidden = append(b.Logits, logits), append(b.Hidden, hidden)
}

// follower is a network with the states that it reads of its target: a row for each token but the last.
type follower struct {
	*transformer
	target *transformer
	states sequence
}

func newFollower(spec model.FollowerSpec, target *checkpoint.Checkpoint, tokens []int32) (*follower, error) {
	if len(tokens) < 2 {
		return nil, errors.New("a drafter needs an anchor, and a token before it")
	}
	t, err := newTransformer(target, tokens)
	if err != nil {
		return nil, err
	}
	known := tokens[:len(tokens)-1]
	streams := append([]sequence{scale(t.embed(known), cmp.Or(t.EmbeddingScale, 1))}, t.streams(known)...)
	streams[len(t.Layers)] = t.norm("output_norm", streams[len(t.Layers)])
	own := &transformer{Config: spec.Config, weights: spec.Tensors, cached: map[model.HeadShape][2]sequence{}}
	f := &follower{own, t, make(sequence, len(known))}
	for _, tap := range spec.Taps {
		f.states = beside(f.states, streams[tap])
	}
	return f, nil
}

func newBlock(tokens []int32, size int) Block {
	anchor := tokens[len(tokens)-1]
	return Block{Input: anchor, IDs: []int32{anchor}, Size: size}
}

func (f *follower) logits(hidden []float32) sequence {
	return multiply(f.target.read(f.target.weights.Head()), sequence{hidden})
}

func (f *follower) failure() error { return cmp.Or(f.target.err, f.err) }

// beside joins each vector of a to that of b.
func beside(a, b sequence) sequence {
	out := make(sequence, len(a))
	for p := range out {
		out[p] = slices.Concat(a[p], b[p])
	}
	return out
}
