package model

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/pipit/pipit/quant/checkpoint"
)

// maxBlock is the most rows in a drafter's block.
const maxBlock = 64

// BlockShape is what a DFlash or DSpark drafter has beside its layers.
type BlockShape struct {
	Size       int    // rows: the anchor, and then masks
	Mask       int32  // the token that stands for those not yet known
	FromAnchor bool   // each row predicts the token after it, as in DSpark. Otherwise a mask's row predicts its own
	Causal     []bool // by layer; in the others, the block's rows all see each other
	Rank       int    // of the bias from the token before, or 0
	Scored     int    // inputs of the confidence: none, the hidden state, or that and then the bias's input
}

// First is the first row that gives a draft.
func (b *BlockShape) First() int {
	if b.FromAnchor {
		return 0
	}
	return 1
}

// ReadBlockDrafter reads a DFlash or DSpark drafter, and checks that it can draft for target.
func ReadBlockDrafter(c, target *checkpoint.Checkpoint) (FollowerSpec, error) {
	t, err := ReadConfig(target)
	if err != nil {
		return FollowerSpec{}, err
	}
	s, err := readBlock(c)
	if err != nil {
		return s, err
	}
	layers, stated := s.Tensors.Meta.Int(checkpoint.BlockDrafter + ".target_block_count")
	switch last := slices.Max(s.Taps); {
	case s.Width != t.Width:
		err = fmt.Errorf("a width of %d, and the model has %d", s.Width, t.Width)
	case stated && layers != int64(len(t.Layers)):
		err = fmt.Errorf("%d layers, and the model has %d", layers, len(t.Layers))
	case last > len(t.Layers):
		err = fmt.Errorf("at least %d layers, and the model has %d", last, len(t.Layers))
	case s.Vocab != t.Vocab:
		err = fmt.Errorf("a vocabulary of %d, and the model has %d", s.Vocab, t.Vocab)
	default:
		return s, nil
	}
	return s, fmt.Errorf("it was trained for %w; take the drafter that was made for this model", err)
}

func checkBlockDrafter(c *checkpoint.Checkpoint) (context, width int, err error) {
	s, err := readBlock(c)
	return s.Context, s.Width, err
}

func readBlock(c *checkpoint.Checkpoint) (FollowerSpec, error) {
	c, err := c.AsBlockDrafter()
	if err != nil {
		return FollowerSpec{}, err
	}
	r := readCommon(c)
	tokens, _ := c.Meta.Strings("tokenizer.ggml.tokens")
	r.Vocab = r.size("vocab_size", len(tokens), MaxPositions)
	b := r.blockShape()
	r.blockLayers(b)
	r.refuseBlockVariants()
	s := FollowerSpec{Taps: r.taps(), Block: b, Tensors: c}
	if s.Config = r.Config; r.err != nil {
		return s, r.err
	}
	return s, s.blockShapes().check(c, nil)
}

func (r *configReader) blockShape() *BlockShape {
	b := &BlockShape{Size: r.size("block_size", 0, maxBlock)}
	mask, ok := r.meta.Int(checkpoint.BlockMask)
	if b.Mask = int32(mask); !ok || mask < 0 || mask >= int64(r.Vocab) {
		r.refuse("metadata %s must be one of the %d tokens", checkpoint.BlockMask, r.Vocab)
	}
	if t := r.from.Tensor("markov_w1.weight"); t != nil {
		b.Rank = r.whole("bias's", t.Cols())
	}
	if t := r.from.Tensor("conf_proj.weight"); t != nil {
		if b.Scored = r.Width; t.Cols() != r.Width {
			b.Scored += b.Rank
		}
	}
	if b.FromAnchor = r.flag("sample_from_anchor", b.Rank > 0); b.Size <= b.First() {
		r.fail("block_size", "at least 2")
	}
	return b
}

// blockLayers are qwen3's. Those with a window are causal and the rest are not, unless the file says otherwise.
func (r *configReader) blockLayers(b *BlockShape) {
	full := r.attention(0, "")
	full.Rope, full.QKNorm = r.rope(full.HeadDim, true), true
	window := r.count("attention.sliding_window", MaxPositions)
	slides, patterned := r.meta[r.prefix+"attention.sliding_window_pattern"].([]bool)
	if window > 0 && window < b.Size {
		r.fail("attention.sliding_window", "no less than the block")
	}
	r.setLayers(func(layer int) Mixer {
		a := full
		if !patterned || layer < len(slides) && slides[layer] {
			a.Window = window
		}
		b.Causal = append(b.Causal, r.flag("attention.causal", a.Window > 0))
		return a
	})
}

// refuseBlockVariants names the settings that other drafters add, which would leave all drafts wrong.
func (r *configReader) refuseBlockVariants() {
	for _, key := range []string{"embedding_scale", "logit_scale", "attention.value_scale"} {
		if scale, _ := r.meta.Float(r.prefix + key); cmp.Or(scale, 1) != 1 {
			r.fail(key, "1")
		}
	}
	for _, key := range []string{"final_logit_softcapping", "backbone_rotary_base"} {
		if value, _ := r.meta.Float(r.prefix + key); value != 0 {
			r.fail(key, "absent")
		}
	}
	if name, _ := r.meta.String(r.prefix + "hidden_activation"); cmp.Or(name, "silu") != "silu" {
		r.fail("hidden_activation", "silu")
	}
}

func (r *configReader) taps() (taps []int) {
	stated, _ := r.meta.Ints(r.prefix + "target_layers")
	if len(stated) == 0 || len(stated) > maxWidth/r.Width || slices.Min(stated) < 0 {
		r.fail("target_layers", "a short list of layers")
		return nil
	}
	for _, layer := range stated {
		taps = append(taps, int(layer))
	}
	return taps
}

func (s *FollowerSpec) blockShapes() *shapes {
	all, b := s.layerShapes(), s.Block
	all.need("fc.weight", len(s.Taps)*s.Width, s.Width)
	all.need("enc.output_norm.weight", s.Width)
	all.need("output_norm.weight", s.Width)
	all.needIf(b.Rank > 0, "markov_w1.weight", b.Rank, s.Vocab)
	all.needIf(b.Rank > 0, "markov_w2.weight", b.Rank, s.Vocab)
	all.needIf(b.Scored > 0, "conf_proj.weight", b.Scored)
	all.allowIf(b.Scored > 0, "conf_proj.bias", 1)
	return all
}
