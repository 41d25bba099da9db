package quant_test

import (
	"slices"
	"testing"

	"github.com/pipit/pipit/quant"
)

func TestQuantizeMatchesLlamaQuantize(t *testing.T) {
	weights := goldenFloats(t, "weights.f32")
	for _, f := range quant.Writable() {
		name := f.String() + ".bin"
		if f == quant.F32 {
			name = "weights.f32"
		}
		want := goldenBytes(t, name)
		got := slices.Repeat([]byte{0xff}, len(want))
		quant.Quantize(f, got, weights)
		for i := range want {
			if got[i] != want[i] {
				t.Errorf("%s: byte %d of block %d is %#x, want %#x", f, i%f.BlockBytes(), i/f.BlockBytes(), got[i], want[i])
				break
			}
		}
	}
}

// The inverse of such a scale is infinite, and converting that to an integer differs between CPUs.
func TestQuantizeTreatsVanishingWeightsAsZero(t *testing.T) {
	for _, f := range []quant.Format{quant.Q8_0, quant.Q5_0, quant.Q4_0} {
		tiny, zero := make([]byte, f.BlockBytes()), make([]byte, f.BlockBytes())
		quant.Quantize(f, tiny, slices.Repeat([]float32{1e-40}, 32))
		quant.Quantize(f, zero, make([]float32, 32))
		if !slices.Equal(tiny, zero) {
			t.Errorf("%s: got %x, want %x", f, tiny, zero)
		}
	}
}

func BenchmarkQuantize(b *testing.B) {
	weights := slices.Repeat(goldenFloats(b, "weights.f32")[:512], 32)
	for _, f := range quant.Writable() {
		b.Run(f.String(), func(b *testing.B) {
			packed := make([]byte, f.Size(int64(len(weights))))
			b.SetBytes(int64(4 * len(weights)))
			for b.Loop() {
				quant.Quantize(f, packed, weights)
			}
		})
	}
}
