package speech

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/hal/testenv"
	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/decode"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/media"
	"github.com/pipit/pipit/quant/media/audiotest"
	"github.com/pipit/pipit/quant/model"
)

var accuracy = flag.Bool("accuracy", false, "measure the word errors of every format, which takes minutes")

func published(t testing.TB, name string, f quant.Format) *checkpoint.Checkpoint {
	t.Helper()
	c, err := checkpoint.Open(testenv.Downloaded(t, name))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	if c, err = c.Quantized(f); err != nil {
		t.Fatal(err)
	}
	return c
}

// golden is what testdata/make_goldens.py had from transformers. It keeps one value in so many of the large tensors.
type golden struct {
	File, Language, Text string
	Levels, Encoded      []float32
	Tokens               []int32
	Logits               []map[int]float32
}

const levelStep, encodedStep = 601, 1999

func goldens(t *testing.T, name string) (all []golden) {
	t.Helper()
	text, err := os.ReadFile("testdata/" + name + ".json")
	if err := errors.Join(err, json.Unmarshal(text, &all)); err != nil {
		t.Fatal(err)
	}
	return all
}

func (g golden) wav(t *testing.T) WAV {
	t.Helper()
	file, err := os.ReadFile("testdata/" + g.File)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// relativeError is the size of the differences over that of want.
func relativeError(want, got []float32, step int) float64 {
	var off, size float64
	for i, v := range want {
		off, size = off+math.Pow(float64(got[i*step]-v), 2), size+float64(v*v)
	}
	return math.Sqrt(off / size)
}

// padded returns features as transformers gives them: a whole window, with its floor.
func padded(m *Model, f Features) Features {
	frames := m.config.Frames()
	values := slices.Repeat([]float32{media.Silence}, m.config.Mels*frames)
	for mel := range m.config.Mels {
		copy(values[mel*frames:], f.Values[mel*f.Shape[1]:][:f.Shape[1]])
	}
	media.Floor(values)
	return Features{[]int{1, m.config.Mels, frames}, values}
}

// logitError feeds the decoder transformers' tokens, and returns how far the gaps between its best logits move, on average.
func (g golden) logitError(m *Model, e Embeddings) (mean float64) {
	m.whisper.Forward([]model.Span{{Tokens: []int32{decode.Embedded}, Embeddings: e.Values}})
	for i, best := range g.Logits {
		m.whisper.Forward([]model.Span{{Position: i + 1, Tokens: g.Tokens[i : i+1]}})
		logits := m.whisper.Logits([]model.Query{{}})[0]
		var offsets []float32
		for id, want := range best {
			offsets = append(offsets, logits[id]-want)
		}
		mean += float64(slices.Max(offsets)-slices.Min(offsets)) / float64(len(g.Logits))
	}
	return mean
}

func TestPublishedModelsMatchTransformers(t *testing.T) {
	for _, c := range []struct {
		name                   string
		format                 quant.Format
		encoded, logits, words float64
	}{
		{"whisper-tiny", quant.F16, 0.005, 0.01, 0},
		{"whisper-tiny", quant.Q8_0, 0.15, 0.4, 0.25},
		{"whisper-base", quant.Q8_0, 0.15, 0.4, 0.25},
	} {
		t.Run(c.name+" "+c.format.String(), func(t *testing.T) {
			m := load(t, published(t, c.name, c.format), 2, 1)
			for _, g := range goldens(t, c.name) {
				features := padded(m, must(m.Features(t.Context(), g.wav(t)))(t))
				e := must(m.Embeddings(t.Context(), features))(t)
				levels, encoded, logits := relativeError(g.Levels, features.Values, levelStep), relativeError(g.Encoded, e.Values, encodedStep), g.logitError(m, e)
				r := transcribe(t, m, e, "")
				t.Logf("%s: levels off by %.1g, encoder by %.2g, logits by %.2g: %s", g.File, levels, encoded, logits, r.Text)
				if !(levels < 2e-4 && encoded < c.encoded && logits < c.logits) || r.Language != g.Language || audiotest.WordErrors(g.Text, r.Text) > c.words {
					t.Errorf("%s: too far from transformers' %s: %s", g.File, g.Language, g.Text)
				}
			}
		})
	}
}

func TestWhisperTiny(t *testing.T) {
	m := load(t, published(t, "whisper-tiny", quant.Q8_0), 2, 1)
	const command = "Turn on the kitchen light."
	said := audiotest.Speech(t, command, "-v", "en-us")

	t.Run("a file, a padded tensor and embeddings agree", func(t *testing.T) {
		file := WAV(audiotest.Say(t, command, "-v", "en-us"))
		want := transcribe(t, m, file, "")
		tensor, embedded := transcribe(t, m, padded(m, must(m.Features(t.Context(), file))(t)), ""), transcribe(t, m, must(m.Embeddings(t.Context(), file))(t), "")
		if audiotest.WordErrors(command, want.Text) > 0 || want.Language != "en" || !same(tensor, want) || embedded.Text != want.Text {
			t.Errorf("file %+v\ntensor %+v\nembeddings %+v", want, tensor, embedded)
		}
		checkTimes(t, want, float64(len(said))/audiotest.Rate)
	})
	t.Run("faint speech and speech in noise are heard", func(t *testing.T) {
		for _, c := range []struct{ gain, noise float32 }{{0.003, 0}, {1, 0.03}} {
			samples := audiotest.Noise(3, float64(c.noise))
			for i, v := range said {
				samples[i] += c.gain * v
			}
			if r := transcribe(t, m, wav(samples), "en"); audiotest.WordErrors(command, r.Text) > 0.4 {
				t.Errorf("%+v: %q", c, r.Text)
			}
		}
	})
	t.Run("speech that barely stands out from its noise is heard", func(t *testing.T) {
		samples := audiotest.Noise(4, 0.11)
		for i, v := range said {
			samples[audiotest.Rate+i] += v
		}
		if r := transcribe(t, m, wav(samples), "en"); audiotest.WordErrors(command, r.Text) > 0.6 {
			t.Errorf("got %+v", r)
		}
	})
	t.Run("the embeddings of silence give no text", func(t *testing.T) {
		if r := transcribe(t, m, must(m.Embeddings(t.Context(), wav(audiotest.Noise(5, 0))))(t), ""); r.Text != "" || r.Language != "" {
			t.Errorf("got %+v", r)
		}
	})
	t.Run("a loop is cut", func(t *testing.T) {
		r := transcribe(t, m, wav(audiotest.Speech(t, strings.Repeat("go ", 40), "-v", "en-us")), "en")
		if n := len(strings.Fields(r.Text)); n == 0 || n > 60 {
			t.Errorf("got %q", r.Text)
		}
	})
	t.Run("a long recording with gaps", func(t *testing.T) { testLongRecording(t, m) })
}

func testLongRecording(t *testing.T, m *Model) {
	lines := strings.SplitAfterN(audiotest.Report, "\n", 3)
	pieces := [][]float32{
		audiotest.Noise(40, 0), audiotest.Speech(t, lines[0]+lines[1], "-v", "en-us"), audiotest.Noise(70, 0),
		audiotest.Noise(100, 0.05), audiotest.Speech(t, lines[2], "-v", "en-us"), audiotest.Noise(45, 0.001),
	}
	ends := []float64{0}
	for _, piece := range pieces {
		ends = append(ends, ends[len(ends)-1]+float64(len(piece))/audiotest.Rate)
	}
	r := transcribe(t, m, wav(pieces...), "")
	if wrong := audiotest.WordErrors(audiotest.Report, r.Text); wrong > 0.18 || r.Language != "en" || r.Windows > 5 {
		t.Errorf("%.2f of the words are wrong, in %d windows of %s: %s", wrong, r.Windows, r.Language, r.Text)
	}
	checkTimes(t, r, ends[len(pieces)])
	for _, s := range r.Segments {
		if within := func(piece int) bool { return s.Start > ends[piece]-1.5 && s.End < ends[piece+1]+1.5 }; !within(1) && !within(4) {
			t.Errorf("nobody speaks during %+v", s)
		}
	}
}

// TestAccuracy gives the table in docs/speech.md.
func TestAccuracy(t *testing.T) {
	if !*accuracy {
		t.Skip("give -accuracy")
	}
	var files []WAV
	for _, flags := range []string{"-v en-us", "-v en-us -s 140", "-v en-us -s 200", "-v en", "-v en-us+f3 -s 160"} {
		files = append(files, audiotest.Say(t, audiotest.Report, strings.Fields(flags)...))
	}
	for _, name := range []string{"whisper-tiny", "whisper-base"} {
		for _, f := range []quant.Format{quant.F16, quant.Q8_0, quant.Q5_0, quant.Q4_0} {
			t.Run(name+" "+f.String(), func(t *testing.T) {
				c, wrong := published(t, name, f), 0.0
				m := load(t, c, 2, 1)
				for _, file := range files {
					wrong += audiotest.WordErrors(audiotest.Report, transcribe(t, m, file, "en").Text) / float64(len(files))
				}
				memory := must(Measure(c, kernel.Tiers()[0], newPool(t, 2), 1))(t)
				t.Logf("%.1f%% of the words are wrong; %d MiB", 100*wrong, memory.Total()>>20)
				if wrong > 0.3 {
					t.Fail()
				}
			})
		}
	}
}

func BenchmarkTranscribe(b *testing.B) {
	for _, name := range []string{"whisper-tiny", "whisper-base"} {
		m := load(b, published(b, name, quant.Q8_0), 2, 1)
		for _, text := range []string{"Turn on the kitchen light.", audiotest.Report} {
			file := WAV(audiotest.Say(b, text, "-v", "en-us"))
			b.Run(fmt.Sprintf("%s/%d words", name, len(strings.Fields(text))), func(b *testing.B) {
				for b.Loop() {
					m.Forget()
					transcribe(b, m, file, "")
				}
			})
		}
	}
}
