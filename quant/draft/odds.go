package draft

import "math"

// odds turns what is known of a guess into the chance that it is right. It is a logistic
// regression that learns from every token, drafted or not, so it follows the jobs of a device.
type odds struct {
	weights []float32 // by feature
	moods   []float32 // by sequence: how much easier than usual its current job is
}

// The learning rates. A mood lasts for one job, so it has to move quickly.
const weightRate, moodRate = 0.04, 0.12

func (o *odds) of(sequence int, features []int) float32 {
	sum := o.moods[sequence]
	for _, f := range features {
		sum += o.weights[f]
	}
	return sigmoid(sum)
}

func sigmoid(x float32) float32 { return float32(1 / (1 + math.Exp(float64(-x)))) }

func (o *odds) learn(sequence int, features []int, right bool) {
	miss := -o.of(sequence, features)
	if right {
		miss++
	}
	o.moods[sequence] += moodRate * miss
	for _, f := range features {
		o.weights[f] += weightRate * miss
	}
}
