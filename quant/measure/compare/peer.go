package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/pipit/pipit/quant/measure"
)

// peer is a build of llama.cpp or of its fork ik_llama.cpp, whose flags differ.
type peer struct {
	bench, batched string // paths of llama-bench and llama-batched-bench
	ik             bool
}

func newPeer(ctx context.Context, name, path string) (engine, error) {
	path, err := locate(path)
	if err != nil {
		return engine{}, err
	}
	help, _, err := execute(ctx, path, "--help")
	if err != nil {
		return engine{}, err
	}
	p := peer{path, filepath.Join(filepath.Dir(path), "llama-batched-bench"), strings.Contains(help, "--run-time-repack")}
	if filepath.Ext(path) == ".py" { // llama_cpp_bench.py stands for both
		p.batched = path
	}
	return engine{name: name, settings: p.settings, time: p.time}, nil
}

func (p peer) settings(t task) []string {
	settings := []string{"-fa 1", "-fa 0"}
	switch {
	case p.ik && t.streams > 1:
		settings = []string{"-fa 1 -rtr"} // takes no value in llama-batched-bench
	case p.ik:
		settings = []string{"-fa 1 -rtr 1"}
	}
	if t.deep() { // a quantized V cache needs flash attention
		settings = append(settings, settings[0]+" -ctk q8_0 -ctv q8_0")
	}
	return settings
}

func (p peer) time(ctx context.Context, t task, setting string) (timing, error) {
	common := fmt.Sprintf("-t %d -ngl 0 %s ", t.threads, setting)
	if t.streams > 1 {
		flags := fmt.Sprintf("-c %d -npp %d -ntg %d -npl %d", t.streams*(t.depth+t.gen), t.depth, t.gen, t.streams)
		out, diagnostics, err := execute(ctx, p.batched, common+flags, "-m", t.model)
		if err != nil {
			return timing{}, err
		}
		return parseBatched(out + diagnostics) // ik_llama.cpp prints its table on stderr
	}
	out, _, err := execute(ctx, p.bench, common+p.work(t), "-m", t.model)
	if err != nil {
		return timing{}, err
	}
	return parseBench(out)
}

// work is the flags that make llama-bench run t as its only test.
func (p peer) work(t task) string {
	flags := fmt.Sprintf("-o json -r %d -p %d ", t.repeats, t.prompt)
	switch {
	case t.depth == 0:
		return flags + fmt.Sprintf("-n %d", t.gen)
	case p.ik:
		return flags + fmt.Sprintf("-n 0 -gp %d,%d", t.depth, t.gen)
	}
	return flags + fmt.Sprintf("-n %d -d %d", t.gen, t.depth)
}

// parseBench reads the median rate from llama-bench's JSON.
func parseBench(out string) (timing, error) {
	var tests []struct {
		Rates []float64 `json:"samples_ts"`
	}
	if err := json.Unmarshal([]byte(out), &tests); err != nil {
		return timing{}, fmt.Errorf("reading llama-bench's output: %w", err)
	}
	if len(tests) != 1 || len(tests[0].Rates) == 0 {
		return timing{}, fmt.Errorf("llama-bench reported %d tests, not one with its samples", len(tests))
	}
	return timing{tps: measure.Median(tests[0].Rates)}, nil
}

// parseBatched reads the generation rate from llama-batched-bench's Markdown table.
func parseBatched(out string) (timing, error) {
	column := -1
	for text := range strings.Lines(out) {
		cells := strings.Split(strings.Join(strings.Fields(text), ""), "|")
		if column < 0 {
			column = slices.Index(cells, "S_TGt/s")
		} else if column < len(cells) {
			if tps, err := strconv.ParseFloat(cells[column], 64); err == nil {
				return timing{tps: tps}, nil
			}
		}
	}
	return timing{}, errors.New("llama-batched-bench printed no S_TG figure")
}
