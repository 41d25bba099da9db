package media

import (
	"math"
	"unsafe"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/kernel"
)

// A frame of the spectrogram is 25 ms of audio under a Hann window, and they are 10 ms apart.
const (
	FramesPerSecond = 100
	hop             = SpeechRate / FramesPerSecond
	half            = 200 // of a frame's samples, and the number of frequencies that the filters use
	taskFrames      = 32
)

// Levels are (log₁₀ power + 4) / 4.
const (
	// Decibel is the step in a level that stands for 1 dB.
	Decibel = 1.0 / 40
	// Silence is the lowest level.
	Silence   = -1.5
	leastHeld = 1e-10 // the power at Silence
)

// Overhang frames have their middle after a recording's end, and still cover some of it.
const Overhang = half/hop + 1

// Frames is the number of frames that cover a recording.
func (a *Audio) Frames() int {
	step := int64(stepOf(a.Rate))
	return int((int64(a.Len())*(period/hop)+step-1)/step) + Overhang
}

// Pace is the seconds of the recording that pass in FramesPerSecond frames. It is 1 at every usual rate.
func (a *Audio) Pace() float64 { return float64(stepOf(a.Rate)*periodsPerSecond) / float64(a.Rate) }

// Spectrogram computes Whisper's log-mel features, for a stretch of a recording at a time.
// It is not for concurrent use.
type Spectrogram struct {
	pool      *kernel.Pool
	mels      int
	filters   []filter
	resampler resampler
	samples   []float32 // of the stretch, at SpeechRate
	workers   []scratch

	// The window is symmetric, so a frame's real parts need only the sums of
	// its mirrored samples, and its imaginary parts their differences.
	transforms [2]kernel.Matrix
	designed   bool
}

// scratch belongs to one of the pool's threads.
type scratch struct {
	panel, input []byte
	source       []float32
	folded       []float32
	parts        [2]kernel.Rows // real and imaginary
}

// NewSpectrogram takes the memory for stretches of at most so many frames from an arena, which may be one that only counts.
func NewSpectrogram(tier *kernel.Tier, pool *kernel.Pool, a *kernel.Arena, mels, frames int) *Spectrogram {
	format := tier.Format(quant.F32)
	g := &Spectrogram{pool: pool, mels: mels, filters: melFilters(mels)}
	for i := range g.transforms {
		rows := kernel.RoundUp(half, kernel.RowAlign)
		g.transforms[i] = format.Matrix(a.Bytes(format.Bytes(rows, half)), rows, half)
	}
	g.samples = a.Floats(frames*hop + 3*period)
	_, cols := footing(stepOf(MaxRate))
	for range pool.Threads() {
		g.workers = append(g.workers, scratch{
			panel:  a.Bytes(kernel.ScratchBytes),
			input:  a.Bytes(int64(max(format.Encoding().Bytes(taskPeriods, cols), format.Encoding().Bytes(taskFrames, half)))),
			folded: a.Floats(half),
			parts:  [2]kernel.Rows{a.Rows(taskFrames, half), a.Rows(taskFrames, half)},
			source: a.Floats(taskPeriods*stepOf(MaxRate) + cols),
		})
	}
	g.resampler = newResampler(format, a)
	return g
}

func (g *Spectrogram) design() {
	for i, wave := range []func(float64) float64{math.Cos, math.Sin} {
		setMatrix(&g.transforms[i], g.workers[0].source, func(bin, col int) float64 {
			turn := math.Pi * float64(col+1) / half
			weight := (1 - math.Cos(turn)) / 2 * wave(turn*float64(bin))
			if col+1 == half {
				return weight / 2 // the middle sample is its own mirror
			}
			return weight
		})
	}
	g.designed = true
}

// setMatrix fills an F32 matrix of whole panels. buffer holds one.
func setMatrix(m *kernel.Matrix, buffer []float32, weight func(row, col int) float64) {
	rows := buffer[:kernel.RowAlign*m.Cols]
	for first := 0; first < m.Rows; first += kernel.RowAlign {
		for i := range rows {
			rows[i] = float32(weight(first+i/m.Cols, i%m.Cols))
		}
		m.SetRows(first, unsafe.Slice((*byte)(unsafe.Pointer(&rows[0])), 4*len(rows)))
	}
}

// Read fills dst with the levels of the frames from first on, a frame after another. Silence follows the
// recording. A frame is the same in any stretch, since the floor that depends on the stretch is left to [Floor].
func (g *Spectrogram) Read(dst []float32, a *Audio, first int) {
	frames := max(0, min(len(dst)/g.mels, a.Frames()-first))
	for i := frames * g.mels; i < len(dst); i++ {
		dst[i] = Silence
	}
	if frames == 0 {
		return
	}
	if !g.designed {
		g.design()
	}
	if stepOf(a.Rate) != period {
		g.resampler.tune(a.Rate)
	}
	g.pool.Lock()
	defer g.pool.Unlock()
	samples := g.resample(a, first*hop-half, (first+frames-1)*hop+half)
	g.pool.Run(len(g.workers), (frames+taskFrames-1)/taskFrames, func(task, worker int) {
		from, to := task*taskFrames, min((task+1)*taskFrames, frames)
		g.analyze(dst[from*g.mels:to*g.mels], samples[from*hop:], &g.workers[worker])
	})
}

// resample returns the samples at SpeechRate from first to end. Those before the recording mirror its start.
func (g *Spectrogram) resample(a *Audio, first, end int) []float32 {
	from, to := (first+period)/period-1, end/period+1
	g.pool.Run(len(g.workers), (to-from+taskPeriods-1)/taskPeriods, func(task, worker int) {
		at := task * taskPeriods
		g.resampler.read(g.samples[at*period:min(at+taskPeriods, to-from)*period], a, from+at, &g.workers[worker])
	})
	samples := g.samples[first-from*period:]
	for i := range -first {
		samples[i] = samples[-2*first-i]
	}
	return samples
}

func (g *Spectrogram) analyze(dst, samples []float32, s *scratch) {
	frames := len(dst) / g.mels
	for part, sign := range [...]float32{1, -1} {
		in := g.transforms[part].Encoding().Input(s.input, half)
		for frame := range frames {
			fold((*[half]float32)(s.folded), (*[2 * half]float32)(samples[frame*hop:]), sign)
			in.Set(frame, 0, s.folded)
		}
		g.transforms[part].Mul(s.parts[part], kernel.Replace, &in, frames, s.panel)
	}
	for frame := range frames {
		power, imaginary := s.parts[0].Row(frame, half), s.parts[1].Row(frame, half)
		for i, v := range power {
			power[i] = v*v + imaginary[i]*imaginary[i]
		}
		for mel := range g.filters {
			dst[frame*g.mels+mel] = g.filters[mel].level(power)
		}
	}
}

// fold leaves out the first sample, whose weight is zero.
func fold(dst *[half]float32, x *[2 * half]float32, sign float32) {
	for i := range dst {
		dst[i] = x[i+1] + sign*x[2*half-1-i]
	}
}

// Floor raises the levels that are more than 80 dB under the highest, as Whisper was trained, and returns that floor.
func Floor(levels []float32) float32 {
	floor := float32(Silence)
	for _, v := range levels {
		if v-80*Decibel > floor {
			floor = v - 80*Decibel
		}
	}
	for i, v := range levels {
		if v < floor {
			levels[i] = floor
		}
	}
	return floor
}

// filter is a triangle over some neighbouring frequencies.
type filter struct {
	first   int
	weights []float32
}

func (f *filter) level(power []float32) float32 {
	var sum float32
	for i, v := range power[f.first:][:len(f.weights)] {
		sum += v * f.weights[i]
	}
	if sum <= leastHeld {
		return Silence
	}
	return float32(math.Log(float64(sum))*(math.Log10E/4) + 1)
}

// melFilters spaces triangles of equal area evenly on Slaney's mel scale, which is linear to 1 kHz and then logarithmic.
func melFilters(n int) []filter {
	const knee, kneeMel, binHertz = 1000, 15, SpeechRate / (2 * half)
	growth := math.Log(6.4) / 27
	top := kneeMel + math.Log(SpeechRate/2/knee)/growth
	corner := func(i int) float64 {
		mel := top * float64(i) / float64(n+1)
		return knee * min(mel/kneeMel, 1) * math.Exp(growth*max(mel-kneeMel, 0))
	}
	filters := make([]filter, n)
	for i := range filters {
		low, middle, high, f := corner(i), corner(i+1), corner(i+2), &filters[i]
		f.first = int(low/binHertz) + 1
		for bin := f.first; bin < half && float64(bin*binHertz) < high; bin++ {
			hertz := float64(bin * binHertz)
			f.weights = append(f.weights, float32(min((hertz-low)/(middle-low), (high-hertz)/(high-middle))*2/(high-low)))
		}
	}
	return filters
}
