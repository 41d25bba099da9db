package model

import (
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
)

type weights struct {
	embedding   kernel.Matrix
	layers      []layer
	head        projection
	layerInputs *layerInputs // or nil
}

type layer struct {
	mixer mixer
	ffn   feedForward
	inlet *inlet // or nil
}

// mixer is a loaded [Mixer].
type mixer interface {
	// keep takes the memory for the sequences' state, which counts as Footprint.KV. It reports whether there is any.
	keep(m *Model) bool
	// expect states what mix needs of the engine and of the heads buffer. It may take scratch memory of its own.
	expect(m *Model)
	// mix adds the mixer's result for m.tokens to m.stream. The last layer with state gets the two roles in
	// separate calls, and asks only for some tokens. A mixer that cannot part them does all with answers.
	mix(m *Model, r roles)
}

// roles says what a pass's tokens do in a layer.
type roles int

const (
	asks    roles = 1 << iota // they look back, and go on through the layer
	answers                   // they enter their sequence's state
)

// decoder lays out weights in the order of use, so that prefetching runs on from one to the next.
func (l *loader) decoder(c *Config) (w weights) {
	w.layerInputs = l.layerInputs(c)
	for i, shape := range c.Layers {
		w.layers = append(w.layers, l.layer(c, shape, layerNames("", i)))
	}
	if last := l.norm("output_norm", c.NormEps); l.from.Tensor(checkpoint.Output) == nil {
		w.head = l.projection(last, "token_embd")
		w.embedding = w.head.parts[0].Matrix
	} else {
		w.head = l.projection(last, "output")
		w.embedding = l.matrix(checkpoint.Embedding)
	}
	return w
}

func (l *loader) layer(c *Config, shape Layer, name namer) layer {
	mixer := shape.Mixer.layOut(l, c, name, l.norm(name("attn_norm"), c.NormEps))
	ffn := l.feedForward(l.norm(name("ffn_norm"), c.NormEps), name, kernel.GELUTanh)
	ffn.geglu, ffn.down.after = c.GeGLU, l.norm(name("post_ffw_norm"), c.NormEps)
	out := layer{mixer: mixer, ffn: ffn}
	last := &out.ffn.down
	if c.LayerInput > 0 {
		out.inlet = l.inlet(c, name)
		last = &out.inlet.output
	}
	last.gain = l.floats(name("layer_output_scale.weight"))
	return out
}

func (m *Model) runLayer(r roles) {
	l := &m.layers[m.layer]
	l.mixer.mix(m, r)
	if r&asks == 0 {
		return
	}
	m.feedForward(&l.ffn, m.stream)
	if l.inlet != nil {
		m.admit(l.inlet)
	}
}
