package model

import (
	"fmt"
	"slices"

	"github.com/pipit/pipit/quant/kernel"
)

// block is a transformer layer, apart from its attention.
type block struct {
	qkv, output projection
	ffn         feedForward
}

// projection is one or more matrices that read the same input, and write side by side.
type projection struct {
	norm      norm      // applied to the input first
	inPlace   bool      // the norm's result replaces the input
	balance   []float32 // multiplies the input after that, unless nil
	after     norm      // applied to the result by addTo
	gain      []float32 // its first value, if any, then multiplies the stream; only with after
	parts     []linear
	encodings []kernel.Encoding // that the parts need, each once
}

// rows is the width of the result.
func (p *projection) rows() int {
	last := &p.parts[len(p.parts)-1]
	return last.col + last.Rows
}

type linear struct {
	kernel.Matrix
	bias  []float32 // or nil
	input int       // index into the projection's encodings
	col   int       // where its output starts
}

// feedForward is down(SiLU(gate(x)) × up(x)) if up has those two parts, and otherwise down(activation(up(x))).
type feedForward struct {
	up         projection
	down       projection
	activation kernel.Activation
	geglu      bool // the gate goes through activation, in place of SiLU
}

// norm is LayerNorm if it has a bias, and otherwise RMSNorm. The zero value is none.
type norm struct {
	width        int
	weight, bias []float32
	epsilon      float32
}

// apply returns x normalized, in dst unless there is no norm.
func (n *norm) apply(t *kernel.Tier, dst, x []float32) []float32 {
	switch {
	case n.width == 0:
		return x
	case n.bias == nil:
		t.Norm(dst, x, n.weight, n.epsilon)
	default:
		t.LayerNorm(dst, x, n.weight, n.bias, n.epsilon)
	}
	return dst[:len(x)]
}

// namer gives the full name of a layer's part.
type namer func(part string) string

func layerNames(prefix string, layer int) namer {
	return func(part string) string { return fmt.Sprintf("%sblk.%d.%s", prefix, layer, part) }
}

// norm gives none if the checkpoint lacks it. Names here and below are without .weight and .bias.
func (l *loader) norm(name string, epsilon float32) norm {
	t := l.from.Tensor(name + ".weight")
	if t == nil {
		return norm{}
	}
	return norm{t.Cols(), l.floats(t.Name), l.floats(name + ".bias"), epsilon}
}

// plainNorm is RMSNorm without weights.
func (l *loader) plainNorm(width int, epsilon float32) norm {
	ones := l.arena.Floats(width)
	for i := range ones {
		ones[i] = 1
	}
	return norm{width: width, weight: ones, epsilon: epsilon}
}

func (l *loader) projection(n norm, matrices ...string) projection {
	p, col := projection{norm: n}, 0
	b := l.balance(matrices)
	if b != nil {
		p.balance = b.input
	}
	for _, name := range matrices {
		part := linear{bias: l.floats(name + ".bias"), Matrix: l.balancedMatrix(name+".weight", b), col: col}
		if !slices.Contains(p.encodings, part.Encoding()) {
			p.encodings = append(p.encodings, part.Encoding())
		}
		part.input = slices.Index(p.encodings, part.Encoding())
		p.parts, col = append(p.parts, part), col+part.Rows
	}
	return p
}

// feedForward is gated if the layer has a gate.
func (l *loader) feedForward(n norm, name namer, activation kernel.Activation) feedForward {
	up := []string{name("ffn_gate"), name("ffn_up")}
	if l.from.Tensor(up[0]+".weight") == nil {
		up = up[1:]
	}
	return feedForward{up: l.projection(n, up...), down: l.projection(norm{}, name("ffn_down")), activation: activation}
}
