package selftest

import (
	"math"
	"slices"

	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/packing"
)

var lengths = []int{16, 48, 272}

func near(what string, index int, got float32, want float64) {
	expect(what, index, got, want, 2e-5*math.Abs(want)+1e-25)
}

func (tr *trial) softmax() {
	for _, n := range slices.Concat(lengths, []int{3, 17, 32, 224, 1001}) {
		x, got := tr.normal(n, 30), tr.floats(n)
		x[1], x[2] = kernel.MinusInfinity, -math.MaxFloat32
		top := tr.Max(x)
		expect("max", n, top, float64(slices.Max(x)), 0)

		sum, total := tr.Exp(got, x, top, 0.5), 0.0
		for i, v := range x {
			want := math.Exp((float64(v) - float64(top)) * 0.5)
			near("exp", i, got[i], want)
			total += want
		}
		near("sum of exp", n, sum, total)
		expect("exp of −Inf", 1, got[1], 0, 0)
		if n%packing.ExpRun == 0 {
			tr.weigh(x, got, top, sum)
		}
		x[0] = float32(math.NaN())
		if sum := tr.Exp(got, x, top, 1); !math.IsNaN(float64(sum)) {
			panic("exp hides a NaN")
		}
	}
}

func (tr *trial) weigh(x, exp []float32, top, sum float32) {
	got, by := tr.floats(len(x)), tr.normal(len(x), 1)
	copy(got, x)
	expect("weighed sum", len(x), tr.Weigh(got, by, top, 0.5), float64(sum), 0)
	for i := range got {
		near("weighed exp", i, got[i], float64(exp[i])*float64(by[i]))
	}
}

func (tr *trial) norm() {
	const epsilon = 1e-5
	for _, n := range lengths {
		for _, deviation := range []float64{0, 1e-4, 1, 1e12} {
			x, weight, got := tr.normal(n, deviation), tr.normal(n, 1), tr.floats(n)
			tr.Norm(got, x, weight, epsilon)
			squares, _ := dot(x, x)
			for i := range x {
				near("norm", i, got[i], float64(x[i])*float64(weight[i])/math.Sqrt(squares/float64(n)+epsilon))
			}
		}
	}
}

func (tr *trial) layerNorm() {
	const epsilon = 1e-12
	for _, n := range lengths {
		for _, c := range []struct{ mean, deviation float64 }{{0, 0}, {0, 1e-4}, {100, 1}, {0, 1e12}} {
			x, weight, bias, got := tr.normal(n, c.deviation), tr.normal(n, 1), tr.normal(n, 1), tr.floats(n)
			var mean, variance float64
			for i := range x {
				x[i] += float32(c.mean)
				mean += float64(x[i]) / float64(n)
			}
			for _, v := range x {
				variance += (float64(v) - mean) * (float64(v) - mean) / float64(n)
			}
			tr.LayerNorm(got, x, weight, bias, epsilon)
			for i, v := range x {
				expect("layer norm", i, got[i], (float64(v)-mean)/math.Sqrt(variance+epsilon)*float64(weight[i])+float64(bias[i]), 1e-4)
			}
		}
	}
}

func (tr *trial) gelu() {
	for activation, share := range []func(float64) float64{
		kernel.GELU:     func(x float64) float64 { return math.Erf(x / math.Sqrt2) },
		kernel.GELUTanh: func(x float64) float64 { return math.Tanh(math.Sqrt(2/math.Pi) * (x + 0.044715*x*x*x)) },
	} {
		got := tr.normal(288, 3)
		copy(got, []float32{float32(math.NaN()), 0, 1e4, -1e4, 12, -12, 1e20, -1e20})
		x := slices.Clone(got)
		if tr.Activate(kernel.Activation(activation), got); !math.IsNaN(float64(got[0])) {
			panic("gelu hides a NaN")
		}
		for i := 1; i < len(x); i++ {
			expect("gelu", i, got[i], float64(x[i])*(1+share(float64(x[i])))/2, 6e-6)
		}
	}
}

func (tr *trial) columns() {
	const rows, gap = 3, 16
	for _, n := range lengths {
		got, bias, factors := tr.normal(rows*(n+gap)-gap, 1), tr.normal(n, 1), tr.normal(n, 1)
		want := slices.Clone(got)
		tr.AddBias(kernel.Rows{Data: got, Stride: n + gap}, rows, bias)
		tr.ScaleColumns(kernel.Rows{Data: got, Stride: n + gap}, rows, factors)
		for i, v := range want {
			if col := i % (n + gap); col < n {
				v = (v + bias[col]) * factors[col]
			}
			expect("bias and scale", i, got[i], float64(v), 0)
		}
	}
}

func (tr *trial) gate() {
	for _, n := range []int{32, 288} {
		gate, up, got := tr.normal(n, 8), tr.normal(n, 1), tr.floats(n)
		copy(gate, []float32{0, 1e4, -1e4, 89, -89})
		tr.Gate(got, gate, up)
		for i, g := range gate {
			near("gate", i, got[i], float64(g)/(1+math.Exp(-float64(g)))*float64(up[i]))
		}
	}
}

func (tr *trial) sigmoids() {
	const limit = 30
	for _, n := range lengths {
		by, got := tr.normal(n, 20), tr.normal(n, 1)
		copy(by, []float32{0, 1e4, -1e4, 89, -89})
		x, gate := slices.Clone(got), slices.Clone(by)
		tr.SigmoidGate(got, by)
		tr.SoftCap(by, limit)
		for i, g := range gate {
			near("sigmoid gate", i, got[i], float64(x[i])/(1+math.Exp(-float64(g))))
			expect("soft cap", i, by[i], limit*math.Tanh(float64(g)/limit), 1e-5)
		}
		by[0] = float32(math.NaN())
		if tr.SoftCap(by, limit); !math.IsNaN(float64(by[0])) {
			panic("the soft cap hides a NaN")
		}
	}
}

func (tr *trial) blend() {
	for _, n := range lengths {
		x, y, got := tr.normal(n, 1), tr.normal(n, 1), tr.floats(n)
		tr.Blend(got, x, 0.25, y, -3)
		for i := range x {
			expect("blend", i, got[i], 0.25*float64(x[i])-3*float64(y[i]), 1e-5)
		}
	}
}

func (tr *trial) rope() {
	for _, n := range lengths {
		for _, split := range []bool{false, true} {
			x, r := tr.normal(n, 1), kernel.Rotation{Split: split, Cos: tr.floats(n), Sin: tr.floats(n)}
			want := make([]float64, n)
			for pair := range n / 2 {
				a, b := 2*pair, 2*pair+1
				if split {
					a, b = pair, pair+n/2
				}
				sin, cos := math.Sincos(7 * tr.Float64())
				r.Set(pair, float32(cos), float32(sin))
				want[a], want[b] = float64(x[a])*cos-float64(x[b])*sin, float64(x[a])*sin+float64(x[b])*cos
			}
			tr.Rotate(x, &r)
			for i := range x {
				expect("rope", i, x[i], want[i], 1e-5)
			}
		}
	}
}
