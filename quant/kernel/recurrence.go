package kernel

// Taps is the most positions that a convolution spans.
const Taps = 4

// TapIndex is the place of a weight in a convolution's taps. Tap Taps−1 is that of the newest row.
func TapIndex(channel, tap int) int { return (channel/run*Taps+tap)*run + channel%run }

// Convolve sets each channel of dst to the sum of that of rows, oldest first, times its taps.
func (t *Tier) Convolve(dst []float32, rows *[Taps][]float32, taps []float32) {
	n := len(dst)
	t.convolve(span(dst, n), span(rows[0], n), span(rows[1], n), span(rows[2], n), span(rows[3], n), span(taps, Taps*n), n/run)
}

// DeltaGate is how a token changes a head's state.
type DeltaGate struct {
	Decay    float32 // multiplies the state first
	Strength float32 // the share of the way that what the key recalls then moves to the value
}

// DeltaHead is the inputs of the gated delta rule for one head and some tokens.
// The head's state has Dim² floats, in an order of the kernels' own.
type DeltaHead struct {
	Dim                   int
	Queries, Keys, Values Rows
	Gates                 []DeltaGate
}

// DeltaScratch is the number of floats of scratch that Delta needs.
func DeltaScratch(dim int) int { return (dim + 1) * run }

// Delta takes the tokens from first to end into state, and replaces each one's value by what its query then
// recalls. Without keep, state stays as it was. The bits do not depend on how tokens are split among calls.
func (t *Tier) Delta(state []float32, keep bool, h *DeltaHead, first, end int, scratch []float32) {
	size, recalled := h.Dim*run, span(scratch, run)
	for col := 0; col < h.Dim && first < end; col += run {
		from, to := span(state[col*h.Dim:], size), span(scratch[run:], size)
		if keep {
			to = from
		}
		key := span(h.Keys.Row(first, h.Dim), h.Dim)
		t.recall(recalled, from, key, h.Dim/4)
		for i := first; i < end; i++ {
			query, next := span(h.Queries.Row(i, h.Dim), h.Dim), span(h.Keys.Row(min(i+1, end-1), h.Dim), h.Dim)
			t.delta(to, from, span(h.Values.Row(i, h.Dim)[col:], run), recalled, key, query, next, h.Dim/4, h.Gates[i].Decay, h.Gates[i].Strength)
			from, key = to, next
		}
	}
}
