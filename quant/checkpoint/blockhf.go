package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// blockConfig is the config.json of a DFlash or DSpark drafter. Its layers are qwen3's, whatever its model_type.
type blockConfig struct {
	modelConfig
	blockSettings
	Nested blockSettings `json:"dflash_config"`

	Classes      []string `json:"architectures"`
	Vocab        uint32   `json:"vocab_size"`
	TargetLayers uint32   `json:"num_target_layers"`
	Window       uint32   `json:"sliding_window"`
	Causal       *bool    `json:"is_causal"`
	Bias         string   `json:"markov_head_type"`
}

// blockSettings are at the top of config.json or under dflash_config, which comes first.
type blockSettings struct {
	Size        uint32   `json:"block_size"`
	Mask        *uint32  `json:"mask_token_id"`
	Taps        *[]int32 `json:"target_layer_ids"`
	FromAnchor  *bool    `json:"sample_from_anchor"`
	InputScale  float32  `json:"input_embedding_scale"`
	OutputScale float32  `json:"output_multiplier"`
	Cap         float32  `json:"final_logit_softcapping"`
}

const dflashClass, dsparkClass = "DFlashDraftModel", "Qwen3DSparkModel"

// isBlockClass recognizes a drafter, whose model_type is its target's, by an entry of "architectures".
func isBlockClass(class string) bool {
	return strings.Contains(class, "DFlash") || strings.Contains(class, "DSpark")
}

func newBlockConfig() architecture {
	return &blockConfig{modelConfig: modelConfig{NormEps: 1e-6, Activation: "silu"}}
}

func (b *blockConfig) describe(meta Meta) ([]*Tensor, error) {
	spark := slices.Contains(b.Classes, dsparkClass)
	switch {
	case !spark && !slices.Contains(b.Classes, dflashClass):
		return nil, fmt.Errorf("the drafter %.100q is not supported, only %s and %s", b.Classes[0], dflashClass, dsparkClass)
	case cmp.Or(b.Bias, "vanilla") != "vanilla":
		return nil, fmt.Errorf("markov_head_type %.100q is not supported, only vanilla", b.Bias)
	case spark:
		b.Causal = cmp.Or(b.Causal, new(false))
	}
	b.describeAttention(meta)
	if err := b.describeBlock(meta, spark); err != nil {
		return nil, err
	}
	b.Type, b.Sliding, b.LayerTypes = BlockDrafter, false, nil
	return b.modelConfig.describe(meta)
}

func (b *blockConfig) describeAttention(meta Meta) {
	if b.Causal != nil {
		meta[BlockDrafter+".attention.causal"] = *b.Causal
	}
	var slides []bool
	for _, kind := range b.LayerTypes {
		slides = append(slides, kind == "sliding_attention")
	}
	if b.Window > 0 && slices.Contains(slides, true) {
		meta[BlockDrafter+".attention.sliding_window"], meta[BlockDrafter+".attention.sliding_window_pattern"] = b.Window, slides
	}
}

func (b *blockConfig) describeBlock(meta Meta, spark bool) error {
	n := &b.Nested
	mask, taps := cmp.Or(n.Mask, b.Mask), cmp.Or(n.Taps, b.Taps)
	if mask == nil || taps == nil {
		return errors.New("a drafter needs mask_token_id and target_layer_ids")
	}
	maps.Copy(meta, Meta{
		BlockMask:                            *mask,
		BlockDrafter + ".target_layers":      layerInputs(*taps),
		BlockDrafter + ".block_size":         cmp.Or(n.Size, b.Size, 16),
		BlockDrafter + ".sample_from_anchor": *cmp.Or(n.FromAnchor, b.FromAnchor, &spark),
	})
	setStated(meta, map[string]uint32{"vocab_size": b.Vocab, "target_block_count": b.TargetLayers})
	setStated(meta, map[string]float32{
		"embedding_scale": cmp.Or(n.InputScale, b.InputScale), "logit_scale": cmp.Or(n.OutputScale, b.OutputScale),
		"final_logit_softcapping": cmp.Or(n.Cap, b.Cap),
	})
	return nil
}

func setStated[T uint32 | float32](meta Meta, values map[string]T) {
	for key, value := range values {
		if value != 0 {
			meta[BlockDrafter+"."+key] = value
		}
	}
}

// blockNames are the tensors that a drafter has beside a decoder's. Its embedding and head are copies of the target's.
var blockNames = names{
	"fc": "fc", "hidden_norm": "enc.output_norm", "confidence_head.proj": "conf_proj",
	"markov_head.markov_w1": "markov_w1", "markov_head.markov_w2": "markov_w2",
	"embed_tokens": "", "lm_head": "",
}

func (b *blockConfig) translate(t *Tensor) (*Tensor, error) {
	stem, _, _ := splitName(strings.TrimPrefix(t.Name, "model."))
	if _, own := blockNames[stem]; !own {
		return decoderNames.translate(t, "model.")
	}
	return blockNames.translate(asVector(t), "model.")
}

// finish adds nothing: a drafter uses its target's tokenizer.
func (*blockConfig) finish(*Checkpoint, string) error { return nil }
