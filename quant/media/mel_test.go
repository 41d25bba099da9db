package media

import (
	"fmt"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/media/audiotest"
)

const window = 3000

func newSpectrogram(t testing.TB, mels, threads int) *Spectrogram {
	t.Helper()
	tier, pool, counter := kernel.Tiers()[0], kernel.NewPool(threads), &kernel.Arena{}
	t.Cleanup(pool.Close)
	NewSpectrogram(tier, pool, counter, mels, window)
	arena, err := kernel.NewArena(counter.Used())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(arena.Close)
	return NewSpectrogram(tier, pool, arena, mels, window)
}

func levels(g *Spectrogram, a *Audio, first, frames int) []float32 {
	dst := make([]float32, frames*g.mels)
	g.Read(dst, a, first)
	return dst
}

func readFile(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestLevelsAgreeWithTransformers(t *testing.T) {
	for _, mels := range []int{80, 128} {
		want := kernel.View[float32](readFile(t, fmt.Sprintf("mel%d.f32", mels)))
		got := levels(newSpectrogram(t, mels, 2), parse(t, readFile(t, "mel.wav")), 0, window)
		floor := Floor(got)
		if gap := farthest(want, got); gap > 2e-4 || floor != slices.Min(got) {
			t.Errorf("%d filters: a level is off by %g; the floor is %g, and the lowest %g", mels, gap, floor, slices.Min(got))
		}
	}
}

func TestAFrameIsTheSameInAnyStretch(t *testing.T) {
	one, three := newSpectrogram(t, 80, 1), newSpectrogram(t, 80, 3)
	for _, rate := range []int{8000, 16000, 22050} {
		a := parse(t, audiotest.WAV(rate, audiotest.Noise(1, 0.1)))
		whole := levels(one, a, 0, 400)
		for _, first := range []int{0, 1, 2, 5, 63, a.Frames() - 1, a.Frames() + 5} {
			if got := levels(three, a, first, 70); !slices.Equal(got, whole[first*80:][:len(got)]) {
				t.Errorf("%d Hz: the frames from %d differ", rate, first)
			}
		}
	}
}

// tone is a float file, so that rounding does not hide the filter's errors.
func tone(rate int, hertz float64) *Audio {
	var data []byte
	for i := range rate {
		data = little.AppendUint32(data, math.Float32bits(float32(math.Sin(2*math.Pi*hertz*float64(i)/float64(rate)))))
	}
	return &Audio{Rate: rate, Channels: 1, coding: coding{4, sumFloat32}, data: data, mixed: channels{0, 1}}
}

func TestResamplingKeepsLowTonesAndRemovesHighOnes(t *testing.T) {
	g := newSpectrogram(t, 80, 2)
	for _, rate := range []int{MinRate, 8000, 11025, 22050, 22254, 32000, 44100, 48000, 96000, MaxRate} {
		g.resampler.tune(rate)
		for _, hertz := range []float64{100, 1700, 3400, 6900, 8300, 10000, 21000} {
			if hertz > 0.43*float64(rate) {
				continue
			}
			const first, end = 1000, 15000
			a := tone(rate, hertz)
			want, played := make([]float32, end-first), hertz*a.Pace()
			for i := 0; hertz < SpeechRate/2 && i < len(want); i++ {
				want[i] = float32(math.Sin(2 * math.Pi * played * float64(first+i) / SpeechRate))
			}
			if gap := farthest(want, g.resample(a, first, end)); gap > 1.5e-4 {
				t.Errorf("%g Hz at %d Hz: a sample is off by %g", hertz, rate, gap)
			}
		}
	}
}

func BenchmarkWindow(b *testing.B) {
	g, dst := newSpectrogram(b, 80, 2), make([]float32, window*80)
	for _, rate := range []int{16000, 22050, 48000} {
		a := parse(b, audiotest.WAV(rate, audiotest.Noise(30*float64(rate)/audiotest.Rate, 0.1)))
		b.Run(fmt.Sprint(rate), func(b *testing.B) {
			for b.Loop() {
				g.Read(dst, a, 0)
				Floor(dst)
			}
		})
	}
}
