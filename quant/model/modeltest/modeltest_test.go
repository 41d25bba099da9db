package modeltest_test

import (
	"math"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/quant/reference"
)

func near(values []float32, rms, tolerance float64) bool {
	var sum, squares float64
	for _, v := range values {
		sum, squares = sum+float64(v), squares+float64(v*v)
	}
	n := float64(len(values))
	return math.Abs(sum/n) < tolerance*rms && math.Abs(math.Sqrt(squares/n)-rms) < tolerance*rms
}

func TestWeightsHaveTheSpreadAskedFor(t *testing.T) {
	for _, f := range quant.Formats() {
		values := make([]float32, 1<<15)
		quant.Dequantize(f, values, modeltest.Weights(rand.New(rand.NewPCG(1, 2)), f, len(values), 0.05))
		if !near(values, 0.05, 0.1) {
			t.Errorf("%s: weights start %v", f, values[:16])
		}
	}
}

func logits(t *testing.T, o modeltest.Options) [][]float32 {
	t.Helper()
	rows, err := reference.Logits(modeltest.New(t, o), []int32{1, 2})
	if err != nil {
		t.Fatal(err)
	}
	return rows
}

func TestLogitsAreSpreadInEveryFormat(t *testing.T) {
	for i, f := range quant.Formats() {
		o := modeltest.Options{Format: f, Architecture: []string{"llama", "qwen2", "qwen3"}[i%3], Untied: i%2 == 0, Layers: 1, FFN: 256}
		if rows := logits(t, o); !near(rows[1], 2, 0.5) {
			t.Errorf("%+v: logits start %v", o, rows[1][:8])
		}
	}
}

func TestSeedDecidesTheModel(t *testing.T) {
	first, again, other := logits(t, modeltest.Options{}), logits(t, modeltest.Options{}), logits(t, modeltest.Options{Seed: 1})
	if !reflect.DeepEqual(first, again) || reflect.DeepEqual(first, other) {
		t.Error("logits do not follow the seed")
	}
}
