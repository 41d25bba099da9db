package model_test

import (
	"bytes"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/quant/reference"
)

func loadWhisper(t *testing.T, c *checkpoint.Checkpoint, tier *kernel.Tier, threads int) *model.Whisper {
	t.Helper()
	pool := kernel.NewPool(threads)
	t.Cleanup(pool.Close)
	w, err := model.LoadWhisper(c, tier, pool, 2)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(w.Close)
	return w
}

// whisperLevels is a window whose frames are all the same after so many.
func whisperLevels(frames int) []float32 {
	rng, levels := rand.New(rand.NewPCG(uint64(frames), 0)), slices.Repeat([]float32{-0.7}, 2*modeltest.WhisperPositions*modeltest.WhisperMels)
	for i := range frames * modeltest.WhisperMels {
		levels[i] = float32(rng.NormFloat64())
	}
	return levels
}

func encodeWindow(t *testing.T, w *model.Whisper, levels []float32) []float32 {
	t.Helper()
	encoded := make([]float32, w.Limits().Width)
	if err := w.Encode(t.Context(), encoded, levels); err != nil {
		t.Fatal(err)
	}
	return encoded
}

// whisperLogits runs a window and tokens in sequence 0, so many at a time.
func whisperLogits(w *model.Whisper, encoded []float32, tokens []int32, step int) (all [][]float32) {
	position := 0
	for chunk := range slices.Chunk(append([]int32{-1}, tokens...), step) {
		w.Forward([]model.Span{{Position: position, Tokens: chunk, Embeddings: encoded}})
		for row := max(0, 1-position); row < len(chunk); row++ {
			all = append(all, slices.Clone(w.Logits([]model.Query{{Row: row}})[0]))
		}
		position += len(chunk)
	}
	return all
}

// worstRow is the largest error of any row, for its size.
func worstRow(want, got []float32, width int) (worst float64) {
	for first := 0; first < len(want); first += width {
		var off, size float64
		for i, v := range want[first:][:width] {
			off, size = off+math.Pow(float64(got[first+i]-v), 2), size+float64(v*v)
		}
		worst = max(worst, math.Sqrt(off/size))
	}
	return worst
}

var whisperTokens = []int32{289, 290, 292, 295, 7, 100, 101, 270, 300, 300, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42}

func TestWhisperMatchesTheReference(t *testing.T) {
	for format, tolerance := range map[quant.Format]float64{quant.F32: 0.003, quant.Q8_0: 0.1, quant.Q4_0: 0.1} {
		c := modeltest.Whisper(t, format, true)
		for _, frames := range []int{0, 101, 298, 300} {
			levels := whisperLevels(frames)
			wantEncoded, wantLogits, err := reference.Whisper(c, levels, whisperTokens)
			if err != nil {
				t.Fatal(err)
			}
			for _, tier := range kernel.Tiers() {
				w := loadWhisper(t, c, tier, 2)
				encoded := encodeWindow(t, w, levels)
				logits := slices.Concat(whisperLogits(w, encoded, whisperTokens, 5)...)
				a, b := worstRow(wantEncoded, encoded, w.Config.Width), worstRow(slices.Concat(wantLogits...), logits, w.Config.Vocab)
				if !(a < tolerance && b < tolerance) {
					t.Errorf("%s on %s, %d frames: the encoder is off by %.2g, and the logits by %.2g", format, tier.Name(), frames, a, b)
				}
			}
		}
	}
}

func TestWhisperGivesTheSameBitsAnyWay(t *testing.T) {
	c, tier, levels := modeltest.Whisper(t, quant.Q8_0, true), kernel.Tiers()[0], whisperLevels(200)
	one, three := loadWhisper(t, c, tier, 1), loadWhisper(t, c, tier, 3)
	want, encoded := whisperLogits(one, encodeWindow(t, one, levels), whisperTokens, 1), encodeWindow(t, three, levels)
	if !slices.EqualFunc(whisperLogits(three, encoded, whisperTokens, 32), want, slices.Equal) {
		t.Error("a whole prompt on three threads differs from single steps on one")
	}
	three.Copy(1, 0, 0, 9)
	three.Forget(0)
	three.Forward([]model.Span{
		{Tokens: []int32{-1, 289}, Embeddings: encodeWindow(t, three, whisperLevels(50))},
		{Sequence: 1, Position: 9, Tokens: whisperTokens[8:10]},
	})
	if got := three.Logits([]model.Query{{Row: 1}, {Row: 3}}); slices.Equal(got[0], want[0]) || !slices.Equal(got[1], want[9]) {
		t.Error("a copied sequence beside another window differs, or the audio makes no difference")
	}
	ctx, cancel := context.WithCancel(t.Context())
	if cancel(); !errors.Is(three.Encode(ctx, encoded, levels), context.Canceled) {
		t.Error("Encode ignores a cancel")
	}
}

func TestWhisperSurvivesGGUF(t *testing.T) {
	var file bytes.Buffer
	c, path := modeltest.Whisper(t, quant.Q8_0, true), filepath.Join(t.TempDir(), "model.gguf")
	if err := errors.Join(c.WriteGGUF(&file), os.WriteFile(path, file.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}
	read, err := checkpoint.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = read.Close() }()
	d, err := model.Describe(read)
	before, after := loadWhisper(t, c, kernel.Tiers()[0], 1), loadWhisper(t, read, kernel.Tiers()[0], 1)
	if err != nil || d.Kind != model.Speech || !slices.Equal(after.Config.Tokens.Languages, []string{"de", "en"}) ||
		!slices.Equal(encodeWindow(t, before, whisperLevels(9)), encodeWindow(t, after, whisperLevels(9))) {
		t.Errorf("got %+v, %+v, %v", d, after.Config, err)
	}
}

func TestBrokenWhispersAreRefused(t *testing.T) {
	for _, c := range []struct {
		key   string
		value any
		want  string
	}{
		{"encoder.mel_count", uint32(81), "81 mel filters"},
		{"encoder.mel_count", uint32(128), "a.conv1.weight has shape"},
		{"encoder.embedding_length", uint32(128), "must be equal"},
		{"block_count", uint32(3), "blk.2.attn_k.weight is missing"},
		{"context_length", uint32(4), "at least 16"},
		{"start_token_id", nil, "whisper.start_token_id"},
		{"start_token_id", uint32(5), "must lie between"},
		{"language_token_ids", []int32{290}, "must lie between"},
		{"no_timestamps_token_id", uint32(300), "no room for 151 timestamps"},
		{"suppressed_token_ids", []int32{-1}, "suppressed token"},
	} {
		broken := modeltest.Whisper(t, quant.F32, true)
		broken.Meta["whisper."+c.key] = c.value
		if _, err := model.Describe(broken); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s = %v: got %v, want %q", c.key, c.value, err, c.want)
		}
	}
}
