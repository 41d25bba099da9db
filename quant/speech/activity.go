package speech

import (
	"slices"

	"github.com/pipit/pipit/quant/media"
)

// Speech rises and falls within a second or so, and in some bands more than in others. Silence, hiss,
// hum and a fan do not, however loud, and nor does a step from one to another, or noise that swells.
const (
	blockFrames    = 5
	bands          = 8
	spanBlocks     = media.FramesPerSecond / blockFrames
	syllableBlocks = 3

	// How much more one band rises than another. Minutes of steady noise reach 4 dB, and speech as loud as its noise 6 dB.
	faintContrast = 5 * media.Decibel
	clearContrast = 8 * media.Decibel
)

// activity says, for each block of a window, whether it may hold speech.
type activity []bool

// findActivity also reports whether all that it found is faint.
func findActivity(levels []float32, mels int) (active activity, faint bool) {
	rises := make([][bands]float32, len(levels)/mels/blockFrames)
	for band := range bands {
		level := bandLevels(levels, mels, band*mels/bands, (band+1)*mels/bands)
		for i, v := range level {
			before, after := level[max(0, i-spanBlocks):i+1], level[i:min(len(level), i+1+spanBlocks)]
			rises[i][band] = v - max(slices.Min(before), slices.Min(after))
		}
	}
	return contrasting(rises, faintContrast), !slices.Contains(contrasting(rises, clearContrast), true)
}

func contrasting(rises [][bands]float32, least float32) activity {
	active := make(activity, len(rises))
	for i, rise := range rises {
		active[i] = slices.Max(rise[:])-slices.Min(rise[:]) > least
	}
	active.dropClicks()
	return active
}

// dropClicks clears the runs that are too short for a syllable.
func (a activity) dropClicks() {
	for start := 0; start < len(a); {
		end := start
		for end < len(a) && a[end] {
			end++
		}
		if end-start < syllableBlocks {
			clear(a[start:end])
		}
		start = end + 1
	}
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

// extent returns where the activity between two frames starts and ends, if there is any.
func (a activity) extent(from, to int) (start, end int, found bool) {
	for i := from / blockFrames; i < len(a) && i*blockFrames < to; i++ {
		if a[i] && !found {
			start, found = i*blockFrames, true
		}
		if a[i] {
			end = (i + 1) * blockFrames
		}
	}
	return start, end, found
}

// pauseAfter returns the start of a pause that comes soon after a frame, or else that frame.
func (a activity) pauseAfter(frame int) int {
	for at := frame; at <= frame+4*slack; at += blockFrames {
		if _, _, found := a.extent(at, at+2*slack); !found {
			return at
		}
	}
	return frame
}

// soundEnd returns the frame from which a window is only padding. A padded tensor does not say how long its audio was.
func soundEnd(levels []float32, mels int, floor float32) int {
	i := len(levels) - 1
	for i > 0 && levels[i] < floor+media.Decibel {
		i--
	}
	return max(0, i/mels-media.Overhang)
}
