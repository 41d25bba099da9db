package speech

import (
	"slices"

	"github.com/pipit/pipit/quant/media"
)

// Speech rises and falls within a second or so, in some band. Silence, hiss, hum and a fan do not,
// however loud they are, and nor does a step from one of them to another.
const (
	blockFrames = 5
	bands       = 8
	spanBlocks  = media.FramesPerSecond / blockFrames
	prominence  = 8 * media.Decibel // over 100 ms and an eighth of the filters, noise strays by about 1 dB
)

// activity says, for each block of a window, whether it may hold speech.
type activity []bool

func findActivity(levels []float32, mels int) activity {
	active := make(activity, len(levels)/mels/blockFrames)
	for band := range bands {
		level := bandLevels(levels, mels, band*mels/bands, (band+1)*mels/bands)
		for i, v := range level {
			before, after := level[max(0, i-spanBlocks):i+1], level[i:min(len(level), i+1+spanBlocks)]
			active[i] = active[i] || v > max(slices.Min(before), slices.Min(after))+prominence
		}
	}
	return active
}

// bandLevels returns the mean level of some filters over each block and the next.
func bandLevels(levels []float32, mels, first, end int) []float32 {
	sums := make([]float32, len(levels)/mels/blockFrames)
	for frame := range len(sums) * blockFrames {
		var sum float32
		for _, v := range levels[frame*mels+first : frame*mels+end] {
			sum += v
		}
		sums[frame/blockFrames] += sum
	}
	for i := range sums {
		sums[i] = (sums[i] + sums[min(i+1, len(sums)-1)]) / float32(2*blockFrames*(end-first))
	}
	return sums
}

// first returns the first active frame, or a negative number.
func (a activity) first() int { return slices.Index(a, true) * blockFrames }

// count returns how many of the frames from first to end are active.
func (a activity) count(first, end int) (frames int) {
	for i := max(0, first) / blockFrames; i < len(a) && i*blockFrames < end; i++ {
		if a[i] {
			frames += blockFrames
		}
	}
	return frames
}

// soundEnd returns the frame from which a window is only padding. A padded tensor does not say how long its audio was.
func soundEnd(levels []float32, mels int, floor float32) int {
	i := len(levels) - 1
	for i > 0 && levels[i] < floor+media.Decibel {
		i--
	}
	return max(0, i/mels-media.Overhang)
}
