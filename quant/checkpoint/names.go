package checkpoint

import (
	"fmt"
	"strings"

	"github.com/pipit/pipit/quant"
)

// names translates tensors' names, without their .weight or .bias and with N for a layer's number.
// An empty translation drops the tensor.
type names map[string]string

// translate gives a tensor its GGUF name and shape, or returns nil to drop it. Its name may start with prefix.
func (n names) translate(t *Tensor, prefix string) (*Tensor, error) {
	stem, layer, suffix := splitName(strings.TrimPrefix(t.Name, prefix))
	to, known := n[stem]
	if !known {
		return nil, fmt.Errorf("tensor %.200q is no part of the architecture", t.Name)
	} else if to == "" {
		return nil, nil
	}
	t.Name, t.Shape = strings.Replace(to, ".N.", "."+layer+".", 1)+suffix, flattened(t.Shape)
	if len(t.Shape) == 1 {
		return t.converted(quant.F32), nil // llama.cpp needs norms and biases as F32
	}
	return t, nil
}

// splitName takes a name apart. A bare parameter counts as a weight.
func splitName(name string) (stem, layer, suffix string) {
	suffix = ".weight"
	if strings.HasSuffix(name, ".bias") {
		suffix = ".bias"
	}
	parts := strings.Split(strings.TrimSuffix(name, suffix), ".")
	for i, part := range parts {
		if layer == "" && part != "" && strings.Trim(part, "0123456789") == "" {
			layer, parts[i] = part, "N"
		}
	}
	return strings.Join(parts, "."), layer, suffix
}

// flattened makes a matrix of a table that has a batch dimension, or of a convolution: a row for each output channel.
func flattened(shape []int) []int {
	for len(shape) > 2 && shape[len(shape)-1] == 1 {
		shape = shape[:len(shape)-1]
	}
	if len(shape) <= 2 {
		return shape
	}
	cols := 1
	for _, n := range shape[:len(shape)-1] {
		cols *= n
	}
	return []int{cols, shape[len(shape)-1]}
}

// isTable recognizes the small tables that are added to the stream, and the taps of short convolutions. They stay F32, as llama.cpp needs.
func isTable(name string) bool {
	return strings.HasSuffix(name, "position_embd.weight") || strings.HasSuffix(name, "class_embd.weight") || name == "token_types.weight" ||
		strings.HasSuffix(name, ".ssm_conv1d.weight") || strings.HasSuffix(name, ".shortconv.conv.weight")
}
