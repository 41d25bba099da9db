package kernel_test

import (
	"slices"
	"testing"

	"github.com/pipit/pipit/quant/kernel"
)

func TestRotatingFewPairsLeavesTheRestOfAHead(t *testing.T) {
	for split, want := range map[bool][]float32{true: {-3, -2, 1, -4, 5}, false: {-2, 1, -3, -4, 5}} {
		r, x := kernel.Rotation{Split: split, Cos: make([]float32, 4), Sin: make([]float32, 4)}, []float32{1, 2, 3, 4, 5}
		r.Set(0, 0, 1)  // a quarter turn
		r.Set(1, -1, 0) // a half turn
		if kernel.Tiers()[0].Rotate(x, &r); !slices.Equal(x, want) {
			t.Errorf("split %v: got %v, want %v", split, x, want)
		}
	}
}
