package main

import (
	_ "embed"
	"encoding/json"
	"math"

	"github.com/pipit/pipit/quant/measure/compare/script"
)

//go:embed onnx_peer.py
var source string

// request is a turn of ONNX Runtime, on texts or on an image.
type request struct {
	Folder    string
	Texts     [][]int32
	Pixels    []float32
	Attention string // the fused operator
	Batch     int    // texts in a run
	Threads   int
	Seconds   float64
}

// peer is a running onnx_peer.py.
type peer struct{ *script.Process }

func (p peer) ask(r request) (answer result, err error) {
	r.Threads, r.Seconds = *threads, turn.Seconds()
	line, err := json.Marshal(r)
	if err == nil {
		err = p.Ask(string(line), &answer)
	}
	return answer, err
}

// fastest tries each setting once. These runs do not count: a best-of would flatter the peer.
func (p peer) fastest(r request) (best request, err error) {
	least := math.Inf(1)
	for _, r.Attention = range []string{"Attention", "MultiHeadAttention"} {
		for r.Batch = 1; r.Batch <= max(1, len(r.Texts)); r.Batch *= 4 {
			answer, err := p.ask(r)
			if err != nil {
				return best, err
			}
			if answer.Seconds < least {
				best, least = r, answer.Seconds
			}
		}
	}
	return best, nil
}
