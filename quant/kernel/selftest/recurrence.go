package selftest

import (
	"math"
	"slices"

	"github.com/pipit/pipit/quant/kernel"
)

func (tr *trial) convolution() {
	for _, n := range lengths {
		var rows [kernel.Taps][]float32
		for tap := range rows {
			rows[tap] = tr.normal(n, 1)
		}
		taps, got := tr.normal(kernel.Taps*n, 1), tr.floats(n)
		tr.Convolve(got, &rows, taps)
		for i := range got {
			var want float64
			for tap, row := range rows {
				want += float64(row[i]) * float64(taps[kernel.TapIndex(i, tap)])
			}
			expect("convolution", i, got[i], want, 1e-5)
		}
	}
}

const deltaTokens = 9

func (tr *trial) delta() {
	for _, dim := range []int{16, 48, 128} {
		h := tr.deltaHead(dim)
		values, want := slices.Clone(h.Values.Data), deltaRule(h)
		state, scratch := tr.floats(dim*dim), tr.floats(kernel.DeltaScratch(dim))
		tr.Delta(state, true, h, 0, deltaTokens, scratch)
		whole := slices.Clone(h.Values.Data)
		for i, got := range whole {
			expect("delta rule", i, got, want[i], 2e-5)
		}

		// Each token is first tried as a guess, with all that follow it, and then taken for good.
		clear(state)
		for first := range deltaTokens {
			for _, call := range []struct {
				keep bool
				end  int
			}{{false, deltaTokens}, {true, first + 1}} {
				copy(h.Values.Data, values)
				tr.Delta(state, call.keep, h, first, call.end, scratch)
				for i := first * dim; i < call.end*dim; i++ {
					expect("delta rule in parts", i, h.Values.Data[i], float64(whole[i]), 0)
				}
			}
		}
	}
}

// deltaHead has keys and queries of about unit length, and gates that include both extremes.
func (tr *trial) deltaHead(dim int) *kernel.DeltaHead {
	rows := func(deviation float64) kernel.Rows {
		return kernel.Rows{Data: tr.normal(deltaTokens*dim, deviation), Stride: dim}
	}
	unit := 1 / math.Sqrt(float64(dim))
	h := &kernel.DeltaHead{Dim: dim, Queries: rows(unit), Keys: rows(unit), Values: rows(1)}
	for range deltaTokens {
		h.Gates = append(h.Gates, kernel.DeltaGate{Decay: tr.Float32(), Strength: tr.Float32()})
	}
	h.Gates[2], h.Gates[3], h.Gates[6] = kernel.DeltaGate{Decay: 1, Strength: 1}, kernel.DeltaGate{Decay: 1}, kernel.DeltaGate{Strength: 1}
	return h
}

// deltaRule gives every token's output, from a state of zeros.
func deltaRule(h *kernel.DeltaHead) []float64 {
	out := make([]float64, len(h.Values.Data))
	for col := range h.Dim {
		state := make([]float64, h.Dim)
		for token, gate := range h.Gates {
			key, query := h.Keys.Row(token, h.Dim), h.Queries.Row(token, h.Dim)
			gap := float64(h.Values.Row(token, h.Dim)[col])
			for i := range state {
				state[i] *= float64(gate.Decay)
				gap -= state[i] * float64(key[i])
			}
			for i := range state {
				state[i] += float64(key[i]) * float64(gate.Strength) * gap
				out[token*h.Dim+col] += state[i] * float64(query[i])
			}
		}
	}
	return out
}
