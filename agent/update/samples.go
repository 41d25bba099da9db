package update

import (
	"bytes"
	"encoding/binary"
	"image"
	"image/png"
	"math"

	"github.com/pipit/pipit/agent/job"
)

// sampleImage returns a small gradient.
func sampleImage() job.Part {
	m := image.NewGray(image.Rect(0, 0, 16, 16))
	for i := range m.Pix {
		m.Pix[i] = byte(i)
	}
	var file bytes.Buffer
	_ = png.Encode(&file, m) // a buffer takes everything
	return job.Part{Modality: job.ImageModality, Data: file.Bytes()}
}

// sampleAudio returns a second of buzzing in syllables. Silence or a steady tone would be skipped, and never reach the model.
func sampleAudio() job.Part {
	const rate, pitch, syllables = 16000, 125, 3
	samples := make([]int16, rate)
	for i := range samples {
		saw := float64(i%(rate/pitch))/(rate/pitch) - 0.5
		samples[i] = int16(20000 * saw * max(math.Sin(2*math.Pi*syllables*float64(i)/rate), 0))
	}
	const size, pcmMono, blockAndBits = 2 * rate, 1<<16 | 1, 16<<16 | 2
	var file []byte
	for _, field := range []any{
		[]byte("RIFF"), uint32(36 + size), []byte("WAVEfmt "), []uint32{16, pcmMono, rate, 2 * rate, blockAndBits}, []byte("data"), uint32(size), samples,
	} {
		file, _ = binary.Append(file, binary.LittleEndian, field) // all have a fixed size
	}
	return job.Part{Modality: job.AudioModality, Data: file}
}
