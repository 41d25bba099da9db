// Package kernel runs the generated kernels: it picks the tier for this CPU, packs weights,
// multiplies, and shares the work among threads.
//
// On one tier, a token's results are the same bit for bit however the work is batched or divided.
package kernel

//go:generate go run ../gen ../..

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/pipit/pipit/hal"
	"github.com/pipit/pipit/quant/packing"
)

// Tier is the set of kernels for one instruction set.
type Tier struct {
	name string
	routines
}

// Name is the tier's name on the command line.
func (t *Tier) Name() string { return t.name }

var tierNames = []string{"avx2", "neon-dot", "neon", "go"}

var tiers = sync.OnceValue(func() []*Tier {
	return append(assemblyTiers(hal.DetectCPU()), &Tier{"go", portableRoutines()})
})

// Tiers lists the tiers that this CPU can run, the fastest first.
func Tiers() []*Tier { return slices.Clone(tiers()) }

// Select returns the named tier, or the fastest if name is empty.
func Select(name string) (*Tier, error) {
	var usable []string
	for _, t := range tiers() {
		if name == "" || name == t.name {
			return t, nil
		}
		usable = append(usable, t.name)
	}
	if slices.Contains(tierNames, name) {
		return nil, fmt.Errorf("this CPU cannot run the %s kernels; it can run: %s", name, strings.Join(usable, ", "))
	}
	return nil, fmt.Errorf("unknown kernel tier %q; the tiers are: %s", name, strings.Join(tierNames, ", "))
}

// routines holds a tier's generated functions. quant/gen documents each.
type routines struct {
	lanes, streams       int
	record, signedRecord packing.Record

	largest    func(x unsafe.Pointer, runs int) float32
	read       func(x unsafe.Pointer, runs, apart int) float32
	exp        func(dst, x unsafe.Pointer, runs int, top, scale float32) float32
	weigh      func(dst, x, by unsafe.Pointer, runs int, top, scale float32) float32
	norm       func(dst, x, weight unsafe.Pointer, runs int, share, epsilon float32)
	layerNorm  func(dst, x, weight, bias unsafe.Pointer, runs int, share, epsilon float32)
	gelu       func(dst, x unsafe.Pointer, runs int)
	geluTanh   func(dst, x unsafe.Pointer, runs int)
	gate       func(dst, gate, up unsafe.Pointer, runs int)
	blend      func(dst, x, y unsafe.Pointer, runs int, a, b float32)
	ropeSplit  func(x, y, cos, sin unsafe.Pointer, runs int)
	ropePaired func(x, cos, sin unsafe.Pointer, runs int)
	convolve   func(dst, x0, x1, x2, x3, taps unsafe.Pointer, runs int)
	recall     func(recalled, strip, key unsafe.Pointer, runs int)
	delta      func(to, from, value, recalled, key, query, next unsafe.Pointer, runs int, decay, strength float32)
	column     func(dst, x unsafe.Pointer, runs, apart, stride int, mask, others uint32) float32

	sigmoidGate func(x, gate unsafe.Pointer, runs int)
	softCap     func(x unsafe.Pointer, runs int, limit, slope float32)

	addBias, scaleColumns columnRoutine

	quantize0, quantize1, quantize2, quantizeSigned, quantizeRotated quantizeRoutine

	formats map[string]formatRoutines
	narrow  [len(packing.NarrowSteps)]narrowRoutines
}

type formatRoutines struct {
	pack   func(words, halves, src unsafe.Pointer, blocks, stride int)
	unpack func(dst, w unsafe.Pointer, blocks, apart int)
	tile   func(w, x, out, ahead unsafe.Pointer, blocks, tiles, apart, pace, xStride, outStride int, keep uint32)
	stream [packing.Tile]streamRoutine
}

type (
	streamRoutine   func(w, x, out unsafe.Pointer, blocks, panels, apart, wStride, xStride, outStride int, keep uint32)
	columnRoutine   func(dst, with unsafe.Pointer, runs, tokens, stride int)
	quantizeRoutine func(dst, x unsafe.Pointer, runs int, minusZero float32)
)

// span returns the address of x, having checked that it holds n elements. The kernels check nothing.
func span[T any](x []T, n int) unsafe.Pointer {
	_ = x[n-1]
	return unsafe.Pointer(&x[0])
}
