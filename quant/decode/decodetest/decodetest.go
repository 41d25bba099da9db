// Package decodetest has a stand-in model for testing code that drives one. Its logits are a
// hash of everything that a sequence has stored, so any slip in positions or reuse shows.
package decodetest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/sample"
)

// Vector is sample.Vector in plain Go.
type Vector struct{}

// Max ignores NaN, which is the harder case for its callers.
func (Vector) Max(x []float32) float32 {
	peak := float32(math.Inf(-1))
	for _, v := range x {
		if v > peak {
			peak = v
		}
	}
	return peak
}

// Exp implements sample.Vector.
func (Vector) Exp(dst, x []float32, peak, scale float32) (sum float32) {
	for i, v := range x {
		dst[i] = float32(math.Exp(float64((v - peak) * scale)))
		sum += dst[i]
	}
	return sum
}

// Model implements decode.Model, allocates nothing and panics on a call outside its limits.
// If those give it snapshots, it goes back no further than a recurrent model is bound to.
type Model struct {
	OnForward func(spans []model.Span) // if set, runs before each Forward
	OnLogits  func(out [][]float32)    // if set, sees and may change each Logits result

	limits model.Limits
	hashes [][]uint64 // for each sequence, of each prefix from the empty one up
	pasts  []past     // for each sequence
	last   []uint64   // for each row of the last Forward
	out    [][]float32
}

// New returns a Model with these limits.
func New(l model.Limits) *Model {
	m := &Model{limits: l, last: make([]uint64, 0, l.Batch)}
	for range l.Sequences {
		m.hashes = append(m.hashes, make([]uint64, 1, l.Context+1))
		m.pasts = append(m.pasts, past{snapshots: make([]int, 0, l.Snapshots)})
	}
	for range l.Outputs {
		m.out = append(m.out, make([]float32, l.Vocab))
	}
	return m
}

// Limits implements decode.Model.
func (m *Model) Limits() model.Limits { return m.limits }

// Vector implements decode.Model.
func (*Model) Vector() sample.Vector { return Vector{} }

// Forget implements decode.Model.
func (m *Model) Forget(sequence int) {
	m.hashes[sequence] = m.hashes[sequence][:1]
	m.pasts[sequence].restart(0, 0)
}

// Copy implements decode.Model.
func (m *Model) Copy(to, from, first, end int) {
	if m.hashes[to][first] != m.hashes[from][first] || first >= len(m.hashes[to]) || m.Resumable(from, end) != end {
		panic(fmt.Sprintf("sequence %d cannot give positions %d to %d to sequence %d", from, first, end, to))
	}
	m.hashes[to] = append(m.hashes[to][:first], m.hashes[from][first:end+1]...)
	m.pasts[to].restart(first, end)
}

// Forward implements decode.Model.
func (m *Model) Forward(spans []model.Span) {
	if m.OnForward != nil {
		m.OnForward(spans)
	}
	m.last = m.last[:0]
	for i, s := range spans {
		if !m.takes(s, spans[:i]) {
			panic(fmt.Sprintf("span %d of %v breaks the limits %+v", i, spans, m.limits))
		}
		hashes := m.hashes[s.Sequence][:s.Position+1]
		for _, token := range s.Tokens {
			if token < 0 { // the row's first float names the token that it stands for
				token, s.Embeddings = int32(s.Embeddings[0]), s.Embeddings[m.limits.Width:]
			}
			h := extend(hashes[len(hashes)-1], token)
			hashes, m.last = append(hashes, h), append(m.last, h)
		}
		if m.hashes[s.Sequence] = hashes; m.limits.Snapshots > 0 {
			m.pasts[s.Sequence].pass(s, m.limits)
		}
	}
}

func (m *Model) takes(s model.Span, earlier []model.Span) bool {
	return len(s.Tokens) > 0 && int(slices.Max(s.Tokens)) < m.limits.Vocab &&
		len(m.last)+len(s.Tokens) <= m.limits.Batch &&
		m.Resumable(s.Sequence, s.Position) == s.Position && s.Position+len(s.Tokens) <= m.limits.Context &&
		!slices.ContainsFunc(earlier, func(e model.Span) bool { return e.Sequence == s.Sequence })
}

// Logits implements decode.Model.
func (m *Model) Logits(queries []model.Query) [][]float32 {
	for i, q := range queries {
		fill(m.out[i], m.last[q.Row])
		q.Exclude(m.out[i], 0, m.limits.Vocab)
	}
	if m.OnLogits != nil {
		m.OnLogits(m.out[:len(queries)])
	}
	return m.out[:len(queries)]
}

// Logits is what a Model of this vocabulary size gives after tokens.
func Logits(vocab int, tokens []int32) []float32 {
	var h uint64
	for _, token := range tokens {
		h = extend(h, token)
	}
	logits := make([]float32, vocab)
	fill(logits, h)
	return logits
}

func extend(hash uint64, token int32) uint64 { return rand.NewPCG(hash, uint64(token)).Uint64() }

func fill(logits []float32, hash uint64) {
	for i := range logits {
		logits[i] = float32(extend(hash, int32(i))>>40)/(1<<21) - 4
	}
}
