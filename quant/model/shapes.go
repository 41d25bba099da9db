package model

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pipit/pipit/quant/checkpoint"
)

// shapes returns the name and shape, in GGUF order, of every tensor that the model must have.
// It may also have checkpoint.Output and checkpoint.RopeFactors.
func (c Config) shapes() map[string][]int {
	shapes := map[string][]int{checkpoint.Embedding: {c.Width, c.Vocab}, "output_norm.weight": {c.Width}}
	for name, shape := range c.layerShapes() {
		for layer := range c.Layers {
			shapes[fmt.Sprintf("blk.%d.%s", layer, name)] = shape
		}
	}
	return shapes
}

func (c Config) layerShapes() map[string][]int {
	q, kv := c.Heads*c.HeadDim, c.KVHeads*c.HeadDim
	shapes := map[string][]int{
		"attn_norm.weight":   {c.Width},
		"attn_q.weight":      {c.Width, q},
		"attn_k.weight":      {c.Width, kv},
		"attn_v.weight":      {c.Width, kv},
		"attn_output.weight": {q, c.Width},
		"ffn_norm.weight":    {c.Width},
		"ffn_gate.weight":    {c.Width, c.FFN},
		"ffn_up.weight":      {c.Width, c.FFN},
		"ffn_down.weight":    {c.FFN, c.Width},
	}
	if c.QKVBias {
		shapes["attn_q.bias"], shapes["attn_k.bias"], shapes["attn_v.bias"] = []int{q}, []int{kv}, []int{kv}
	}
	if c.OutputBias {
		shapes["attn_output.bias"] = []int{c.Width}
	}
	if c.QKNorm {
		shapes["attn_q_norm.weight"], shapes["attn_k_norm.weight"] = []int{c.HeadDim}, []int{c.HeadDim}
	}
	return shapes
}

func (c Config) checkTensors(in *checkpoint.Checkpoint) error {
	shapes := c.shapes()
	for _, name := range slices.Sorted(maps.Keys(shapes)) {
		if in.Tensor(name) == nil {
			return fmt.Errorf("tensor %s is missing", name)
		}
	}
	shapes[checkpoint.Output], shapes[checkpoint.RopeFactors] = []int{c.Width, c.Vocab}, []int{c.HeadDim / 2}
	for _, t := range in.Tensors {
		switch want := shapes[t.Name]; {
		case belongsToEncoder(t.Name):
		case want == nil:
			return fmt.Errorf("tensor %q is not supported in a %s model of %d layers", t.Name, c.Architecture, c.Layers)
		case !slices.Equal(t.Shape, want):
			return fmt.Errorf("tensor %s has shape %v, and the metadata calls for %v", t.Name, t.Shape, want)
		}
	}
	return nil
}

// belongsToEncoder recognizes the vision and audio tensors that some files bundle. Text does not use them.
func belongsToEncoder(name string) bool {
	group, _, _ := strings.Cut(name, ".")
	return group == "v" || group == "a" || group == "mm"
}
