package model_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/model/modeltest"
)

func TestAFaultyBlockDrafterIsRefusedByName(t *testing.T) {
	o := modeltest.Options{Width: 32, FFN: 32, HeadDim: 16}
	target, drafter := modeltest.New(t, o), modeltest.BlockDrafter(t, o, false)
	for want, change := range map[string]checkpoint.Meta{
		"at least 3 layers":        {"dflash.target_layers": []int32{1, 3}},
		"36 layers":                {"dflash.target_block_count": uint32(36)},
		"a short list of layers":   {"dflash.target_layers": []int32{1, -1}},
		"tensor fc.weight has":     {"dflash.target_layers": []int32{1}},
		"at least 2":               {"dflash.block_size": uint32(1)},
		"from 1 to 64":             {"dflash.block_size": uint32(65)},
		"mask_token_id":            {checkpoint.BlockMask: uint32(320)},
		"no less than the block":   {"dflash.attention.sliding_window": uint32(7)},
		"embedding_scale":          {"dflash.embedding_scale": float32(8)},
		"final_logit_softcapping":  {"dflash.final_logit_softcapping": float32(30)},
		"hidden_activation":        {"dflash.hidden_activation": "gelu"},
		`"blk.1.attn_norm.weight"`: {"dflash.block_count": uint32(1)},
	} {
		meta := maps.Clone(drafter.Meta)
		maps.Copy(meta, change)
		c, _ := checkpoint.New(meta, drafter.Tensors)
		if _, err := model.ReadBlockDrafter(c, target); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", change, err, want)
		}
	}
}
