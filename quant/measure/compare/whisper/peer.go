package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os/exec"
	"strings"
	"time"
)

//go:embed whisper_cpp.py
var script string

// peer is a running whisper_cpp.py.
type peer struct {
	cmd         *exec.Cmd
	requests    io.WriteCloser
	answers     *json.Decoder
	diagnostics strings.Builder
	flash       bool
}

// startPeer loads a model, and chooses its attention by timing a recording.
func startPeer(ctx context.Context, folder string, trial *recording) (*peer, error) {
	p := &peer{cmd: exec.CommandContext(ctx, *python, "-c", script, folder, strings.ToUpper(*format), fmt.Sprint(*threads))}
	requests, inErr := p.cmd.StdinPipe()
	answers, outErr := p.cmd.StdoutPipe()
	p.requests, p.answers, p.cmd.Stderr = requests, json.NewDecoder(answers), &p.diagnostics
	if err := errors.Join(inErr, outErr, p.cmd.Start()); err != nil {
		return nil, err
	}
	info, err := p.answer()
	if err != nil {
		return nil, err
	}
	var plain, flash turn
	if plain, err = p.transcribe(trial); err == nil {
		p.flash = true
		flash, err = p.transcribe(trial)
	}
	p.flash = flash.Seconds < plain.Seconds
	log.Printf("%sflash attention: %v", info.Text, p.flash)
	return p, err
}

func (p *peer) transcribe(r *recording) (turn, error) {
	defer time.Sleep(100 * time.Millisecond)               // until its threads have stopped spinning
	_, _ = fmt.Fprintln(p.requests, "en", p.flash, r.path) // if it has ended, answer says why
	return p.answer()
}

func (p *peer) answer() (t turn, err error) {
	if err := p.answers.Decode(&t); err != nil {
		p.stop()
		text := strings.TrimSpace(p.diagnostics.String())
		return t, fmt.Errorf("whisper_cpp.py: %w: %s", err, text[strings.LastIndex(text, "\n")+1:])
	}
	return t, nil
}

func (p *peer) stop() {
	_ = p.requests.Close()
	_ = p.cmd.Wait()
}
