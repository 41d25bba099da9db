package media

import (
	"bytes"
	"math"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/hal/testenv"
	"github.com/pipit/pipit/quant/media/audiotest"
)

var (
	chunk, wavFile = audiotest.Chunk, audiotest.File
	mono16         = chunk("fmt ", audiotest.Format(tagInteger, 1, 8000, 16))
	twoSamples     = chunk("data", []byte{0, 0x40, 0, 0xe0}) // 0.5 and −0.25
)

func parse(t testing.TB, file []byte) *Audio {
	t.Helper()
	a, err := ParseWAV(file)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func mixed(a *Audio) []float32 {
	samples := make([]float32, a.Len())
	a.mix(samples, 0)
	return samples
}

func farthest(a, b []float32) (gap float64) {
	for i := range a {
		gap = max(gap, math.Abs(float64(a[i]-b[i])))
	}
	return gap
}

// sox writes to a pipe here, so its headers have no true sizes.
func sox(t *testing.T, file []byte, flags string) []byte {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testenv.Program(t, "sox"), strings.Fields("-V1 -D --ignore-length -t wav - "+flags+" -")...)
	cmd.Stdin = bytes.NewReader(file)
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("sox %s: %v", flags, err)
	}
	return out
}

func TestCodingsAgreeWithSox(t *testing.T) {
	source := audiotest.WAV(8000, audiotest.Bursts(0.2))
	for _, flags := range []string{"-b 8", "-b 16 -c 2", "-b 24", "-b 24 -c 6", "-b 32 -c 2", "-e float -b 32 -c 3", "-e float -b 64", "-e a-law", "-e mu-law -c 2"} {
		file := sox(t, source, "-t wav "+flags)
		got, want := mixed(parse(t, file)), mixed(parse(t, sox(t, file, "-t wav -e signed -b 16 -c 1")))
		if len(got) != 4410 || farthest(got, want) > 1e-6 {
			t.Errorf("%s: %d samples, as far as %g from sox's", flags, len(got), farthest(got, want))
		}
	}
	for flags, name := range map[string]string{"-t flac": "FLAC", "-t ogg": "Ogg", "-t au": "Sun AU", "-t wav -e ima-adpcm": "IMA ADPCM", "-t wav -B": "RIFX"} {
		if _, err := ParseWAV(sox(t, source, flags)); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: got %v, want %s named", flags, err, name)
		}
	}
}

func sized(file []byte, riff, data uint32) []byte {
	file = slices.Clone(file)
	little.PutUint32(file[4:], riff)
	little.PutUint32(file[bytes.Index(file, []byte("data"))+4:], data)
	return file
}

func layouts() map[string][]byte {
	plain, odd := wavFile(mono16, twoSamples), chunk("LIST", []byte("odd"))
	padded24 := audiotest.Format(tagInteger, 1, 8000, 24)
	padded24[12] = 4
	return map[string][]byte{
		"plain":              plain,
		"extra chunks":       wavFile(chunk("JUNK", make([]byte, 28)), mono16, odd, twoSamples, odd),
		"padding left out":   wavFile(mono16, odd[:len(odd)-1], twoSamples),
		"format last":        wavFile(twoSamples, mono16),
		"a tag at the end":   append(slices.Clone(plain), "TAG and more than a chunk's header"...),
		"sizes of 0":         sized(plain, 0, 0),
		"an empty header":    sized(plain, 36, 0),
		"ffmpeg's stream":    sized(plain, math.MaxUint32, math.MaxUint32),
		"arecord's stream":   sized(plain, 0x80000024, 0x80000000),
		"cut in a sample":    append(sized(plain, 0, 0), 1),
		"RF64":               append([]byte("RF64"), sized(wavFile(chunk("ds64", make([]byte, 28)), mono16, twoSamples), math.MaxUint32, math.MaxUint32)[4:]...),
		"24 bits in 32":      wavFile(chunk("fmt ", padded24), chunk("data", []byte{0, 0, 0x40, 0, 0, 0, 0xe0, 0})),
		"12 bits in 16":      wavFile(chunk("fmt ", audiotest.Format(tagInteger, 1, 8000, 12)), twoSamples),
		"one in reverse":     wavFile(chunk("fmt ", audiotest.Format(tagInteger, 2, 8000, 8)), chunk("data", []byte{68, 192, 158, 96})),
		"differing channels": wavFile(chunk("fmt ", audiotest.Format(tagInteger, 2, 8000, 8)), chunk("data", []byte{160, 224, 128, 64})),
	}
}

func TestLayouts(t *testing.T) {
	for name, file := range layouts() {
		if a, err := ParseWAV(file); err != nil || !slices.Equal(mixed(a), []float32{0.5, -0.25}) {
			t.Errorf("%s: got %+v, %v", name, a, err)
		}
	}
	if a := parse(t, wavFile(mono16, chunk("data"), chunk("LIST", []byte("text")))); a.Len() != 0 {
		t.Errorf("an empty recording has %d samples", a.Len())
	}
}

func TestRefusals(t *testing.T) {
	with := func(tag, channels, rate, bits int, data []byte) []byte {
		return wavFile(chunk("fmt ", audiotest.Format(tag, channels, rate, bits)), chunk("data", data))
	}
	for want, file := range map[string][]byte{
		"its 0 bytes":           nil,
		"start with \"<html>\"": []byte("<html>"),
		"is MP3":                []byte("ID3\x04"),
		"is MP4 or M4A":         []byte("\x00\x00\x00\x20ftypM4A "),
		"is WebM":               []byte("\x1a\x45\xdf\xa3"),
		"holds MP3":             with(0x55, 1, 8000, 0, nil),
		"16-bit samples of":     with(tagFloat, 1, 8000, 16, nil),
		"0 channels":            with(tagInteger, 0, 8000, 16, nil),
		"rate is 0 Hz":          with(tagInteger, 1, 0, 16, nil),
		"rate is 384000 Hz":     with(tagInteger, 1, 384000, 16, nil),
		"only 16 bytes":         with(tagExtensible, 1, 8000, 16, nil),
		"0.000 s is NaN":        with(tagFloat, 1, 8000, 32, []byte{0, 0, 0xc0, 0x7f}),
		"is 1e+30":              with(tagFloat, 2, 8000, 32, little.AppendUint32(little.AppendUint32(nil, math.Float32bits(1e30)), math.Float32bits(-1e30))),
		"is +Inf":               with(tagFloat, 1, 8000, 64, little.AppendUint64(nil, math.Float64bits(1e300))),
		"limit is 14400 s":      append(sized(with(tagInteger, 1, MinRate, 8, nil), 0, 0), make([]byte, 14401*MinRate)...),
		"have 100 bytes, and 4": sized(wavFile(mono16, twoSamples), 136, 100),
		"both a fmt and a data": wavFile(mono16),
	} {
		if _, err := ParseWAV(file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzWAV(f *testing.F) {
	for _, file := range layouts() {
		f.Add(file)
	}
	f.Add(wavFile(chunk("fmt ", audiotest.Format(tagFloat, 2, 44100, 32)), chunk("data", make([]byte, 64))))
	g := newSpectrogram(f, 80, 1)
	f.Fuzz(func(t *testing.T, file []byte) {
		a, err := ParseWAV(file)
		if err != nil {
			return
		}
		for _, v := range levels(g, a, 0, 4) {
			if !(v >= Silence && v < 10) {
				t.Fatalf("a level is %v", v)
			}
		}
	})
}
