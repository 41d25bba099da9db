package decode

import (
	"reflect"
	"slices"
	"testing"

	"github.com/pipit/pipit/hal"
	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/model/modeltest"
)

func TestForgetReturnsOneSequencesMemory(t *testing.T) {
	const sequences = 3
	file := modeltest.New(t, modeltest.Options{Format: quant.Q8_0, Layers: 8, Width: 64, FFN: 64, Heads: 8, KVHeads: 8, HeadDim: 128})
	tier, pool, o := kernel.Tiers()[0], kernel.NewPool(1), model.Options{Context: 256, Sequences: sequences, FloatCache: true}
	defer pool.Close()
	m, err := model.Load(file, tier, pool, o)
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	run := func(sequence, position, count int) []float32 {
		m.Forward([]model.Span{{Sequence: sequence, Position: position, Tokens: slices.Repeat([]int32{int32(position + 1)}, count)}})
		return slices.Clone(m.Logits([]model.Query{{Row: count - 1}})[0])
	}
	fill := func(sequence int) []float32 {
		run(sequence, 0, 128)
		run(sequence, 128, 127)
		return run(sequence, 255, 1)
	}
	want := fill(0)
	fill(1)
	fill(2)
	before, _ := hal.Anonymous()
	m.Forget(1)
	after, _ := hal.Anonymous()
	if f, _ := model.Measure(file, tier, pool, o); before-after < f.KV/sequences*3/4 {
		t.Errorf("%d bytes of %d were returned", before-after, f.KV/sequences)
	}
	if got := [][]float32{run(0, 255, 1), fill(1), run(2, 255, 1)}; !reflect.DeepEqual(got, [][]float32{want, want, want}) {
		t.Error("the logits changed")
	}
}
