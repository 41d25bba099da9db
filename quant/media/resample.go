package media

import (
	"math"

	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/packing"
)

// SpeechRate is the rate that audio is brought to, in samples a second.
const SpeechRate = 16000

// Every usual rate has a whole number of samples in 1/25 s, so the filter's phases repeat with that
// period. Any other rate is played at the nearest that has, which is within 0.16% from 8 kHz up.
const (
	periodsPerSecond = 25
	period           = SpeechRate / periodsPerSecond
	taskPeriods      = 16
)

// The filter is a sinc under a Kaiser window. With the lower rate at 16 kHz it is flat to 7 kHz,
// and 80 dB down, which is all the range that a log-mel spectrogram keeps, from 8.25 kHz.
const (
	reach  = 32   // to each side, in samples of the lower rate
	cutoff = 0.95 // of its Nyquist frequency
	beta   = 8
)

// resampler holds a filter for each output sample of a period. Those of RowAlign neighbours cover
// nearly the same input, so they are a small matrix, and its tokens are that stretch of many periods.
type resampler struct {
	format *kernel.Format
	packed []byte
	rows   []float32 // a matrix before it is packed
	step   int       // input samples in a period; 0 before the first use
}

func stepOf(rate int) int { return (rate + periodsPerSecond/2) / periodsPerSecond }

// footing gives the input samples that a filter reaches to each side, and the columns of a matrix.
func footing(step int) (side, cols int) {
	side = reach*max(step, period)/period + 1
	return side, kernel.RoundUp(2*side+kernel.RowAlign*step/period+2, packing.FloatBlock)
}

func newResampler(format *kernel.Format, a *kernel.Arena) resampler {
	_, cols := footing(stepOf(MaxRate))
	return resampler{format: format, packed: a.Bytes(format.Bytes(period, cols)), rows: a.Floats(kernel.RowAlign * cols)}
}

// matrix returns the filters from a phase on, and where their input starts, from the period's start.
func (r *resampler) matrix(phase int) (m kernel.Matrix, start int) {
	side, cols := footing(r.step)
	return r.format.Matrix(r.packed, period, cols).Slice(phase, kernel.RowAlign), phase*r.step/period - side
}

// tune designs the filters, unless the last recording had the same rate.
func (r *resampler) tune(rate int) {
	if r.step == stepOf(rate) {
		return
	}
	r.step = stepOf(rate)
	ratio := float64(r.step) / period
	stretch := max(ratio, 1)
	gain := 1 / (stretch * bessel(beta))
	for phase := 0; phase < period; phase += kernel.RowAlign {
		m, start := r.matrix(phase)
		setMatrix(&m, r.rows, func(row, col int) float64 {
			return gain * lowPass((float64(start+col)-float64(phase+row)*ratio)/stretch)
		})
	}
}

func lowPass(x float64) float64 {
	if math.Abs(x) >= reach {
		return 0
	}
	window := bessel(beta * math.Sqrt(1-x*x/(reach*reach)))
	if x == 0 {
		return window * cutoff
	}
	return window * math.Sin(math.Pi*cutoff*x) / (math.Pi * x)
}

// bessel is I₀, by its power series.
func bessel(x float64) (sum float64) {
	for k, term := 1.0, 1.0; term > 1e-7; k++ {
		sum += term
		term *= x * x / (4 * k * k)
	}
	return sum
}

// read fills dst, which is at most taskPeriods whole periods, from the given period on.
// A sample's value does not depend on the stretch that it is read with.
func (r *resampler) read(dst []float32, a *Audio, first int, s *scratch) {
	if stepOf(a.Rate) == period {
		a.mix(dst, first*period)
		return
	}
	side, cols := footing(r.step)
	periods, in := len(dst)/period, r.format.Encoding().Input(s.input, cols)
	source := s.source[:periods*r.step+cols]
	a.mix(source, first*r.step-side)
	for phase := 0; phase < period; phase += kernel.RowAlign {
		m, start := r.matrix(phase)
		for p := range periods {
			in.Set(p, 0, source[p*r.step+side+start:][:cols])
		}
		m.Mul(kernel.Rows{Data: dst[phase:], Stride: period}, kernel.Replace, &in, periods, s.panel)
	}
}
