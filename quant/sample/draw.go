package sample

import (
	"encoding/binary"
	"math"
)

// draw picks an index of the row under p's temperature, top_p and min_p.
//
// Finding where top_p cuts would take a sort or a histogram. Instead it picks from the whole
// row and tests that one token. Both filters keep a run of the best tokens, so a token that
// fails rules out all below it, and the next pick is from those above. The result has exactly
// the filtered distribution, after about 1 + ln(1/top_p) picks.
func (s *Sampler) draw(p Params, position int) (int32, error) {
	total, err := s.weigh(p.Temperature)
	if err != nil {
		return 0, err
	}
	s.seed(p.Seed, position)
	likely := atLeast(s.peak + float32(p.Temperature*math.Log(p.MinP)))
	nucleus := p.TopP > 0 && p.TopP < 1
	floor, mass := anyFinite, total
	for {
		switch c := s.pick(floor, mass); {
		case !c.outranks(likely):
			floor = likely
		case nucleus && !s.lighterAbove(c, p.TopP*total):
			floor = c
		default:
			return c.index, nil
		}
		mass = s.narrow(floor)
	}
}

func (s *Sampler) seed(seed uint64, position int) {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], seed)
	binary.LittleEndian.PutUint64(key[8:], uint64(position))
	s.random.Seed(key)
}

// weigh finds the mass of each block and of the row. The best token weighs 1.
func (s *Sampler) weigh(temperature float64) (total float64, err error) {
	s.scale = float32(1 / temperature)
	for b := range s.masses {
		s.masses[b] = s.exp(s.block(b))
		total += float64(s.masses[b])
	}
	if math.IsNaN(total) {
		return 0, ErrNotFinite
	}
	return total, nil
}

// narrow leaves in the running only the tokens that outrank floor, and returns their mass.
func (s *Sampler) narrow(floor candidate) (mass float64) {
	for b, peak := range s.maxima {
		s.masses[b] = 0
		if peak >= floor.logit {
			s.masses[b] = s.weighAbove(b, floor)
			mass += float64(s.masses[b])
		}
	}
	return mass
}

// pick draws one of the tokens that outrank floor, whose total is mass.
func (s *Sampler) pick(floor candidate, mass float64) candidate {
	uniform := float64(s.random.Uint64()>>11) / (1 << 53)
	b, rest := locate(s.masses, uniform*mass)
	s.weighAbove(b, floor)
	block := s.block(b)
	i, _ := locate(s.weights[:len(block)], rest)
	return candidate{block[i], int32(b*blockSize + i)}
}

// locate lays weights end to end and returns the one under point, and how far into it that is.
// A point that rounding has pushed past the end gets the last weight that is not zero.
func locate(weights []float32, point float64) (index int, rest float64) {
	for i, w := range weights {
		if w == 0 {
			continue
		}
		index, rest = i, point
		if point -= float64(w); point < 0 {
			break
		}
	}
	return index, rest
}

// lighterAbove reports whether the tokens that outrank c weigh less than limit.
// It stops as soon as the blocks not yet opened cannot change the answer.
func (s *Sampler) lighterAbove(c candidate, limit float64) bool {
	var above, unopened float64
	for b, peak := range s.maxima {
		if peak >= c.logit {
			unopened += float64(s.masses[b])
		}
	}
	for b := 0; b < len(s.maxima) && above < limit && above+unopened >= limit; b++ {
		if s.maxima[b] >= c.logit {
			above += float64(s.weighAbove(b, c))
			unopened -= float64(s.masses[b])
		}
	}
	return above < limit
}

// weighAbove sets weights for block b, with 0 for tokens that do not outrank floor, and sums them.
func (s *Sampler) weighAbove(b int, floor candidate) float32 {
	block := s.block(b)
	masked := s.masked[:len(block)]
	winsTies := min(max(int(floor.index)-b*blockSize, 0), len(block))
	maskBelow(masked, block[:winsTies], floor.logit)
	maskBelow(masked[winsTies:], block[winsTies:], math.Nextafter32(floor.logit, float32(math.Inf(1))))
	return s.exp(masked)
}

func (s *Sampler) exp(logits []float32) float32 {
	return s.vector.Exp(s.weights[:len(logits)], logits, s.peak, s.scale)
}

// maskBelow copies x with -Inf for what is under least. Selecting between integers compiles
// to a conditional move; on a flat row a branch would be mispredicted every other time.
func maskBelow(dst, x []float32, least float32) {
	const negativeInfinity = 0xff800000
	dst = dst[:len(x)]
	for i, v := range x {
		bits := math.Float32bits(v)
		if v < least {
			bits = negativeInfinity
		}
		dst[i] = math.Float32frombits(bits)
	}
}
