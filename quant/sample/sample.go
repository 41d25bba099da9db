// Package sample chooses a token from a row of logits.
//
// A row is never sorted. Vector code reduces it to a maximum and a probability mass for each
// block of 256, and scalar code looks only into the blocks that matter. Among equal logits the
// lower id ranks first, and a choice depends only on the row, the State and the position.
package sample

import (
	"errors"
	"math"
	"math/rand/v2"
)

// Vector is the vector code that a Sampler runs on.
type Vector interface {
	// Max returns the largest of x, which is not empty. With a NaN in x the result is unspecified.
	Max(x []float32) float32
	// Exp sets dst[i] to exp((x[i]-peak)*scale), 0 for -Inf, and returns their sum: NaN if any is.
	Exp(dst, x []float32, peak, scale float32) (sum float32)
}

// ErrNotFinite reports a row that holds NaN or +Inf, or nothing but -Inf.
var ErrNotFinite = errors.New("the model's logits are not finite: its weights may be corrupt")

const blockSize = 256

// Sampler holds the scratch memory for choosing tokens. It can serve any number of
// generations, one call at a time, and allocates only when a top_k is the largest so far.
type Sampler struct {
	vector Vector
	vocab  int
	random rand.ChaCha8

	row    []float32 // the logits being worked on
	peak   float32   // their maximum
	scale  float32   // 1/temperature
	maxima []float32 // of each block
	masses []float32 // of each block's tokens that are still in the running

	masked, weights [blockSize]float32
	best            ranking
	shortlist       []float32 // the logits of best
}

// New returns a Sampler for rows of vocab logits.
func New(v Vector, vocab int) *Sampler {
	n := blocks(vocab)
	return &Sampler{vector: v, vocab: vocab, maxima: make([]float32, n), masses: make([]float32, n)}
}

// Footprint is the most memory that a Sampler holds, in bytes.
func Footprint(vocab int) int64 {
	const fixed, perBlock, perCandidate = 4096, 8, 12
	return fixed + perBlock*int64(blocks(vocab)) + perCandidate*int64(vocab)
}

// Sample chooses the token at the given position of a sequence.
// It writes to logits, but leaves them as they were.
func (s *Sampler) Sample(st *State, logits []float32, position int) (int32, error) {
	st.penalize(logits)
	defer st.restore(logits)
	if err := s.scan(logits); err != nil {
		return 0, err
	}
	k := st.params.keep(s.vocab)
	if k == 0 {
		return s.draw(st.params, position)
	}
	// A draw from the whole row finds NaN through Exp, which would cost more here.
	if hasNaN(logits) {
		return 0, ErrNotFinite
	}
	return s.drawFromBest(st.params, k, position)
}

func (s *Sampler) drawFromBest(p Params, k, position int) (int32, error) {
	best := s.rank(k)
	if len(best) == 1 {
		return best[0].index, nil
	}
	if cap(s.shortlist) < k {
		s.shortlist = make([]float32, k)
	}
	for i, c := range best {
		s.shortlist[i] = c.logit
	}
	if err := s.scan(s.shortlist[:len(best)]); err != nil {
		return 0, err
	}
	i, err := s.draw(p, position)
	return best[i].index, err
}

// scan makes row the current one and finds its maxima.
func (s *Sampler) scan(row []float32) error {
	n := blocks(len(row))
	s.row, s.maxima, s.masses = row, s.maxima[:n], s.masses[:n]
	for b := range s.maxima {
		s.maxima[b] = s.vector.Max(s.block(b))
	}
	s.peak = s.vector.Max(s.maxima)
	if math.IsInf(float64(s.peak), 0) {
		return ErrNotFinite
	}
	return nil
}

func (s *Sampler) block(b int) []float32 {
	return s.row[b*blockSize : min((b+1)*blockSize, len(s.row))]
}

func blocks(n int) int { return (n + blockSize - 1) / blockSize }

// hasNaN adds up x, which holds no +Inf, in enough chains to hide the latency of addition.
func hasNaN(x []float32) bool {
	var a, b, c, d float32
	for ; len(x) >= 16; x = x[16:] {
		a += (x[0] + x[1]) + (x[2] + x[3])
		b += (x[4] + x[5]) + (x[6] + x[7])
		c += (x[8] + x[9]) + (x[10] + x[11])
		d += (x[12] + x[13]) + (x[14] + x[15])
	}
	for _, v := range x {
		a += v
	}
	return math.IsNaN(float64(a + b + c + d))
}
