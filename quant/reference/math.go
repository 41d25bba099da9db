package reference

import (
	"math"
	"slices"
)

// attend returns softmax(q·Kᵀ/√d)·V.
func attend(query []float32, keys, values sequence) []float32 {
	return attendScaled(query, keys, values, float32(1/math.Sqrt(float64(len(query)))))
}

func attendScaled(query []float32, keys, values sequence, scale float32) []float32 {
	scores := make([]float32, len(keys))
	for p, key := range keys {
		scores[p] = dot(query, key) * scale
	}
	out := make([]float32, len(query))
	for p, share := range softmax(scores) {
		for i, v := range values[p] {
			out[i] += share * v
		}
	}
	return out
}

func softmax(x []float32) []float32 {
	out, top, sum := make([]float32, len(x)), slices.Max(x), float32(0)
	for i, v := range x {
		out[i] = exp(v - top)
		sum += out[i]
	}
	for i := range out {
		out[i] /= sum
	}
	return out
}

// multiply applies a row-major matrix to each vector.
func multiply(matrix []float32, x sequence) sequence {
	return each(x, func(vector []float32) (out []float32) {
		for row := range slices.Chunk(matrix, len(vector)) {
			out = append(out, dot(row, vector))
		}
		return out
	})
}

func dot(a, b []float32) (sum float32) {
	for i, v := range a {
		sum += v * b[i]
	}
	return sum
}

func silu(x float32) float32 { return x / (1 + exp(-x)) }

func exp(x float32) float32 { return float32(math.Exp(float64(x))) }

func add(a, b float32) float32 { return a + b }

// each applies f at every position.
func each(x sequence, f func([]float32) []float32) sequence {
	out := make(sequence, len(x))
	for p, vector := range x {
		out[p] = f(vector)
	}
	return out
}

// combine applies f element by element.
func combine(a, b sequence, f func(a, b float32) float32) sequence {
	out := each(a, slices.Clone)
	for p, vector := range out {
		for i := range vector {
			vector[i] = f(vector[i], b[p][i])
		}
	}
	return out
}

func scale(x sequence, factor float32) sequence {
	return combine(x, x, func(v, _ float32) float32 { return v * factor })
}
