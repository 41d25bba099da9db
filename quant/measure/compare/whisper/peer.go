package main

import (
	"context"
	_ "embed"
	"fmt"
	"log"
	"strings"

	"github.com/pipit/pipit/quant/measure/compare/script"
)

//go:embed whisper_cpp.py
var source string

// peer is a running whisper_cpp.py.
type peer struct {
	*script.Process
	flash bool
}

// startPeer loads a model, and chooses its attention by timing a recording.
func startPeer(ctx context.Context, folder string, trial *recording) (*peer, error) {
	process, err := script.Start(ctx, *python, source, folder, strings.ToUpper(*format), fmt.Sprint(*threads))
	var info, plain, flash turn
	if err == nil {
		err = process.Read(&info)
	}
	if err != nil {
		return nil, err
	}
	p := &peer{Process: process}
	if plain, err = p.transcribe(trial); err == nil {
		p.flash = true
		flash, err = p.transcribe(trial)
	}
	p.flash = flash.Seconds < plain.Seconds
	log.Printf("%sflash attention: %v", info.Text, p.flash)
	return p, err
}

func (p *peer) transcribe(r *recording) (t turn, err error) {
	err = p.Ask(fmt.Sprintf("en %t %s", p.flash, r.path), &t)
	return t, err
}
