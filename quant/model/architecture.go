package model

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pipit/pipit/quant/checkpoint"
)

// architecture is what a decoder's general.architecture implies.
type architecture struct {
	// describe sets the layers, and whatever else the metadata does not say.
	describe func(r *configReader)
	// adapt, unless nil, returns what the shared layers call a tensor: itself, its parts, or nothing.
	// Only the metadata of r may be read.
	adapt func(r *configReader, t *checkpoint.Tensor) []*checkpoint.Tensor
}

var architectures = map[string]architecture{
	"gemma3":  {describe: describeGemma3},
	"gemma4":  {describe: describeGemma4},
	"phi3":    {describePhi3, adaptPhi3},
	"smollm3": {describe: describeSmolLM3},
	"llama":   {describe: describeLlama},
	"smolvlm": {describe: describeLlama}, // with a vision half in the same file
	"qwen2":   {describe: describeQwen2},
	"qwen3":   {describe: describeQwen3},
	"qwen35":  {describeQwen35, adaptQwen35},
	"lfm2":    {describeLFM2, adaptLFM2},
}

// Canonical returns a view of a decoder in which tensors have the names that all architectures
// share, and fused ones are taken apart. It refuses an architecture that is not known.
func Canonical(c *checkpoint.Checkpoint) (*checkpoint.Checkpoint, error) {
	r := newConfigReader(c)
	a, known := architectures[r.Architecture]
	if !known {
		return nil, fmt.Errorf("architecture %.100q is not supported, only %v", r.Architecture, slices.Sorted(maps.Keys(architectures)))
	}
	if a.adapt == nil {
		return c, nil
	}
	var tensors []*checkpoint.Tensor
	for _, t := range c.Tensors {
		if belongsToEncoder(t.Name) {
			continue
		}
		tensors = append(tensors, a.adapt(r, t)...)
	}
	if r.err != nil {
		return nil, r.err
	}
	return c.With(tensors)
}

// piece is some rows of a fused tensor.
type piece struct {
	name string // within the layer
	rows int
}

// split takes apart a layer's matrix whose rows are the pieces, in order, so many times over.
func (r *configReader) split(t *checkpoint.Tensor, times int, pieces ...piece) (parts []*checkpoint.Tensor) {
	period := 0
	for _, p := range pieces {
		period += p.rows
	}
	if len(t.Shape) != 2 || int64(t.Rows()) != int64(period)*int64(times) {
		r.refuse("tensor %s has shape %v, and the metadata calls for %d rows", t.Name, t.Shape, int64(period)*int64(times))
		return nil
	}
	stem, first := strings.TrimSuffix(t.Name, ".weight"), 0
	for _, p := range pieces {
		name := stem[:strings.LastIndex(stem, ".")+1] + p.name + ".weight"
		parts, first = append(parts, t.Stripes(name, first, p.rows, period)), first+p.rows
	}
	return parts
}
