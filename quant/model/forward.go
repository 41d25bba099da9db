package model

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/packing"
)

// fewTokens or fewer make a decoding step, which memory bounds rather than arithmetic.
const fewTokens = packing.Tile

// pass is what the pool's tasks read while a batch goes through the layers.
// It lives in the model, and the jobs are bound once, so that a pass allocates nothing.
type pass struct {
	forwarded []token // of the last Forward
	chosen    []token // of those, by Logits

	tokens  []token // being worked on: one of the two above
	groups  []group
	stream  kernel.Rows // their residual stream
	results [][]float32 // of Logits
	layer   int
	threads int

	product
	roles roles
	jobs  struct{ embed, encode, multiply, gate, position, attend, attendPage, mergePages func(task, worker int) }
}

// token is one row of a batch.
type token struct {
	id                 int32
	row                int // in the last Forward
	sequence, position int
}

func (m *Model) bind() {
	m.forwarded, m.chosen = make([]token, 0, m.limits.Batch), make([]token, 0, m.limits.Outputs)
	m.groups, m.results = make([]group, 0, m.limits.Batch), make([][]float32, m.limits.Outputs)
	j := &m.jobs
	j.embed, j.encode, j.multiply, j.gate = m.embedTask, m.encodeTask, m.multiplyTask, m.gateTask
	j.position, j.attend, j.attendPage, j.mergePages = m.positionTask, m.attendTask, m.attendPageTask, m.mergePagesTask
}

func (m *Model) run(tasks int, job func(task, worker int)) { m.pool.Run(m.threads, tasks, job) }

// Forward takes the spans' tokens into their sequences. A sequence has at most one span,
// which starts no later than where the sequence ends. It panics on spans outside the Limits.
//
// Of the last layer it computes only the keys and values. The rest of that layer feeds
// nothing but logits, so Logits does it, for the few rows that need them.
func (m *Model) Forward(spans []Span) {
	m.gather(spans)
	if len(m.forwarded) == 0 {
		return
	}
	m.pool.Lock()
	defer m.pool.Unlock()
	start := time.Now()
	m.begin(m.forwarded, m.hidden)
	m.run(len(m.tokens), m.jobs.embed)
	for m.layer = 0; m.layer < len(m.layers)-1; m.layer++ {
		m.runLayer(asks | answers)
	}
	m.runLayer(answers)
	if len(m.tokens) <= fewTokens {
		m.tuner.record(len(m.tokens), time.Since(start))
	}
}

// Logits returns the logits that follow some tokens of the last Forward, which are counted across
// its spans. They are valid until the next call on the model, and the caller may change them.
func (m *Model) Logits(rows []int) [][]float32 {
	if len(rows) == 0 {
		return nil
	}
	m.chosen = m.chosen[:len(rows)]
	for i, row := range rows {
		m.chosen[i] = m.forwarded[row]
		copy(m.picked.Row(i, m.config.Width), m.hidden.Row(row, m.config.Width))
		m.results[i] = m.logits.Row(i, m.config.Vocab)
	}
	m.pool.Lock()
	defer m.pool.Unlock()
	m.begin(m.chosen, m.picked)
	m.layer = len(m.layers) - 1
	m.runLayer(asks)
	m.project(&m.head, m.head.parts, m.stream, m.logits, kernel.Replace)
	return m.results[:len(rows)]
}

func (m *Model) gather(spans []Span) {
	m.forwarded = m.forwarded[:0]
	for n, s := range spans {
		if slices.ContainsFunc(spans[:n], func(earlier Span) bool { return earlier.Sequence == s.Sequence }) {
			panic(fmt.Sprintf("model: sequence %d has two spans", s.Sequence))
		}
		if s.Sequence < 0 || s.Sequence >= m.limits.Sequences || s.Position < 0 ||
			s.Position+len(s.Tokens) > m.limits.Context || len(m.forwarded)+len(s.Tokens) > m.limits.Batch {
			panic(fmt.Sprintf("model: %d tokens at position %d of sequence %d are outside %+v", len(s.Tokens), s.Position, s.Sequence, m.limits))
		}
		for i, id := range s.Tokens {
			if id < 0 || int(id) >= m.limits.Vocab {
				panic(fmt.Sprintf("model: token %d is outside a vocabulary of %d", id, m.limits.Vocab))
			}
			m.forwarded = append(m.forwarded, token{id, len(m.forwarded), s.Sequence, s.Position + i})
		}
	}
}

func (m *Model) begin(tokens []token, stream kernel.Rows) {
	m.tokens, m.stream, m.threads = tokens, stream, m.pool.Threads()
	if len(tokens) <= fewTokens {
		m.threads = m.tuner.threads()
	}
	m.formGroups()
}

// roles says what a pass's tokens do in a layer's attention.
type roles int

const (
	asks    roles = 1 << iota // they attend, and go on through the layer
	answers                   // they leave their keys and values in the cache
)

func (m *Model) runLayer(r roles) {
	l := &m.layers[m.layer]
	parts := l.qkv.parts
	if r&asks == 0 {
		parts = parts[1:]
	} else if r&answers == 0 {
		parts = parts[:1]
	}
	m.project(&l.qkv, parts, m.stream, m.heads, kernel.Replace)
	m.position(r)
	if r&asks != 0 {
		m.attend()
		m.project(&l.output, l.output.parts, m.heads, m.stream, kernel.Add)
		m.feedForward(l)
	}
}

// embedTask looks up a token, and works out the angles of its position.
func (m *Model) embedTask(i, worker int) {
	t, rope := m.tokens[i], &m.config.Rope
	m.embedding.Row(m.stream.Row(i, m.config.Width), int(t.id), m.workers[worker].panel)
	rotation := m.rotation(t)
	for pair, frequency := range rope.Frequencies {
		sin, cos := math.Sincos(float64(t.position) * frequency)
		rotation.Set(pair, float32(cos*rope.Gain), float32(sin*rope.Gain))
	}
}

func (m *Model) rotation(t token) kernel.Rotation {
	dim := m.config.HeadDim
	angles := m.angles[2*dim*t.row:]
	return kernel.Rotation{Split: m.config.Rope.Split, Cos: angles[:dim], Sin: angles[dim : 2*dim]}
}
