package main

import (
	"context"
	"fmt"
	"log"
	"math"
	"path/filepath"
	"strings"

	"github.com/pipit/pipit/quant/measure"
)

// line is every engine's result on one task.
type line struct {
	Model    string  `json:"model"`
	Work     string  `json:"work"`
	Cells    []cell  `json:"engines"`   // pipit first
	ReadGBps float64 `json:"read_gbps"` // median over pipit's turns
}

type cell struct {
	Engine  string    `json:"engine"`
	Setting string    `json:"setting,omitempty"`
	Samples []float64 `json:"samples_tps"` // one for each round
	TPS     float64   `json:"median_tps"`  // 0 after an error
	Error   string    `json:"error,omitempty"`
}

// race runs the engines in turn, so that a drift in the machine's speed falls on all alike.
func race(ctx context.Context, engines []engine, t task, rounds int) line {
	l := line{Model: strings.TrimSuffix(filepath.Base(t.model), ".gguf"), Work: t.title}
	log.Printf("%s: %s", l.Model, l.Work)
	for _, e := range engines {
		l.Cells = append(l.Cells, cell{Engine: e.name, Setting: e.fastest(ctx, t)})
	}
	var reads []float64
	for range rounds {
		for i, e := range engines {
			if read := l.Cells[i].turn(ctx, e, t); read > 0 {
				reads = append(reads, read)
				l.ReadGBps = measure.Median(reads)
			}
		}
	}
	return l
}

// turn adds a sample, unless the engine has failed, and returns its memory read rate.
func (c *cell) turn(ctx context.Context, e engine, t task) (readGBps float64) {
	if c.Error != "" {
		return 0
	}
	got, err := e.try(ctx, t, c.Setting)
	if err != nil {
		c.TPS, c.Error = 0, err.Error()
		return 0
	}
	c.Samples = append(c.Samples, got.tps)
	c.TPS = measure.Median(c.Samples)
	return got.readGBps
}

// fastest tries each setting once. These runs do not count: a best-of would flatter the engine.
func (e engine) fastest(ctx context.Context, t task) string {
	settings := e.settings(t)
	best, top := settings[0], 0.0
	if len(settings) == 1 {
		return best
	}
	for _, setting := range settings {
		if got, err := e.try(ctx, t.shortened(), setting); err == nil && got.tps > top {
			best, top = setting, got.tps
		}
	}
	return best
}

func (e engine) try(ctx context.Context, t task, setting string) (timing, error) {
	got, err := e.time(ctx, t, setting)
	if err == nil && (got.tps <= 0 || math.IsInf(got.tps, 0) || math.IsNaN(got.tps)) {
		err = fmt.Errorf("it reported %g tokens/s", got.tps)
	}
	if label := strings.TrimSpace(e.name + " " + setting); err != nil {
		log.Printf("  %s: %v", label, err)
	} else {
		log.Printf("  %s: %.1f tokens/s", label, got.tps)
	}
	return got, err
}
