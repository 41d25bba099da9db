package media

import (
	"fmt"
	"math"
	"slices"
)

// coding is how a file holds its samples.
type coding struct {
	bytes int // in a sample
	// sum adds up whole samples, each from −1 to 1 at full scale.
	sum func(samples []byte) float32
}

func codingOf(tag uint16, bytes int) (c coding, ok bool) {
	sum := map[[2]int]func([]byte) float32{
		{tagInteger, 1}: sum8, {tagInteger, 2}: sum16, {tagInteger, 3}: sum24, {tagInteger, 4}: sum32,
		{tagFloat, 4}: sumFloat32, {tagFloat, 8}: sumFloat64, {tagALaw, 1}: sumALaw, {tagMuLaw, 1}: sumMuLaw,
	}[[2]int{int(tag), bytes}]
	return coding{bytes, sum}, sum != nil
}

func sum8(b []byte) (sum float32) {
	for _, v := range b {
		sum += float32(int(v) - 128)
	}
	return sum / (1 << 7)
}

func sum16(b []byte) (sum float32) {
	for ; len(b) >= 2; b = b[2:] {
		sum += float32(int16(little.Uint16(b)))
	}
	return sum / (1 << 15)
}

func sum24(b []byte) (sum float32) {
	for ; len(b) >= 3; b = b[3:] {
		sum += float32(int32(int8(b[2]))<<16 | int32(little.Uint16(b)))
	}
	return sum / (1 << 23)
}

func sum24In32(b []byte) (sum float32) {
	for ; len(b) >= 4; b = b[4:] {
		sum += sum24(b[:3])
	}
	return sum
}

func sum32(b []byte) (sum float32) {
	for ; len(b) >= 4; b = b[4:] {
		sum += float32(int32(little.Uint32(b)))
	}
	return sum / (1 << 31)
}

func sumFloat32(b []byte) (sum float32) {
	for ; len(b) >= 4; b = b[4:] {
		sum += math.Float32frombits(little.Uint32(b))
	}
	return sum
}

func sumFloat64(b []byte) (sum float32) {
	for ; len(b) >= 8; b = b[8:] {
		sum += float32(math.Float64frombits(little.Uint64(b)))
	}
	return sum
}

// sumALaw and sumMuLaw expand G.711: a sign, three bits of exponent and four of mantissa.
func sumALaw(b []byte) (sum float32) {
	for _, v := range b {
		v ^= 0x55
		level := int(v&15)<<4 + 8
		if exponent := v >> 4 & 7; exponent > 0 {
			level = (level + 256) << (exponent - 1)
		}
		sum += float32(level * (int(v>>7)*2 - 1))
	}
	return sum / (1 << 15)
}

func sumMuLaw(b []byte) (sum float32) {
	const bias = 132
	for _, v := range b {
		v = ^v
		sum += float32(((int(v&15)<<3+bias)<<(v>>4&7) - bias) * (1 - int(v>>7)*2))
	}
	return sum / (1 << 15)
}

// loudest leaves room for floats on the scale of 16-bit integers, and keeps every power finite.
const loudest = 1 << 24

// checkSamples looks at the codings that are wide enough to be floats.
func (a *Audio) checkSamples() error {
	for i := 0; a.bytes >= 4 && i < a.Len()*a.Channels; i++ {
		if v := a.sum(a.data[i*a.bytes:][:a.bytes]); !(v >= -loudest && v <= loudest) {
			return fmt.Errorf("the sample at %.3f s is %v: samples must be numbers, with full scale at ±1", float64(i/a.Channels)/float64(a.Rate), v)
		}
	}
	return nil
}

// channels is a range of a recording's channels.
type channels struct{ first, count int }

// at returns the sum of some channels' samples.
func (a *Audio) at(sample int, c channels) float32 {
	return a.sum(a.data[(sample*a.Channels+c.first)*a.bytes:][:c.count*a.bytes])
}

// power returns the sum of the squares of at, for samples spread over the recording.
func (a *Audio) power(c channels) (sum float64) {
	const most = 1 << 14
	for i, end := 0, a.Len(); i < end; i += end/most + 1 {
		v := float64(a.at(i, c))
		sum += v * v
	}
	return sum
}

// audible returns all the channels, or else the strongest if they cancel out, as when one is wired in reverse.
func (a *Audio) audible() channels {
	all, powers, total := channels{0, a.Channels}, make([]float64, a.Channels), 0.0
	for i := range powers {
		powers[i] = a.power(channels{i, 1})
		total += powers[i]
	}
	if a.power(all) < total/4 { // for unrelated channels the two are equal
		return channels{slices.Index(powers, slices.Max(powers)), 1}
	}
	return all
}

// mix fills dst with the mean of the audible channels from sample first on. There is silence around the recording.
func (a *Audio) mix(dst []float32, first int) {
	clear(dst)
	share := 1 / float32(a.mixed.count)
	for i, end := max(0, -first), min(len(dst), a.Len()-first); i < end; i++ {
		dst[i] = share * a.at(first+i, a.mixed)
	}
}
