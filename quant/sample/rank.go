package sample

import (
	"math"
	"slices"
)

// candidate is a place in the order of a row: by falling logit, then by rising index.
type candidate struct {
	logit float32
	index int32
}

// atLeast is the place just below every token with this logit or more.
func atLeast(logit float32) candidate { return candidate{logit, math.MaxInt32} }

// anyFinite is outranked by every token that can be chosen.
var anyFinite = atLeast(-math.MaxFloat32)

func (c candidate) outranks(d candidate) bool {
	return c.logit > d.logit || c.logit == d.logit && c.index < d.index
}

// rank returns the k best tokens of the row, best first, leaving out those at -Inf.
func (s *Sampler) rank(k int) []candidate {
	// The k-th highest block maximum is a floor for the k-th highest logit.
	r := &s.best
	r.reset(k, anyFinite)
	r.offer(s.maxima, 0)
	r.reset(k, atLeast(r.floor.logit))
	for b, peak := range s.maxima {
		if (candidate{peak, int32(b * blockSize)}).outranks(r.floor) {
			r.offer(s.block(b), b*blockSize)
		}
	}
	r.sort()
	return r.heap
}

// ranking keeps the k best candidates offered to it.
type ranking struct {
	k     int
	floor candidate   // what a newcomer must outrank
	heap  []candidate // once it has k entries, a heap with the worst on top
}

func (r *ranking) reset(k int, floor candidate) {
	if cap(r.heap) < k {
		r.heap = make([]candidate, 0, k)
	}
	r.k, r.floor, r.heap = k, floor, r.heap[:0]
}

// offer considers logits whose indexes start at first.
func (r *ranking) offer(logits []float32, first int) {
	floor := r.floor
	for i, logit := range logits {
		if logit < floor.logit {
			continue
		}
		if c := (candidate{logit, int32(first + i)}); c.outranks(floor) {
			r.add(c)
			floor = r.floor
		}
	}
}

func (r *ranking) add(c candidate) {
	if len(r.heap) == r.k {
		r.heap[0] = c
		r.sink(0)
	} else {
		if r.heap = append(r.heap, c); len(r.heap) < r.k {
			return
		}
		for i := r.k/2 - 1; i >= 0; i-- {
			r.sink(i)
		}
	}
	r.floor = r.heap[0]
}

// sink is written out because container/heap's calls through an interface would dominate.
func (r *ranking) sink(i int) {
	h := r.heap
	for child := 2*i + 1; child < len(h); i, child = child, 2*child+1 {
		if child+1 < len(h) && h[child].outranks(h[child+1]) {
			child++
		}
		if h[child].outranks(h[i]) {
			return
		}
		h[i], h[child] = h[child], h[i]
	}
}

func (r *ranking) sort() {
	slices.SortFunc(r.heap, func(a, b candidate) int {
		if a.outranks(b) {
			return -1
		}
		return 1
	})
}
