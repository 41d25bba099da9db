package media

import (
	"image"
	"math"
)

// A scaler weighs a sample by its distance. In shrinking it is stretched to
// cover every sample, which is Pillow's antialiasing.
type scaler struct {
	support float64
	weight  func(distance float64) float64
}

var (
	bilinear = scaler{1, func(d float64) float64 { return max(1-math.Abs(d), 0) }}
	lanczos  = scaler{3, lanczosWeight}
)

func lanczosWeight(d float64) float64 {
	switch x := math.Pi * d; {
	case d == 0:
		return 1
	case math.Abs(d) < 3:
		return 3 * math.Sin(x) * math.Sin(x/3) / (x * x)
	}
	return 0
}

// A span is the samples that make one of the result.
type span struct {
	first   int
	weights []pixel // in two's complement; they add up to 1<<fractionBits
}

// taps returns the most samples in a span.
func (f scaler) taps(from, to int) int {
	return min(2*int(math.Ceil(f.support*max(float64(from)/float64(to), 1)))+1, from)
}

func (f scaler) spans(from, to int) []span {
	scale, taps := float64(from)/float64(to), f.taps(from, to)
	stretch := max(scale, 1)
	spans, weights, sums := make([]span, to), make([]pixel, to*taps), make([]float64, taps)
	for i := range spans {
		centre := (float64(i) + 0.5) * scale
		first, end := max(int(centre-f.support*stretch+0.5), 0), min(int(centre+f.support*stretch+0.5), from)
		total := 0.0
		for j := range end - first {
			total += f.weight((float64(first+j) + 0.5 - centre) / stretch)
			sums[j] = total
		}
		// Rounding the running sums, not the weights, keeps their errors from adding up.
		spans[i] = span{first, weights[i*taps:][:end-first]}
		var before int64
		for j := range spans[i].weights {
			sum := int64(math.Round(sums[j] / total * (1 << fractionBits)))
			spans[i].weights[j], before = pixel(sum-before), sum
		}
	}
	return spans
}

// resize scales the rows and then the columns, and holds only the rows of one span.
func (f scaler) resize(source rows, from, to image.Point) rows {
	if from.X != to.X {
		source = resizeAcross(source, f.spans(from.X, to.X), from.X)
	}
	if from.Y != to.Y {
		source = resizeDown(source, f.spans(from.Y, to.Y), f.taps(from.Y, to.Y), to.X)
	}
	return source
}

// footprint returns the bytes that resize allocates.
func (f scaler) footprint(from, to image.Point) int64 {
	const pixelBytes, spanWords = 8, 4
	across, down := int64(f.taps(from.X, to.X))+spanWords, int64(f.taps(from.Y, to.Y))+spanWords
	return pixelBytes * (int64(from.X) + int64(to.X+1)*across + int64(to.Y+to.X+4)*down)
}

func resizeAcross(source rows, spans []span, width int) rows {
	row := make([]pixel, width)
	return func(y int, into []pixel) {
		source(y, row)
		for x, w := range spans {
			into[x] = settle(weigh(row[w.first:], w.weights))
		}
	}
}

func weigh(samples, weights []pixel) pixel {
	sum := emptySum
	for ; len(weights) >= 4 && len(samples) >= 4; weights, samples = weights[4:], samples[4:] {
		sum += weights[0]*samples[0] + weights[1]*samples[1] + weights[2]*samples[2] + weights[3]*samples[3]
	}
	for i, weight := range weights {
		sum += weight * samples[i]
	}
	return sum
}

func resizeDown(source rows, spans []span, taps, width int) rows {
	ring, read := make([]pixel, taps*width), 0
	row := func(y int) []pixel { return ring[y%taps*width:][:width] }
	return func(y int, into []pixel) {
		w := spans[y]
		for ; read < w.first+len(w.weights); read++ {
			source(read, row(read))
		}
		clear(into)
		for i := 0; i < len(w.weights); i += 4 {
			var weights [4]pixel // past the span's end they are zero
			copy(weights[:], w.weights[i:])
			at := w.first + i
			addRows(into, row(at), row(at+1), row(at+2), row(at+3), weights)
		}
		for x, sum := range into {
			into[x] = settle(emptySum + sum)
		}
	}
}

func addRows(sums, a, b, c, d []pixel, weights [4]pixel) {
	a, b, c, d = a[:len(sums)], b[:len(sums)], c[:len(sums)], d[:len(sums)]
	wa, wb, wc, wd := weights[0], weights[1], weights[2], weights[3]
	for x := range sums {
		sums[x] += wa*a[x] + wb*b[x] + wc*c[x] + wd*d[x]
	}
}
