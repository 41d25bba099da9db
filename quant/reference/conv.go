package reference

// shortConv is a convolution between two gates.
func (m *transformer) shortConv(layer string, x sequence) sequence {
	times := func(a, b float32) float32 { return a * b }
	all := m.linear(layer+"shortconv.in_proj", x)
	b, c, x := head(all, 0, m.Width), head(all, 1, m.Width), head(all, 2, m.Width)
	return m.linear(layer+"shortconv.out_proj", combine(c, m.convolve(layer+"shortconv.conv", combine(b, x, times)), times))
}

// convolve gives each channel a weighted sum of its last few values. Its last weight is for the newest.
func (m *transformer) convolve(name string, x sequence) sequence {
	t := m.weights.Tensor(name + ".weight")
	weights, taps, out := m.read(t), t.Cols(), make(sequence, len(x))
	for p := range x {
		out[p] = make([]float32, t.Rows())
		for i, w := range weights {
			if from := p - (taps - 1) + i%taps; from >= 0 {
				out[p][i/taps] += w * x[from][i/taps]
			}
		}
	}
	return out
}
