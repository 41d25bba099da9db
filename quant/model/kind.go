package model

import (
	"fmt"
	"maps"
	"slices"

	"github.com/pipit/pipit/quant/checkpoint"
)

// Kind is what a model takes and gives.
type Kind int

// The kinds of model.
const (
	Text       Kind = iota // text to text
	Embedding              // text to a vector
	Speech                 // audio to text
	Classifier             // an image to labels
	VisionText             // images and text to text
	Drafter                // another model's hidden states to guesses at its text
)

func (k Kind) String() string {
	return [...]string{"text", "embedding", "speech", "classifier", "vision-text", "drafter"}[k]
}

// Description is what every kind of model has.
type Description struct {
	Architecture string
	Kind         Kind
	Context      int // the most tokens in a sequence; a classifier's positions
	Width        int // of the residual stream; the decoder's, if there is one
}

// encoder is an architecture that is not just a decoder.
type encoder struct {
	kind Kind
	// check makes sure that the model can be run, from its header.
	check func(c *checkpoint.Checkpoint) (context, width int, err error)
}

var encoders = map[string]encoder{
	"bert":    {Embedding, checkBERT},
	"vit":     {Classifier, checkViT},
	"smolvlm": {VisionText, checkSmolVLM},

	"whisper": {Speech, checkWhisper},

	checkpoint.BlockDrafter: {Drafter, checkBlockDrafter},
	checkpoint.ForkDrafter:  {Drafter, checkBlockDrafter},
}

// KindOf gives the kind of a general.architecture. It is Text for one that is not known.
func KindOf(architecture string) Kind { return encoders[architecture].kind }

// Describe checks, from its header, that a model of any kind can be run.
func Describe(c *checkpoint.Checkpoint) (d Description, err error) {
	d.Architecture, _ = c.Meta.String("general.architecture")
	if e, ok := encoders[d.Architecture]; ok {
		d.Kind = e.kind
		d.Context, d.Width, err = e.check(c)
		return d, err
	}
	if _, ok := architectures[d.Architecture]; !ok {
		known := slices.AppendSeq(slices.Collect(maps.Keys(architectures)), maps.Keys(encoders))
		slices.Sort(known)
		return d, fmt.Errorf("architecture %.100q is not supported, only %v", d.Architecture, slices.Compact(known))
	}
	config, err := ReadConfig(c)
	d.Context, d.Width = config.Context, config.Width
	return d, err
}

// keysOf returns a reader of the keys of a model that must have the given architecture.
func keysOf(c *checkpoint.Checkpoint, architecture string) *keyReader {
	keys := &keyReader{meta: c.Meta, prefix: architecture + "."}
	if name, _ := c.Meta.String("general.architecture"); name != architecture {
		keys.err = fmt.Errorf("the model's architecture is %.100q, not %s", name, architecture)
	}
	return keys
}
