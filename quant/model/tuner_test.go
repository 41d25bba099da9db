package model

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestTunerFollowsTheFastestThreadCount(t *testing.T) {
	rng, tuner := rand.New(rand.NewPCG(1, 1)), newTuner(4)
	for _, phase := range []struct {
		name string
		ms   [5]float64 // for each number of threads
		want int
	}{
		{"scales well", [5]float64{0, 40, 21, 15, 12}, 4},
		{"memory prefers two", [5]float64{0, 23, 20, 23, 26}, 2},
		{"three cores are busy", [5]float64{0, 40, 60, 80, 100}, 1},
		{"and free again", [5]float64{0, 40, 21, 15, 12}, 4},
	} {
		right := 0
		for step := range 2000 {
			threads := tuner.threads()
			if step >= 1000 && threads == phase.want {
				right++
			}
			tuner.record(1, time.Duration(phase.ms[threads]*(1+rng.Float64()/20)*float64(time.Millisecond)))
		}
		if right < 990 {
			t.Errorf("%s: only %d of the last 1000 steps had %d threads", phase.name, right, phase.want)
		}
	}
}
