package model

import (
	"fmt"
	"slices"
	"time"

	"github.com/pipit/pipit/quant/kernel"
)

// pass is what the pool's tasks read while a batch goes through the layers.
// It lives in the model, and the jobs are bound once, so that a pass allocates nothing.
type pass struct {
	forwarded []token  // of the last Forward
	chosen    []token  // of those, by Logits
	outputs   []output // what is asked of each

	tokens  []token // being worked on: one of the two above
	groups  []group
	stream  kernel.Rows // their residual stream
	results [][]float32 // of Logits
	layer   int

	attention *attention // under way
	roles     roles
	jobs      struct{ embed, head, position, attend, attendPage, mergePages, layerInputs, inlet func(task, worker int) }
}

// token is one row of a batch.
type token struct {
	id                 int32
	row                int // in the last Forward
	sequence, position int
	embedding          []float32 // in place of the id's, or nil
}

func (m *Model) bind() {
	m.forwarded, m.chosen = make([]token, 0, m.limits.Batch), make([]token, 0, m.limits.Outputs)
	m.groups, m.results = make([]group, 0, m.limits.Batch), make([][]float32, m.limits.Outputs)
	m.outputs = make([]output, 0, m.limits.Outputs)
	j := &m.jobs
	j.embed, j.head, j.layerInputs, j.inlet = m.embedTask, m.headTask, m.layerInputsTask, m.inletTask
	j.position, j.attend, j.attendPage, j.mergePages = m.positionTask, m.attendTask, m.attendPageTask, m.mergePagesTask
}

// Forward takes the spans' tokens into their sequences. A sequence has at most one span,
// which starts no later than where the sequence ends. It panics on spans outside the Limits.
//
// It stops once the last layer that has state has taken the tokens in. All the rest
// feeds nothing but logits, so Logits does it, for the few rows that need them.
func (m *Model) Forward(spans []Span) {
	m.gather(spans)
	if len(m.forwarded) == 0 {
		return
	}
	if m.layerInputs != nil {
		m.layerInputs.fetch(m.forwarded)
	}
	m.pool.Lock()
	defer m.pool.Unlock()
	m.planCourses(spans)
	defer m.snapshotWindows()
	start := time.Now()
	m.begin(m.forwarded, m.hidden)
	m.run(len(m.tokens), m.jobs.embed)
	if m.layerInputs != nil {
		m.makeLayerInputs()
	}
	m.follower.tap(0)
	for m.layer = 0; m.layer < m.eager; m.layer++ {
		m.runLayer(asks | answers)
		m.follower.tap(m.layer + 1)
	}
	if m.layer == m.stateful {
		m.runLayer(answers)
	}
	if len(m.tokens) <= fewTokens {
		m.tuner.record(len(m.tokens), time.Since(start))
	}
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
			t := token{id: id, row: len(m.forwarded), sequence: s.Sequence, position: s.Position + i}
			if id < 0 && len(s.Embeddings) >= m.limits.Width {
				t.embedding, s.Embeddings = s.Embeddings[:m.limits.Width], s.Embeddings[m.limits.Width:]
			} else if id < 0 || int(id) >= m.limits.Vocab {
				panic(fmt.Sprintf("model: token %d is outside a vocabulary of %d", id, m.limits.Vocab))
			}
			m.forwarded = append(m.forwarded, t)
		}
	}
}

func (m *Model) begin(tokens []token, stream kernel.Rows) {
	m.tokens, m.count, m.stream, m.threads = tokens, len(tokens), stream, m.pool.Threads()
	if len(tokens) <= fewTokens {
		m.threads = m.tuner.threads()
	}
	m.formGroups()
}

// embedTask looks up a token, and works out the angles of its position.
func (m *Model) embedTask(i, worker int) {
	t := m.tokens[i]
	if row := m.stream.Row(i, m.config.Width); t.embedding == nil {
		m.embedding.Row(row, int(t.id), m.workers[worker].panel)
		if scale := m.config.EmbeddingScale; scale != 0 {
			m.tier.Blend(row, row, scale, row, 0)
		}
	} else {
		copy(row, t.embedding)
		m.tokens[i].embedding = nil // it is the caller's
	}
	for _, a := range m.angles {
		a.set(t)
	}
}
