package main

import (
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"time"
)

//go:embed onnx_peer.py
var script string

// settle is long enough for ONNX Runtime's threads to stop spinning.
const settle = 100 * time.Millisecond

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
type peer struct {
	cmd      *exec.Cmd
	requests io.WriteCloser
	answers  *json.Decoder
}

func startPeer(python string) (*peer, error) {
	cmd := exec.Command(python, "-c", script)
	cmd.Stderr = os.Stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	return &peer{cmd, in, json.NewDecoder(out)}, cmd.Start()
}

func (p *peer) stop() {
	_ = p.requests.Close()
	_ = p.cmd.Wait() // it has printed any failure itself
}

func (p *peer) ask(r request) (answer result, err error) {
	r.Threads, r.Seconds = *threads, turn.Seconds()
	if err = json.NewEncoder(p.requests).Encode(r); err == nil {
		err = p.answers.Decode(&answer)
	}
	if err != nil {
		return answer, fmt.Errorf("ONNX Runtime gave no answer: %w", err)
	}
	time.Sleep(settle)
	return answer, nil
}

// fastest tries each setting once. These runs do not count: a best-of would flatter the peer.
func (p *peer) fastest(r request) (best request, err error) {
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
