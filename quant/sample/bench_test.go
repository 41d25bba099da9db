package sample_test

import (
	"testing"

	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/sample"
)

func BenchmarkSample(b *testing.B) {
	const vocab = 151936 // Qwen's
	for shape, row := range map[string][]float32{"peaked": normal(vocab, 4), "flat": normal(vocab, 0.5)} {
		for name, p := range modes {
			b.Run(shape+"/"+name, func(b *testing.B) {
				s, st := sample.New(kernel.Tiers()[0], vocab), newState(p, nil)
				for position := 0; b.Loop(); position++ {
					mustSample(b, s, st, row, position)
				}
			})
		}
	}
}
