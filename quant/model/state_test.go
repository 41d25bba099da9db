package model_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/model/modeltest"
)

// recurrentShapes end with each kind of layer. The widest has two tasks for each convolution.
var recurrentShapes = []modeltest.Options{
	{Architecture: "qwen35", Format: quant.Q4_0, Width: 32, FFN: 32, Heads: 2, HeadDim: 32, Layers: 3},
	{Architecture: "qwen35", Format: quant.F16, Width: 32, FFN: 32, Heads: 2, HeadDim: 48},
	{Architecture: "qwen35", Format: quant.Q8_0, Width: 32, FFN: 32, Heads: 2, HeadDim: 16}, // heads and rotation narrower than the kernels
	{Architecture: "lfm2", Format: quant.Q4_0, Width: 32, FFN: 32, Heads: 2, HeadDim: 32, Layers: 3},
	{Architecture: "lfm2", Format: quant.Q8_0, Width: 288, FFN: 32, Heads: 2, HeadDim: 32},
}

func eachRecurrentShape(t *testing.T, test func(*testing.T, modeltest.Options)) {
	for _, shape := range recurrentShapes {
		t.Run(fmt.Sprint(shape.Architecture, "-", shape.Format), func(t *testing.T) { test(t, shape) })
	}
}

func TestRecurrentModelsMatchTheReference(t *testing.T) {
	eachRecurrentShape(t, func(t *testing.T, shape modeltest.Options) {
		shape.Format = quant.F32
		expectReference(t, shape, true, 110, floatTolerance)
	})
	for _, architecture := range []string{"qwen35", "lfm2"} {
		expectReference(t, modeltest.Options{Architecture: architecture, Format: quant.Q4_K, FFN: 256}, false, 14, int8Tolerance)
	}
}

// wanderer moves sequences along one text in every way that the seam allows.
type wanderer struct {
	*rand.Rand
	model   *model.Model
	text    []int32
	reached []int   // by sequence: how much of the text it holds
	keep    [][]int // by sequence
	resumed int     // times that a snapshot was used
}

// back returns a position to go on from: mostly where the sequence is, and now and then any that it can resume at.
func (w *wanderer) back(sequence int) int {
	at := w.reached[sequence]
	if at == len(w.text) || w.IntN(6) == 0 {
		at = w.IntN(at + 1)
	}
	from := w.model.Resumable(sequence, min(at, len(w.text)-1))
	if from > 0 && from < min(at, len(w.text)-1) {
		w.resumed++
	}
	return from
}

// span has some of the text and then, at times, wrong guesses.
func (w *wanderer) span(sequence int) model.Span {
	at, most := w.back(sequence), []int{1, 3, 20}[w.IntN(3)]
	end := min(len(w.text), at+1+w.IntN(most))
	wrong := randomTokens(w.Uint64(), w.IntN(2)*w.IntN(5))
	if keep := &w.keep[sequence]; w.IntN(2) == 0 {
		*keep = append(*keep, at+w.IntN(end-at+1))
		*keep = (*keep)[max(0, len(*keep)-w.model.Limits().Snapshots):]
	}
	w.reached[sequence] = end
	guesses := len(wrong) + w.IntN(2)*w.IntN(w.model.Limits().Guesses-len(wrong)+1)
	return model.Span{Sequence: sequence, Position: at, Tokens: slices.Concat(w.text[at:end], wrong), Guesses: guesses, Keep: w.keep[sequence]}
}

func (w *wanderer) step(t *testing.T, want [][]float32) {
	order := w.Perm(len(w.reached))
	switch to, from := order[0], order[1]; w.IntN(12) {
	case 0:
		w.model.Forget(to)
		w.reached[to] = 0
	case 1, 2:
		end := w.back(from)
		w.model.Copy(to, from, min(w.reached[to], end), end)
		w.reached[to] = end
	}
	var spans []model.Span
	for _, sequence := range order[:1+w.IntN(len(order))] {
		spans = append(spans, w.span(sequence))
	}
	rows := forward(w.model, spans...)
	for _, s := range spans {
		end := w.reached[s.Sequence]
		expectSameBits(t, fmt.Sprintf("%+v", s), rows, want[s.Position:end])
		if rows = rows[len(s.Tokens):]; w.model.Resumable(s.Sequence, end) != end {
			t.Fatalf("the wrong guesses of %+v cannot be taken back", s)
		}
	}
}

func TestRecurrentLogitsIgnoreBatchesGuessesSnapshotsAndCopies(t *testing.T) {
	const sequences, length = 3, 90
	eachRecurrentShape(t, func(t *testing.T, shape modeltest.Options) {
		c, text, o := modeltest.New(t, shape), randomTokens(1, length), model.Options{Context: length + 4, Sequences: sequences}
		eachTier(t, func(t *testing.T, tier *kernel.Tier) {
			want := inBatches(load(t, c, tier, 1, o), text, length)
			w := wanderer{Rand: rand.New(rand.NewPCG(2, 0)), model: load(t, c, tier, 3, o), text: text, reached: make([]int, sequences), keep: make([][]int, sequences)}
			for steps := 0; w.resumed < 12; steps++ {
				if w.step(t, want); steps == 1000 {
					t.Fatal("snapshots were hardly used")
				}
			}
		})
	})
}

func TestARecurrentStepAllocatesNothing(t *testing.T) {
	eachRecurrentShape(t, func(t *testing.T, shape modeltest.Options) {
		m := load(t, modeltest.New(t, shape), kernel.Tiers()[0], 2, model.Options{Context: 99, Sequences: 1})
		spans, rows := []model.Span{{Tokens: []int32{5, 6, 7}, Guesses: 2, Keep: []int{0}}}, []model.Query{{}}
		if n := testing.AllocsPerRun(20, func() {
			m.Forward(spans)
			m.Logits(rows)
			spans[0].Position += 2
			spans[0].Keep[0] = spans[0].Position
		}); n != 0 {
			t.Errorf("%v allocations for each step", n)
		}
	})
}

func TestRecurrentLayersNeedNoMoreForALongerContext(t *testing.T) {
	pool := kernel.NewPool(1)
	defer pool.Close()
	eachRecurrentShape(t, func(t *testing.T, shape modeltest.Options) {
		growth := func(o modeltest.Options) int64 {
			kv := func(context int) int64 {
				return sure(model.Measure(modeltest.New(t, o), kernel.Tiers()[0], pool, model.Options{Context: context, Sequences: 2})).KV
			}
			return kv(4096) - kv(256)
		}
		attending := shape
		attending.Architecture, attending.Layers = "qwen3", 1
		if got, want := growth(shape), growth(attending); got != want {
			t.Errorf("the state grows by %d bytes, and that of its one attending layer by %d", got, want)
		}
	})
}

func TestGoingBackPastTheGuessesPanics(t *testing.T) {
	m := load(t, modeltest.New(t, recurrentShapes[0]), kernel.Tiers()[0], 1, model.Options{Context: 20, Sequences: 1})
	m.Forward([]model.Span{{Tokens: randomTokens(1, 10), Guesses: 2, Keep: []int{4}}})
	defer func() {
		if cause := fmt.Sprint(recover()); !strings.Contains(cause, "from position 7, only from 4") {
			t.Errorf("got %s", cause)
		}
	}()
	m.Forward([]model.Span{{Position: 7, Tokens: []int32{1}}})
}

// Ollama's converter differs from llama.cpp's in these ways.
func TestOllamasRecurrentFilesGiveTheSameLogits(t *testing.T) {
	eachRecurrentShape(t, func(t *testing.T, shape modeltest.Options) {
		c, theirs := modeltest.New(t, shape), modeltest.New(t, shape)
		var tensors []*checkpoint.Tensor
		for _, tensor := range c.Tensors {
			tensors = append(tensors, tensor.Renamed(strings.Replace(tensor.Name, "ssm_dt.bias", "ssm_dt", 1)))
		}
		if theirs.Meta["lfm2.feed_forward_length"] = uint32(shape.FFN * 3); shape.Architecture == "qwen35" {
			tensors = append(tensors, tensors[0].Renamed("mtp.fc.weight"), tensors[0].Renamed("v.blk.0.attn_q.weight"), tensors[0].Renamed("model.vision_tower.std_bias"))
			theirs.Meta["qwen35.attention.head_count_kv"], theirs.Meta["qwen35.ssm.v_head_reordered"] = []int32{0, 1, 0}[:max(shape.Layers, 2)], true
		}
		run := func(c *checkpoint.Checkpoint) [][]float32 {
			return inBatches(load(t, c, kernel.Tiers()[0], 1, model.Options{Context: 9, Sequences: 1}), randomTokens(1, 9), 9)
		}
		expectSameBits(t, "Ollama's file", run(sure(checkpoint.New(theirs.Meta, tensors))), run(c))
	})
}

func TestOddRecurrentShapesAreRefused(t *testing.T) {
	for cause, change := range map[string]struct {
		key   string
		value any
	}{
		"ssm.conv_kernel":       {"qwen35.ssm.conv_kernel", uint32(5)},
		"with values of 64":     {"qwen35.ssm.inner_size", uint32(256)},
		"share 3 key heads":     {"qwen35.ssm.group_count", uint32(3)},
		"llama.cpp's order":     {"qwen35.ssm.v_head_reordered", false},
		"nextn_predict_layers":  {"qwen35.nextn_predict_layers", uint32(2)},
		"shortconv.l_cache":     {"lfm2.shortconv.l_cache", uint32(9)},
		"number for each layer": {"lfm2.attention.head_count_kv", uint32(1)},
	} {
		architecture, _, _ := strings.Cut(change.key, ".")
		c := modeltest.New(t, modeltest.Options{Architecture: architecture, Width: 32, FFN: 32})
		c.Meta[change.key] = change.value
		if _, err := model.ReadConfig(c); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%v does not name %q", err, cause)
		}
	}
}
