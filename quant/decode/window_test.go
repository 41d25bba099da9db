package decode

import (
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/draft"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/quant/sample"
)

// Questions follow one system prompt. Each of them, and the prompt, is longer than the ring of 256 positions.
func TestWindowedModelsReuseAPrefixThatTheirRingHasLost(t *testing.T) {
	const system, question, plainContext, ringContext = 400, 300, 1024, 2048
	rng, text := rand.New(rand.NewPCG(2, 0)), make([]int32, system+3*question)
	for i := range text {
		text[i] = rng.Int32N(realVocab)
	}
	for _, architecture := range []string{"gemma3", "gemma4", "phi3"} {
		synctest.Test(t, func(t *testing.T) {
			shape := modeltest.Options{Architecture: architecture, Format: quant.Q4_0, Layers: 5, Width: 32, FFN: 32, Heads: 2, HeadDim: 32, Vocab: realVocab}
			load := func(context int) *model.Model {
				return realModel(t, shape, 1, model.Options{Context: context, Sequences: 1})
			}
			plain, e := New(load(plainContext), numbers{}, nil), New(load(ringContext), numbers{}, draft.NewExternal(load(ringContext), draft.MaxDepth))
			defer plain.Close()
			defer e.Close()
			for i := range 3 {
				r := Request{Prompt: slices.Concat(text[:system], text[system+i*question:][:question]), MaxTokens: 20, Logprobs: new(2),
					Sampling: sample.Params{Temperature: float64(i), TopP: 1, RepeatPenalty: 1}}
				want, err := plain.Generate(t.Context(), r, nil)
				if cached := expectSameAnswer(t, e, r, want); err != nil || i == 2 && cached != system {
					t.Errorf("%s: question %d reused %d tokens: %v", architecture, i, cached, err)
				}
			}
		})
	}
}
