// Package selftest checks a tier's kernels against plain float64 arithmetic, on seeded random and
// extreme values and at odd shapes. Every buffer touches a guard page, so a stray access faults.
package selftest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/kernel"
)

// Check is the outcome for one weight format or one vector operation.
type Check struct {
	Name string
	Err  error // nil if it passed
}

// Run checks all the kernels of a tier.
func Run(t *kernel.Tier) (checks []Check) {
	add := func(name string, check func(*trial)) { checks = append(checks, Check{name, attempt(t, check)}) }
	for _, f := range quant.Formats() {
		add(f.String(), func(tr *trial) { tr.matrices(f) })
	}
	add("key cache", (*trial).keys)
	add("value cache", (*trial).values)
	add("narrow", (*trial).narrow)
	add("softmax", (*trial).softmax)
	add("norm", (*trial).norm)
	add("layer norm", (*trial).layerNorm)
	add("gelu", (*trial).gelu)
	add("bias and scale", (*trial).columns)
	add("gate", (*trial).gate)
	add("sigmoid and soft cap", (*trial).sigmoids)
	add("blend", (*trial).blend)
	add("rope", (*trial).rope)
	add("convolution", (*trial).convolution)
	add("delta rule", (*trial).delta)
	return checks
}

// trial is the state of one check, which fails by panicking.
type trial struct {
	*kernel.Tier
	*rand.Rand
	guardFirst bool // buffers start at a guard page; otherwise they end at one
	mappings   [][]byte
}

func attempt(t *kernel.Tier, check func(*trial)) (err error) {
	tr := &trial{Tier: t, Rand: rand.New(rand.NewPCG(1, 2))}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
		for _, m := range tr.mappings {
			_ = unix.Munmap(m) // it is mapped, so this cannot fail
		}
	}()
	for _, tr.guardFirst = range []bool{false, true} {
		check(tr)
	}
	return nil
}

// bytes returns zeroed memory beside a guard page.
func (tr *trial) bytes(n int) []byte {
	page := os.Getpagesize()
	size := kernel.RoundUp(n, page)
	all, err := unix.Mmap(-1, 0, size+2*page, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		panic(err)
	}
	tr.mappings = append(tr.mappings, all)
	inner := all[page : page+size]
	if err := unix.Mprotect(inner, unix.PROT_READ|unix.PROT_WRITE); err != nil {
		panic(err)
	}
	if tr.guardFirst {
		return inner[:n:n]
	}
	return inner[size-n:]
}

func (tr *trial) floats(n int) []float32 { return kernel.View[float32](tr.bytes(4 * n)) }

// normal returns n guarded values from a normal distribution.
func (tr *trial) normal(n int, deviation float64) []float32 {
	x := tr.floats(n)
	for i := range x {
		x[i] = float32(deviation * tr.NormFloat64())
	}
	return x
}

func expect(what string, index int, got float32, want, tolerance float64) {
	if float64(got) != want && !(math.Abs(float64(got)-want) <= tolerance) {
		panic(fmt.Sprintf("%s: element %d is %g, and should be %g ± %.2g", what, index, got, want, tolerance))
	}
}
