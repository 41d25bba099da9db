package kernel

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/model/modeltest"
)

// BenchmarkMul times one thread on a task's rows, with the weights in cache.
func BenchmarkMul(b *testing.B) {
	const rows, cols = 64, 1024
	for _, format := range quant.Formats() {
		for _, tokens := range []int{1, 4, 32, 128} {
			b.Run(fmt.Sprintf("%v/%d", format, tokens), func(b *testing.B) {
				arena, err := NewArena(8 << 20)
				if err != nil {
					b.Fatal(err)
				}
				defer arena.Close()
				rng, f := rand.New(rand.NewPCG(1, 1)), Tiers()[0].Format(format)
				m := f.Matrix(arena.Bytes(f.Bytes(rows, cols)), rows, cols)
				m.SetRows(0, modeltest.Weights(rng, format, rows*cols, 1))
				in := f.Encoding().Input(arena.Bytes(int64(f.Encoding().Bytes(tokens, cols))), cols)
				for token := range tokens {
					in.Set(token, 0, View[float32](modeltest.Weights(rng, quant.F32, cols, 1)))
				}
				out, scratch := arena.Rows(tokens, rows), arena.Bytes(ScratchBytes)
				b.SetBytes(f.Bytes(rows, cols))
				for b.Loop() {
					m.Mul(out, Replace, &in, tokens, scratch)
				}
				b.ReportMetric(float64(b.N)*rows*cols*float64(tokens)/float64(b.Elapsed().Nanoseconds()), "GMAC/s")
			})
		}
	}
}
