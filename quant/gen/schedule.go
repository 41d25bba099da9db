package main

import "slices"

// class groups instructions that the scheduler treats alike.
type class int

const (
	barrier class = iota // nothing moves across it
	compute
	floating
	counting
	loading
	storing
)

// latency is the time, in issue slots, that an in-order core such as the Cortex-A53 takes to give a result.
var latency = [...]int{compute: 6, floating: 10, counting: 3, loading: 6, storing: 1}

// schedule reorders each straight stretch of code so that a result is seldom needed at once.
// In-order cores stall otherwise. It runs after allocation, so it cannot run out of registers.
func (a *assembly) schedule() {
	start := 0
	for i := range len(a.code) + 1 {
		if i == len(a.code) || a.code[i].class == barrier {
			reorder(a.code[start:i])
			start = i + 1
		}
	}
}

func sameRegister(a, b *value) bool {
	return a != nil && b != nil && a.scalar == b.scalar && a.register == b.register
}

func (in instruction) reads(v *value) bool {
	return slices.ContainsFunc(in.uses, func(u *value) bool { return sameRegister(u, v) })
}

// gap is the number of slots that later must follow earlier by, or 0 if their order is free.
// Any two pointers may meet, so a store keeps its place among all accesses.
func gap(earlier, later instruction) int {
	switch {
	case later.reads(earlier.def):
		return latency[earlier.class]
	case earlier.reads(later.def), sameRegister(earlier.def, later.def),
		min(earlier.class, later.class) >= loading && max(earlier.class, later.class) == storing:
		return 1
	}
	return 0
}

// reorder is a list scheduler: of the instructions that can start soonest, it issues
// the one with the longest chain still behind it.
func reorder(code []instruction) {
	n := len(code)
	waits, chain, ready := make([]int, n), make([]int, n), make([]int, n)
	for i := n - 1; i >= 0; i-- {
		for j := i + 1; j < n; j++ {
			if g := gap(code[i], code[j]); g > 0 {
				waits[j]++
				chain[i] = max(chain[i], g+chain[j])
			}
		}
	}
	original, now := slices.Clone(code), 0
	for slot := range code {
		best := -1
		for i := range n {
			sooner := best < 0 || max(ready[i], now) < max(ready[best], now)
			if waits[i] == 0 && (sooner || max(ready[i], now) == max(ready[best], now) && chain[i] > chain[best]) {
				best = i
			}
		}
		code[slot], waits[best], now = original[best], -1, max(now, ready[best])
		for j := best + 1; j < n; j++ {
			if g := gap(original[best], original[j]); g > 0 {
				waits[j]--
				ready[j] = max(ready[j], now+g)
			}
		}
		now++
	}
}
