package model

import (
	"context"

	"github.com/pipit/pipit/quant/kernel"
)

const (
	// queryRows attend at once. They share each unpacking of the keys and values, and their scores stay in the L2 cache.
	queryRows = 32
	// taskQueries at most make one task of attention.
	taskQueries = 4 * queryRows
	// leastCentred tokens make a sequence whose values are worth centring.
	leastCentred = 16
)

// stack is a transformer encoder: layers in which every token of a sequence attends to all of it, and a last norm.
// Sequences lie end to end with no padding, and a token's result does not depend on the other sequences.
type stack struct {
	*engine
	config       StackConfig
	layers       []block
	last         norm
	firstQueries projection // the last layer's, for rows that have been through any norm that works in place

	stream    kernel.Rows // the input of encode, and then its output
	heads     kernel.Rows // queries, keys and values; attention's output then replaces the queries
	attenders []attender
	held      []heldPage  // by thread
	means     kernel.Rows // of a sequence's values, at its start over leastCentred

	turns []turn
	jobs  struct{ centre, attend, finish func(task, worker int) }
}

// turn is some queries of one sequence. Each head of it is a task.
type turn struct {
	first, count  int // the queries' rows
	start, length int // the sequence's rows
}

// heldPage is the keys and values that a thread packed last, which its next task often wants too.
type heldPage struct {
	page
	start, head int
}

// layOut takes the memory for the weights.
func (s *stack) layOut(e *engine, l *loader, c StackConfig) {
	if *s, l.rounding = (stack{engine: e, config: c}), narrowed; c.PostNorm {
		l.rounding = balanced
	}
	for i := range c.Layers {
		name, b := c.names(i), block{}
		b.qkv = l.projection(l.norm(c.NormBefore(i, "attn"), c.NormEps), name("attn_q"), name("attn_k"), name("attn_v"))
		b.qkv.parts[1].bias = nil // it adds the same to all of a query's scores, and would only cost the keys precision
		b.output = l.projection(norm{}, name("attn_output"))
		b.ffn = l.feedForward(l.norm(c.NormBefore(i, "ffn"), c.NormEps), name, c.Activation)
		b.qkv.inPlace, b.ffn.up.inPlace = c.PostNorm, c.PostNorm
		s.layers = append(s.layers, b)
	}
	if s.firstQueries = s.layers[c.Layers-1].qkv; c.PostNorm {
		s.firstQueries.norm = norm{}
	}
	s.last, l.rounding = l.norm(c.NormBefore(c.Layers, "attn"), c.NormEps), asStored
}

// allocate takes the rest, for so many tokens at once in sequences up to the longest. It calls the
// engine's reserve, so the network's other projections are expected first.
func (s *stack) allocate(tokens, longest int) {
	c, a := &s.config, s.arena
	for i := range s.layers {
		s.expectBlock(min(tokens, chunkTokens), &s.layers[i])
	}
	s.reserve()
	s.stream, s.heads = a.Rows(tokens, c.Width), a.Rows(tokens, 3*c.Width)
	format := wholePages(s.tier, c.Width/c.Heads, s.layers[0].qkv.parts[1].Float())
	s.attenders = s.newAttenders(format, queryRows, longest)
	for range s.workers {
		s.held = append(s.held, heldPage{page: format.newPage(a, longest)})
	}
	s.turns, s.means = kernel.Slice[turn](a, tokens), a.Rows(tokens/leastCentred+1, c.Width)
	s.jobs.centre, s.jobs.attend, s.jobs.finish = s.centreTask, s.attendTask, s.finishTask
}

// forward takes the sequences in stream, which have these lengths, through all the layers. With
// firstOnly, the result is a row for each sequence: its first token's. It needs the pool's lock.
func (s *stack) forward(ctx context.Context, lengths []int, firstOnly bool) error {
	tokens := s.planTurns(lengths)
	for i := range s.layers {
		if err := s.pause(ctx); err != nil {
			return err
		}
		b := &s.layers[i]
		if firstOnly && i == len(s.layers)-1 {
			tokens = s.askFirst(b, lengths, tokens)
		} else {
			s.projectAll(&b.qkv, b.qkv.parts, tokens, s.stream, s.heads)
		}
		s.attend()
		for first := range s.chunks(tokens) {
			s.finishBlock(b, s.heads.From(first, 0), s.stream.From(first, 0))
		}
	}
	s.run(tokens, s.jobs.finish)
	return nil
}

func (s *stack) planTurns(lengths []int) (tokens int) {
	s.turns = s.turns[:0]
	for _, length := range lengths {
		for first := 0; first < length; first += taskQueries {
			s.turns = append(s.turns, turn{tokens + first, min(taskQueries, length-first), tokens, length})
		}
		tokens += length
	}
	return tokens
}

// askFirst computes all keys and values, but only the queries of first tokens, whose rows it moves to the top.
func (s *stack) askFirst(b *block, lengths []int, tokens int) (rows int) {
	s.projectAll(&b.qkv, b.qkv.parts[1:], tokens, s.stream, s.heads)
	s.turns = s.turns[:0]
	start := 0
	for i, length := range lengths {
		copy(s.stream.Row(i, s.config.Width), s.stream.Row(start, s.config.Width))
		s.turns, start = append(s.turns, turn{i, 1, start, length}), start+length
	}
	s.projectAll(&s.firstQueries, b.qkv.parts[:1], len(lengths), s.stream, s.heads)
	return len(lengths)
}

func (s *stack) attend() {
	for i := range s.held {
		s.held[i].start = -1
	}
	if s.config.PostNorm {
		s.run(len(s.turns), s.jobs.centre)
	}
	s.run(len(s.turns)*s.config.Heads, s.jobs.attend)
}

// centreTask takes their mean off a sequence's values, in its first turn; attendTask adds it to the results. Where
// tokens are alike, as in a row of dots, the rounding of what their values share would otherwise add up.
// Only post-norm networks gain from it.
func (s *stack) centreTask(task, _ int) {
	t, width := &s.turns[task], s.config.Width
	if t.length < leastCentred || task > 0 && s.turns[task-1].start == t.start {
		return
	}
	values, mean := s.heads.From(t.start, 2*width), s.means.Row(t.start/leastCentred, width)
	clear(mean)
	for i := range t.length {
		s.tier.Blend(mean, mean, 1, values.Row(i, width), 1/float32(t.length))
	}
	for i := range t.length {
		s.tier.Blend(values.Row(i, width), values.Row(i, width), 1, mean, -1)
	}
}

// attendTask packs its keys and values itself. That is cheap beside attending to them, and leaves them in its thread's cache.
func (s *stack) attendTask(task, worker int) {
	t, head := &s.turns[task%len(s.turns)], task/len(s.turns)
	a, held, width := &s.attenders[worker], &s.held[worker], s.config.Width
	col := head * a.dim
	if held.start != t.start || held.head != head {
		held.start, held.head = t.start, head
		a.fill(&held.page, s.heads.From(t.start, width+col), s.heads.From(t.start, 2*width+col), t.length)
	}
	a.attend(&held.page, t.length, s.heads.From(t.first, col), t.count)
	if s.config.PostNorm && t.length >= leastCentred {
		s.tier.AddBias(s.heads.From(t.first, col), t.count, s.means.From(t.start/leastCentred, col).Row(0, a.dim))
	}
}

func (s *stack) finishTask(token, _ int) {
	row := s.stream.Row(token, s.config.Width)
	s.last.apply(s.tier, row, row)
}
