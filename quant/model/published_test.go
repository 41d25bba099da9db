package model_test

import (
	"flag"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/pipit/pipit/hal/testenv"
	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/quant/tokenizer"
)

const miniLM, vitBase, smolVLM = "all-MiniLM-L6-v2", "vit-base-patch16-224", "SmolVLM-256M-Instruct"

var words = flag.Int("words", 200, "`number` of MiniLM's 29523 tokens to embed one by one")

func published(t testing.TB, name string, f quant.Format) *checkpoint.Checkpoint {
	if testing.Short() {
		t.Skip("too slow under emulation")
	}
	return openAs(t, testenv.Downloaded(t, name), f)
}

func expectCosine(t *testing.T, what any, got, want [][]float32, least float64) {
	t.Helper()
	worst := 1.0
	for i := range want {
		var ab, aa, bb float64
		for j, b := range want[i] {
			a := got[i][j]
			ab, aa, bb = ab+float64(a*b), aa+float64(a*a), bb+float64(b*b)
		}
		worst = min(worst, ab/math.Sqrt(aa*bb))
	}
	if t.Logf("%v: least cosine %.5f", what, worst); !(worst >= least) {
		t.Errorf("want at least %g", least)
	}
}

func top(logits []float32) int { return slices.Index(logits, slices.Max(logits)) }

func TestMiniLMMatchesTransformers(t *testing.T) {
	golden := modeltest.ReadGolden(t, miniLM)
	for f, least := range map[quant.Format]float64{quant.F16: 0.99999, quant.Q8_0: 0.995} {
		c := published(t, miniLM, f)
		vocabulary, texts := sure(tokenizer.New(c.Meta)), [][]int32{}
		for _, text := range golden.Texts {
			texts = append(texts, vocabulary.EncodeText(text))
		}
		m := loadWith(t, model.LoadEmbedder, c, kernel.Tiers()[0], 2)
		vectors := sure(m.Embed(t.Context(), texts))
		expectCosine(t, f, vectors, golden.Rows, least)
		if e := worstError(vectors, golden.Rows); f == quant.F16 && !(e < floatTolerance) || m.Config().Context != 256 {
			t.Errorf("the vectors are %g from those of length 1, and the limit is %d tokens", e, m.Config().Context)
		}
	}
}

// Texts of one word are the hardest, once or over and over: the huge channels of [CLS] and [SEP] make up most of them.
func TestMiniLMKeepsSingleWords(t *testing.T) {
	const dot, equals = 1012, 1027
	run := func(id int32, count int) []int32 {
		return slices.Concat([]int32{101}, slices.Repeat([]int32{id}, count), []int32{102})
	}
	texts := [][]int32{run(dot, 60), run(dot, 200), run(equals, 80)}
	for i := range *words {
		texts = append(texts, run(int32(999+i*7919%29523), 1))
	}
	embed := func(f quant.Format) [][]float32 {
		return sure(loadWith(t, model.LoadEmbedder, published(t, miniLM, f), kernel.Tiers()[0], 2).Embed(t.Context(), texts))
	}
	expectCosine(t, "Q8_0 with F16", embed(quant.Q8_0), embed(quant.F16), 0.995)
}

func TestViTMatchesTransformers(t *testing.T) {
	m, want := loadWith(t, model.LoadClassifier, published(t, vitBase, quant.Q8_0), kernel.Tiers()[0], 2), modeltest.ReadGolden(t, vitBase).Rows
	logits := sure(m.Classify(t.Context(), modeltest.Photo(t, 224)))
	expectCosine(t, "logits", [][]float32{logits}, want, 0.995)
	if labels := m.Config().Labels; top(logits) != top(want[0]) || labels[281] != "tabby, tabby cat" {
		t.Errorf("the photo is of a %s, want %s; label 281 is %s", labels[top(logits)], labels[top(want[0])], labels[281])
	}
}

// answer runs a golden prompt, with the photo in its place, through both halves of a model.
func answer(t *testing.T, c *checkpoint.Checkpoint, golden modeltest.Golden, least float64) {
	vision := loadWith(t, model.LoadVision, c, kernel.Tiers()[0], 2)
	config := vision.Config()
	span := model.Span{Tokens: slices.Clone(golden.Prompt), Embeddings: sure(vision.AppendEmbeddings(t.Context(), nil, modeltest.Photo(t, config.Image.Size)))}
	var ninths [][]float32
	for nine := range slices.Chunk(span.Embeddings, 9*config.TextWidth) {
		ninths = append(ninths, nine[:config.TextWidth])
	}
	expectCosine(t, "embeddings", ninths, golden.Rows, least)
	for i, id := range span.Tokens {
		if id == config.Token {
			span.Tokens[i] = -1
		}
	}
	text := load(t, c, kernel.Tiers()[0], 2, model.Options{Context: 128, Sequences: 1})
	for i, want := range golden.Answer {
		text.Forward([]model.Span{span})
		if got := top(text.Logits([]model.Query{{Row: len(span.Tokens) - 1}})[0]); got != int(want) {
			t.Fatalf("token %d of the answer is %d, want %d", i, got, want)
		}
		span = model.Span{Position: span.Position + len(span.Tokens), Tokens: []int32{want}}
	}
}

func TestTinySmolVLMAnswersAsTransformers(t *testing.T) {
	answer(t, tiny(t, "smolvlm", quant.F16), modeltest.ReadGolden(t, "smolvlm"), 0.99999)
}

func TestSmolVLMAnswersAsTransformers(t *testing.T) {
	answer(t, published(t, smolVLM, quant.Q8_0), modeltest.ReadGolden(t, smolVLM), 0.99)
}

func BenchmarkEmbed(b *testing.B) {
	m := loadWith(b, model.LoadEmbedder, published(b, miniLM, quant.Q8_0), kernel.Tiers()[0], 0)
	for _, lengths := range [][]int{{13}, slices.Repeat([]int{7, 18, 29, 45}, 16), {250, 250, 250, 250}} {
		b.Run(fmt.Sprintf("%dx%d", len(lengths), slices.Max(lengths)), func(b *testing.B) {
			for texts := randomTexts(lengths...); b.Loop(); {
				sure(m.Embed(b.Context(), texts))
			}
		})
	}
}

func BenchmarkClassify(b *testing.B) {
	m := loadWith(b, model.LoadClassifier, published(b, vitBase, quant.Q8_0), kernel.Tiers()[0], 0)
	for photo := modeltest.Photo(b, 224); b.Loop(); {
		sure(m.Classify(b.Context(), photo))
	}
}

func BenchmarkVisionTile(b *testing.B) {
	m := loadWith(b, model.LoadVision, published(b, smolVLM, quant.Q8_0), kernel.Tiers()[0], 0)
	for photo := modeltest.Photo(b, 512); b.Loop(); {
		sure(m.AppendEmbeddings(b.Context(), nil, photo))
	}
}
