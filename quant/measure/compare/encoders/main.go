// Command encoders times pipit's BERT and ViT against ONNX Runtime's int8, on the same weights and inputs.
//
//	pip install onnxruntime onnx safetensors
//	go run ./quant/measure/compare/encoders -bert PATH/all-MiniLM-L6-v2 -vit PATH/vit-base-patch16-224
//
// For each row it finds ONNX Runtime's fastest setting, then runs the two in turn for some rounds. It prints
// their median times, and the least cosine between each one's results and those of float32. Run nothing else meanwhile.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math"
	"time"

	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/measure"
	"github.com/pipit/pipit/quant/measure/compare/script"
)

var (
	bert    = flag.String("bert", "", "`folder` of a sentence-transformers model that pools by the mean")
	vit     = flag.String("vit", "", "`folder` of a ViT classifier")
	python  = flag.String("python", "python3", "`path` of a Python that has onnxruntime")
	threads = flag.Int("threads", 2, "threads for each engine")
	rounds  = flag.Int("rounds", 5, "turns that each engine gets")
	turn    = flag.Duration("turn", time.Second, "least time for a turn")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal("encoders: ", err)
	}
}

func run() error {
	if *bert+*vit == "" || min(*threads, *rounds) < 1 {
		return errors.New("give -bert or -vit, and at least 1 for -threads and -rounds")
	}
	pool := kernel.NewPool(*threads)
	texts, textErr := textRows(*bert, pool)
	images, imageErr := imageRows(*vit, pool)
	if err := errors.Join(textErr, imageErr); err != nil {
		return err
	}
	process, err := script.Start(context.Background(), *python, source)
	if err != nil {
		return err
	}
	defer process.Stop()
	fmt.Print("| Work | pipit | ONNX Runtime | × | pipit's cosine | ONNX Runtime's | Its setting |\n|---|--:|--:|--:|--:|--:|---|\n")
	for _, r := range append(texts, images...) {
		if err := race(r, peer{process}); err != nil {
			return fmt.Errorf("%s: %w", r.title, err)
		}
	}
	return nil
}

// result is one engine's turn.
type result struct {
	Seconds float64 // the median
	Rows    [][]float32
}

// race runs the engines in turn, so that a drift in the machine's speed falls on both alike.
func race(r row, p peer) error {
	setting, err := p.fastest(r.request)
	if err != nil {
		return err
	}
	var own, other result
	var owns, others []float64
	for range *rounds {
		if own, err = timed(r.quantized); err != nil {
			return err
		}
		if other, err = p.ask(setting); err != nil {
			return err
		}
		owns, others = append(owns, own.Seconds), append(others, other.Seconds)
	}
	want, err := r.exact()
	if err != nil {
		return err
	}
	a, b := 1000*measure.Median(owns), 1000*measure.Median(others)
	fmt.Printf("| %s | %.3g ms | %.3g ms | %.2f | %.4f | %.4f | %s, batches of %d |\n",
		r.title, a, b, b/a, leastCosine(own.Rows, want), leastCosine(other.Rows, want), setting.Attention, setting.Batch)
	return nil
}

func timed(work func() ([][]float32, error)) (r result, err error) {
	var times []float64
	for began := time.Now(); err == nil && (len(times) < 3 || time.Since(began) < *turn); {
		start := time.Now()
		r.Rows, err = work()
		times = append(times, time.Since(start).Seconds())
	}
	r.Seconds = measure.Median(times)
	return r, err
}

func leastCosine(got, want [][]float32) float64 {
	least := 1.0
	for i, row := range want {
		var ab, aa, bb float64
		for j := range row {
			a, b := float64(got[i][j]), float64(row[j])
			ab, aa, bb = ab+a*b, aa+a*a, bb+b*b
		}
		least = min(least, ab/math.Sqrt(aa*bb))
	}
	return least
}
