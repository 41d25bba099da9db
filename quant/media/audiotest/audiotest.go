// Package audiotest makes recordings for tests.
package audiotest

import (
	_ "embed" // for Report
	"encoding/binary"
	"math"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/hal/testenv"
)

// Rate is that of espeak-ng's voices, in samples a second.
const Rate = 22050

const headerBytes = 44

var little = binary.LittleEndian

// Chunk returns a RIFF chunk, padded to an even length.
func Chunk(name string, body ...[]byte) []byte {
	all := slices.Concat(body...)
	return slices.Concat(little.AppendUint32([]byte(name), uint32(len(all))), all, make([]byte, len(all)%2))
}

// Format returns the body of a fmt chunk.
func Format(tag, channels, rate, bits int) []byte {
	block := channels * ((bits + 7) / 8)
	body := little.AppendUint16(little.AppendUint16(nil, uint16(tag)), uint16(channels))
	body = little.AppendUint32(little.AppendUint32(body, uint32(rate)), uint32(rate*block))
	return little.AppendUint16(little.AppendUint16(body, uint16(block)), uint16(bits))
}

// File returns a WAV file of these chunks.
func File(chunks ...[]byte) []byte { return Chunk("RIFF", []byte("WAVE"), slices.Concat(chunks...)) }

// WAV returns a mono 16-bit file of the pieces, one after another.
func WAV(rate int, pieces ...[]float32) []byte {
	var data []byte
	for _, v := range slices.Concat(pieces...) {
		data = little.AppendUint16(data, uint16(int16(min(max(math.Round(float64(v)*(1<<15)), math.MinInt16), math.MaxInt16))))
	}
	return File(Chunk("fmt ", Format(1, 1, rate, 16)), Chunk("data", data))
}

// Say returns the file that espeak-ng streams for a text, with flags such as "-v", "de".
func Say(t testing.TB, text string, flags ...string) []byte {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testenv.Program(t, "espeak-ng"), append(flags, "--stdout")...)
	cmd.Stdin = strings.NewReader(text)
	file, err := cmd.Output()
	if err != nil || len(file) < headerBytes {
		t.Fatalf("espeak-ng wrote %d bytes: %v", len(file), err)
	}
	return file
}

// Speech is the samples of Say, at Rate.
func Speech(t testing.TB, text string, flags ...string) (samples []float32) {
	t.Helper()
	for pair := range slices.Chunk(Say(t, text, flags...)[headerBytes:], 2) {
		samples = append(samples, float32(int16(little.Uint16(pair)))/(1<<15))
	}
	return samples
}

// Noise returns seeded white noise at Rate. An rms of 0 gives silence.
func Noise(seconds, rms float64) []float32 {
	rng, samples := rand.New(rand.NewPCG(uint64(seconds), 1)), make([]float32, int(seconds*Rate))
	for i := range samples {
		samples[i] = float32(rms * rng.NormFloat64())
	}
	return samples
}

// Bursts returns a gliding buzz at Rate that comes and goes like syllables. It needs no program, and says nothing.
func Bursts(seconds float64) []float32 {
	samples := make([]float32, int(seconds*Rate))
	for i := range samples {
		t := float64(i) / Rate
		_, saw := math.Modf(150*t + 20*math.Sin(t) + 20)
		samples[i] = float32((saw - 0.5) * max(0, math.Sin(2*math.Pi*2.5*t)))
	}
	return samples
}

// Report is about 80 seconds of plain English, in four lines.
//
//go:embed report.txt
var Report string
