package model

import (
	"errors"
	"fmt"
	"strings"

	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
)

// ErrNoHead is the error for a model that has no multi-token prediction head.
var ErrNoHead = errors.New("the model has no multi-token prediction head")

// ReadPredictionHead reads the multi-token prediction head of a Qwen3.5. It follows the model's layers, and is like the last that attends.
func ReadPredictionHead(c *checkpoint.Checkpoint) (s FollowerSpec, err error) {
	target, err := ReadConfig(c)
	if err != nil {
		return s, err
	}
	s.Config, s.Taps = target, []int{len(target.Layers)}
	s.Layers = nil
	for i, l := range target.Layers {
		if _, attends := l.Mixer.(Attention); attends {
			s.FirstLayer, s.Layers = i, []Layer{l}
		}
	}
	if target.Predictors == 0 || s.Layers == nil {
		return s, ErrNoHead
	}
	stored := layerNames("", len(target.Layers))
	if s.Tensors, err = headTensors(c, stored, layerNames("", s.FirstLayer)); err == nil {
		err = s.headShapes().check(s.Tensors, nil)
	}
	if err != nil {
		return s, fmt.Errorf("in the prediction head %s, read as layer %d: %w", stored("*"), s.FirstLayer, err)
	}
	return s, nil
}

// headTensors names the head's tensors after the layer that it is like, so that they are taken apart as that one's are.
func headTensors(c *checkpoint.Checkpoint, stored, like namer) (*checkpoint.Checkpoint, error) {
	var tensors []*checkpoint.Tensor
	for _, t := range c.Tensors {
		if part, ok := strings.CutPrefix(t.Name, stored("")); ok {
			tensors = append(tensors, t.Renamed(like(part)))
		}
	}
	view, err := checkpoint.New(c.Meta, tensors)
	if err != nil {
		return nil, err
	}
	return Canonical(view)
}

func (s *FollowerSpec) headShapes() *shapes {
	all, name := s.layerShapes(), layerNames("", s.FirstLayer)
	all.need(name("nextn.eh_proj.weight"), 2*s.Width, s.Width)
	for _, part := range []string{"enorm", "hnorm", "shared_head_norm"} {
		all.need(name("nextn."+part+".weight"), s.Width)
	}
	for _, part := range []string{"embed_tokens", "shared_head_head"} { // copies of the target's
		all.allow(name("nextn."+part+".weight"), s.Width, s.Vocab)
	}
	return all
}

// maxUnseen tokens that nobody predicted, such as forced ones, can lie between two predictions. Each costs a step of the head.
const maxUnseen = 8

// mtp is a multi-token prediction head. At each position it joins the target's final state to the
// next token, and predicts the one after. Past the target's states it takes its own results for them.
type mtp struct {
	*Follower
	name                 namer
	join                 projection
	tokenNorm, stateNorm norm

	pairs, rows kernel.Rows // the input of join, and its result
	nothing     []uint64    // allows no token
	ids         []int32
	span        [1]Span
	query       [1]Query

	last  int  // the position of the last token that has been joined
	asked bool // its result is in picked
}

func (p *mtp) layOut(l *loader) norm {
	rms := func(part string) norm { return l.norm(p.name("nextn."+part), p.net.config.NormEps) }
	p.tokenNorm, p.stateNorm, p.join = rms("enorm"), rms("hnorm"), l.projection(norm{}, p.name("nextn.eh_proj"))
	return rms("shared_head_norm")
}

func (p *mtp) expect() {
	n, l := p.net, p.net.limits
	n.expect(l.Batch, &p.join)
	p.pairs, p.rows = n.arena.Rows(l.Batch, 2*l.Width), n.embeddingRows()
	p.nothing, p.ids = kernel.Slice[uint64](n.arena, l.Vocab/64+1), kernel.Slice[int32](n.arena, l.Batch)
}

func (p *mtp) condense(int) kernel.Rows { return p.tapped }

func (p *mtp) open(tokens []int32, fed int) {
	for p.last = fed; p.last < len(tokens)-1; {
		next := tokens[p.last+1 : min(len(tokens), p.last+1+len(p.ids))]
		for i := range next {
			p.trace.read(p.state(i), p.sequence, p.last+i)
		}
		p.feed(next)
	}
}

func (p *mtp) state(row int) []float32 { return p.pairs.Row(row, 2*p.rows.Stride)[p.rows.Stride:] }

// feed joins the next tokens to the states in pairs, and caches their keys and values.
func (p *mtp) feed(tokens []int32) {
	n := p.net
	n.pool.Lock()
	for i, id := range tokens {
		embedding := p.pairs.Row(i, n.config.Width)
		if clear(embedding); id >= 0 { // a row that a job gave in a token's place is not kept
			n.embedding.Row(embedding, int(id), n.workers[0].panel)
		}
		p.tokenNorm.apply(n.tier, embedding, embedding)
		p.stateNorm.apply(n.tier, p.state(i), p.state(i))
	}
	p.project(&p.join, len(tokens), p.pairs, p.rows, kernel.Replace)
	n.pool.Unlock()
	p.span[0] = embeddedSpan(p.sequence, p.last, p.ids[:len(tokens)], p.rows)
	n.Forward(p.span[:])
	p.last, p.asked = p.last+len(tokens), false
}

func (p *mtp) predict(tokens []int32, allowed []uint64, _ int) (Prediction, bool) {
	if p.last == 0 || len(tokens)-1-p.last > maxUnseen {
		return Prediction{}, false
	}
	hidden := p.net.picked.Row(0, p.net.config.Width)
	for p.last < len(tokens)-1 {
		if !p.asked {
			p.ask(p.nothing)
		}
		copy(p.state(0), hidden)
		p.feed(tokens[p.last+1:][:1])
	}
	return Prediction{p.ask(allowed), hidden, unscored}, true
}

func (p *mtp) ask(allowed []uint64) []float32 {
	p.query[0], p.asked = Query{Row: len(p.span[0].Tokens) - 1, Allowed: allowed}, true
	return p.net.Logits(p.query[:])[0]
}
