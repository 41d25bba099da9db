package model_test

import (
	"context"
	"errors"
	"fmt"
	"math"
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

func sure[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func openAs(t testing.TB, folder string, f quant.Format) *checkpoint.Checkpoint {
	c := sure(checkpoint.Open(folder))
	t.Cleanup(func() { _ = c.Close() })
	return sure(c.Quantized(f))
}

func tiny(t testing.TB, name string, f quant.Format) *checkpoint.Checkpoint {
	return openAs(t, modeltest.Folder(t, name), f)
}

func loadWith[M interface{ Close() }](t testing.TB, load func(*checkpoint.Checkpoint, *kernel.Tier, *kernel.Pool) (M, error),
	c *checkpoint.Checkpoint, tier *kernel.Tier, threads int) M {
	pool := kernel.NewPool(threads)
	t.Cleanup(pool.Close)
	m := sure(load(c, tier, pool))
	t.Cleanup(m.Close)
	return m
}

// randomTexts are within the tiny BERT's vocabulary.
func randomTexts(lengths ...int) (texts [][]int32) {
	for i, n := range lengths {
		text := randomTokens(uint64(i), n)
		for j := range text {
			text[j] %= 80
		}
		texts = append(texts, text)
	}
	return texts
}

// mixedLengths take two passes, and lie on both sides of a step, a tile and a task.
var mixedLengths = []int{1, 160, 3, 32, 33, 129, 17, 64, 150, 2, 12}

// eachFormat checks the kinds of matrix that an encoder can have: float, narrow and packed.
func eachFormat(t *testing.T, name string, want func(*checkpoint.Checkpoint) [][]float32, got func(*checkpoint.Checkpoint, *kernel.Tier) [][]float32) {
	for f, tolerance := range map[quant.Format]float64{quant.F16: floatTolerance, quant.Q8_0: int8Tolerance, quant.Q4_0: int8Tolerance} {
		c := tiny(t, name, f)
		rows := want(c)
		eachTier(t, func(t *testing.T, tier *kernel.Tier) {
			if e := worstError(got(c, tier), rows); !(e <= tolerance) {
				t.Errorf("%v: the result is %.2g of its length from the reference, more than %g", f, e, tolerance)
			}
		})
	}
}

func TestEmbedderMatchesTheReference(t *testing.T) {
	texts := randomTexts(1, 33, 140, 12)
	for _, pooling := range []model.Pooling{model.PoolMean, model.PoolFirst, model.PoolLast} {
		eachFormat(t, "bert", func(c *checkpoint.Checkpoint) (rows [][]float32) {
			c.Meta["bert.pooling_type"], c.Meta["bert.normalize"] = uint32(pooling), pooling == model.PoolFirst
			for _, text := range texts {
				rows = append(rows, sure(reference.Embed(c, text)))
			}
			return rows
		}, func(c *checkpoint.Checkpoint, tier *kernel.Tier) [][]float32 {
			return sure(loadWith(t, model.LoadEmbedder, c, tier, 2).Embed(t.Context(), texts))
		})
	}
}

func TestClassifierMatchesTheReference(t *testing.T) {
	photo := modeltest.Photo(t, 48)
	eachFormat(t, "vit", func(c *checkpoint.Checkpoint) [][]float32 {
		return [][]float32{sure(reference.Classify(c, photo))}
	}, func(c *checkpoint.Checkpoint, tier *kernel.Tier) [][]float32 {
		return [][]float32{sure(loadWith(t, model.LoadClassifier, c, tier, 2).Classify(t.Context(), photo))}
	})
}

func TestVisionMatchesTheReference(t *testing.T) {
	photo := modeltest.Photo(t, 144)
	eachFormat(t, "smolvlm", func(c *checkpoint.Checkpoint) [][]float32 {
		return [][]float32{append([]float32{7}, sure(reference.See(c, photo))...)}
	}, func(c *checkpoint.Checkpoint, tier *kernel.Tier) [][]float32 {
		return [][]float32{sure(loadWith(t, model.LoadVision, c, tier, 2).AppendEmbeddings(t.Context(), []float32{7}, photo))}
	})
}

func TestAVectorIgnoresItsBatchAndThreads(t *testing.T) {
	texts := randomTexts(mixedLengths...)
	eachTier(t, func(t *testing.T, tier *kernel.Tier) {
		for f, pooling := range map[quant.Format]model.Pooling{quant.Q8_0: model.PoolMean, quant.Q4_0: model.PoolFirst, quant.F16: model.PoolLast} {
			c := tiny(t, "bert", f)
			c.Meta["bert.pooling_type"] = uint32(pooling)
			alone, want := loadWith(t, model.LoadEmbedder, c, tier, 1), [][]float32{}
			for _, text := range texts {
				want = append(want, sure(alone.Embed(t.Context(), [][]int32{text}))...)
			}
			expectSameBits(t, f.String(), sure(loadWith(t, model.LoadEmbedder, c, tier, 3).Embed(t.Context(), texts)), want)
		}
	})
}

func TestEncodersAllocateOnlyTheirResults(t *testing.T) {
	tier, texts, photo := kernel.Tiers()[0], randomTexts(5, 40), modeltest.Photo(t, 48)
	embedder := loadWith(t, model.LoadEmbedder, tiny(t, "bert", quant.Q8_0), tier, 2)
	classifier := loadWith(t, model.LoadClassifier, tiny(t, "vit", quant.Q8_0), tier, 2)
	if n := testing.AllocsPerRun(3, func() { sure(embedder.Embed(t.Context(), texts)); sure(classifier.Classify(t.Context(), photo)) }); n > 4 {
		t.Errorf("%v allocations for a list, two vectors and some logits", n)
	}
}

func TestEmbedderRefusesBadTexts(t *testing.T) {
	m := loadWith(t, model.LoadEmbedder, tiny(t, "bert", quant.Q8_0), kernel.Tiers()[0], 1)
	_, err := m.Embed(t.Context(), randomTexts(160, 161))
	if long, ok := errors.AsType[*model.TooLongError](err); !ok || *long != (model.TooLongError{Text: 1, Tokens: 161, Limit: 160}) {
		t.Errorf("a text that is too long gives %v", err)
	}
	for _, text := range [][]int32{{}, {1, -1}, {int32(m.Config().Vocab)}} {
		if _, err := m.Embed(t.Context(), [][]int32{{1}, text}); !errors.Is(err, model.ErrInput) || !strings.Contains(err.Error(), "text 1") {
			t.Errorf("%v gives %v", text, err)
		}
	}
}

// After each refusal the model gives what it gave before.
func TestClassifierSurvivesBadImagesAndCancels(t *testing.T) {
	m, photo := loadWith(t, model.LoadClassifier, tiny(t, "vit", quant.Q8_0), kernel.Tiers()[0], 2), modeltest.Photo(t, 48)
	want := sure(m.Classify(t.Context(), photo))
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for _, c := range []struct {
		ctx    context.Context
		pixels []float32
		want   string
	}{
		{t.Context(), photo[1:], "6911 pixel values, and the model takes 3×48×48"},
		{t.Context(), slices.Concat(photo[:5], []float32{float32(math.NaN())}, photo[6:]), "pixel value 5 is NaN"},
		{t.Context(), slices.Repeat([]float32{3e38}, len(photo)), "not finite"},
		{cancelled, photo, "canceled"},
	} {
		if _, err := m.Classify(c.ctx, c.pixels); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
		expectSameBits(t, c.want, [][]float32{sure(m.Classify(t.Context(), photo))}, [][]float32{want})
	}
}

func TestDescribe(t *testing.T) {
	for _, want := range []model.Description{
		{"bert", model.Embedding, 160, 64}, {"vit", model.Classifier, 145, 64}, {"smolvlm", model.VisionText, 2048, 32},
	} {
		if got, err := model.Describe(tiny(t, want.Architecture, quant.Q8_0)); err != nil || got != want || model.KindOf(want.Architecture) != want.Kind {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
	if got, err := model.Describe(modeltest.New(t, modeltest.Options{})); err != nil || got != (model.Description{"llama", model.Text, 512, 256}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestImageSettingsAreKept(t *testing.T) {
	vit := sure(model.ReadClassifierConfig(tiny(t, "vit", quant.Q8_0)))
	if want := (model.ImageConfig{48, 3, 1.0 / 255, [3]float32{0.4, 0.5, 0.6}, [3]float32{0.1, 0.2, 0.3}}); vit.Image != want || vit.Labels[20] != "u" {
		t.Errorf("got %+v", vit)
	}
	c := tiny(t, "smolvlm", quant.Q8_0)
	v := sure(model.ReadVisionConfig(c))
	if v.Split || v.LongestEdge != 288 || v.Token != 31 || v.Embeddings() != 36 || v.Image.Resample != 1 || c.Meta["tokenizer.chat_template"] != "{{ messages[0].content }}" {
		t.Errorf("got %+v and the template %q", v, c.Meta["tokenizer.chat_template"])
	}
}

func TestDescribeRefusesByName(t *testing.T) {
	for _, c := range []struct {
		key   string
		value any
		want  string
	}{
		{"bert.pooling_type", uint32(4), "pooling_type"},
		{"bert.attention.causal", true, "causal"},
		{"bert.attention.head_count", uint32(3), "3 heads"},
		{"bert.block_count", uint32(3), "blk.2."},
		{"bert.context_length", uint32(512), "position_embd"},
		{"vit.activation", "relu", "gelu"},
		{"vit.labels", []string{"one"}, "output."},
		{"vit.image.std", []float32{1, 0, 1}, "image.std"},
		{"vit.image.mean", []float32{1}, "three numbers"},
		{"vit.image.size", uint32(2), "one patch"},
		{"smolvlm.vision.scale_factor", uint32(4), "scale_factor"},
		{"smolvlm.feed_forward_length", uint32(64), "ffn_"},
	} {
		name, _, _ := strings.Cut(c.key, ".")
		file := tiny(t, name, quant.F16)
		file.Meta[c.key] = c.value
		if _, err := model.Describe(file); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s = %v gives %v, want %s", c.key, c.value, err, c.want)
		}
	}
}
