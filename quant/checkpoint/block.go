package checkpoint

import (
	"maps"
	"strings"
)

// Names in the GGUF of a DFlash or DSpark drafter.
const (
	BlockDrafter   = "dflash"       // llama.cpp's architecture for both
	ForkDrafter    = "dflash-draft" // ik_llama.cpp's
	BlockMask      = "tokenizer.ggml.mask_token_id"
	forkDrafterKey = ForkDrafter + ".dflash."
)

// AsBlockDrafter returns a view of a drafter under llama.cpp's names, without its copies of the target's embedding and head.
func (c *Checkpoint) AsBlockDrafter() (*Checkpoint, error) {
	meta, rename := c.Meta, strings.NewReplacer()
	if name, _ := meta.String(keyArchitecture); name == ForkDrafter {
		meta = fromFork(meta)
		rename = strings.NewReplacer("dflash_fc.", "fc.", "dflash_hidden_norm.", "enc.output_norm.", ".post_attention_norm.", ".ffn_norm.")
	}
	var tensors []*Tensor
	for _, t := range c.Tensors {
		if t.Name != Embedding && t.Name != Output {
			tensors = append(tensors, asVector(t).Renamed(rename.Replace(t.Name)))
		}
	}
	return New(meta, tensors)
}

func fromFork(fork Meta) Meta {
	meta := maps.Clone(fork)
	for key, value := range fork {
		if rest, ok := strings.CutPrefix(key, ForkDrafter+"."); ok {
			meta[BlockDrafter+"."+strings.TrimPrefix(rest, "dflash.")] = value
		}
	}
	if taps, ok := fork.Ints(forkDrafterKey + "target_layer_ids"); ok {
		meta[BlockDrafter+".target_layers"] = layerInputs(taps)
	}
	meta[keyArchitecture], meta[BlockMask] = BlockDrafter, fork[forkDrafterKey+"mask_token_id"]
	delete(meta, BlockDrafter+".attention.causal") // always false, though it runs sliding layers causally
	return meta
}

// layerInputs turns the layers whose outputs are read into those whose inputs are, which is how GGUF counts.
func layerInputs(outputs []int32) []int32 {
	inputs := make([]int32, len(outputs))
	for i, layer := range outputs {
		inputs[i] = layer + 1
	}
	return inputs
}

// asVector returns a copy of t, which is a vector if t has one row.
func asVector(t *Tensor) *Tensor {
	view := *t
	if t.Rows() == 1 {
		view.Shape = t.Shape[:1]
	}
	return &view
}
