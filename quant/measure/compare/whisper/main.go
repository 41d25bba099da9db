// Command whisper times pipit against whisper.cpp, on the same weights and recordings.
//
//	pip install pywhispercpp gguf safetensors
//	go run ./quant/measure/compare/whisper FOLDER...
//
// Each folder is a Whisper from Hugging Face. It needs espeak-ng and sox. Both engines are loaded beforehand, are
// told the language, decode greedily and take turns; whisper.cpp gets the faster of its two kinds of attention.
// It prints a Markdown table of medians. Run nothing else meanwhile.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/measure"
	"github.com/pipit/pipit/quant/media"
	"github.com/pipit/pipit/quant/media/audiotest"
	"github.com/pipit/pipit/quant/speech"
)

var (
	python  = flag.String("python", "python3", "`path` of a Python that has pywhispercpp")
	format  = flag.String("format", "Q8_0", "the weights' `format` on both sides: F16, Q8_0, Q5_0 or Q4_0")
	threads = flag.Int("threads", 2, "threads for both engines")
	rounds  = flag.Int("rounds", 3, "turns that each engine gets")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := run(context.Background(), flag.Args()); err != nil {
		log.Fatal("whisper: ", err)
	}
}

func run(ctx context.Context, folders []string) error {
	if len(folders) == 0 || min(*threads, *rounds) < 1 {
		return errors.New("give a model folder after the flags, and at least one thread and one round")
	}
	dir, err := os.MkdirTemp("", "pipit-compare")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	recordings := []*recording{{text: "Turn on the kitchen light and open the garage door."}, {text: audiotest.Report}}
	for i, r := range recordings {
		if err := r.make(ctx, filepath.Join(dir, fmt.Sprint(i, ".wav"))); err != nil {
			return err
		}
	}
	fmt.Println("| Model | Audio | pipit | whisper.cpp | Ratio | Word errors: pipit | whisper.cpp |\n|---|--:|--:|--:|--:|--:|--:|")
	for _, folder := range folders {
		if err := compare(ctx, folder, recordings); err != nil {
			return err
		}
	}
	return nil
}

// recording is a text as 16 kHz speech, the only rate that whisper.cpp takes.
type recording struct {
	text, path string
	file       []byte
	seconds    float64
}

func (r *recording) make(ctx context.Context, path string) error {
	said, err := exec.CommandContext(ctx, "espeak-ng", "--stdout", "-v", "en-us", r.text).Output()
	if err != nil {
		return err
	}
	sox := exec.CommandContext(ctx, "sox", "-V1", "-D", "-t", "wav", "-", "-r", "16000", path)
	sox.Stdin, r.path = bytes.NewReader(said), path
	if err := sox.Run(); err != nil {
		return err
	}
	if r.file, err = os.ReadFile(path); err != nil {
		return err
	}
	audio, err := media.ParseWAV(r.file)
	if err == nil {
		r.seconds = audio.Seconds()
	}
	return err
}

// turn is one transcription.
type turn struct {
	Seconds float64
	Text    string
}

func compare(ctx context.Context, folder string, recordings []*recording) error {
	pool := kernel.NewPool(*threads)
	defer pool.Close()
	m, err := load(folder, pool)
	if err != nil {
		return err
	}
	defer m.Close()
	p, err := startPeer(ctx, folder, recordings[0])
	if err != nil {
		return err
	}
	defer p.Stop()
	for _, r := range recordings {
		var ours, theirs turn
		var times [2][]float64
		for range *rounds {
			if ours, err = transcribe(ctx, m, r); err != nil {
				return err
			}
			if theirs, err = p.transcribe(r); err != nil {
				return err
			}
			times[0], times[1] = append(times[0], ours.Seconds), append(times[1], theirs.Seconds)
		}
		a, b := measure.Median(times[0]), measure.Median(times[1])
		fmt.Printf("| %s %s | %.0f s | %.0f ms | %.0f ms | %.1f× | %.0f%% | %.0f%% |\n", filepath.Base(folder), *format, r.seconds,
			1000*a, 1000*b, b/a, 100*audiotest.WordErrors(r.text, ours.Text), 100*audiotest.WordErrors(r.text, theirs.Text))
	}
	return nil
}

func load(folder string, pool *kernel.Pool) (*speech.Model, error) {
	i := slices.IndexFunc(quant.Writable(), func(f quant.Format) bool { return strings.EqualFold(f.String(), *format) })
	if i < 0 {
		return nil, fmt.Errorf("there is no format %q", *format)
	}
	c, err := checkpoint.Open(folder)
	if err != nil {
		return nil, err
	}
	defer func() { _ = c.Close() }()
	quantized, err := c.Quantized(quant.Writable()[i])
	if err != nil {
		return nil, err
	}
	return speech.Load(quantized, kernel.Tiers()[0], pool, 1)
}

func transcribe(ctx context.Context, m *speech.Model, r *recording) (turn, error) {
	m.Forget() // or the last round's keys and values would be reused
	start := time.Now()
	result, err := m.Transcribe(ctx, speech.WAV(r.file), speech.Options{Language: "en"}, nil)
	return turn{time.Since(start).Seconds(), result.Text}, err
}
