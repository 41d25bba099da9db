package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/pipit/pipit/quant/measure"
)

// engine is a program to time.
type engine struct {
	name     string
	settings func(t task) []string // the sets of flags that may be its fastest
	time     func(ctx context.Context, t task, setting string) (timing, error)
}

type timing struct {
	tps      float64
	readGBps float64 // pipit only
}

func newPipit(path string) (engine, error) {
	path, err := locate(path)
	return engine{
		name:     "pipit",
		settings: func(task) []string { return []string{""} },
		time:     func(ctx context.Context, t task, _ string) (timing, error) { return timePipit(ctx, path, t) },
	}, err
}

func timePipit(ctx context.Context, path string, t task) (timing, error) {
	flags := fmt.Sprintf("--prompt %d --gen %d --depth %d --streams %d --threads %d --repeats %d --json",
		t.prompt, t.gen, t.depth, t.streams, t.threads, t.repeats)
	out, _, err := execute(ctx, path, flags, "bench", t.model)
	if err != nil {
		return timing{}, err
	}
	var r measure.BenchResult
	if err := json.Unmarshal([]byte(out), &r); err != nil {
		return timing{}, fmt.Errorf("reading pipit bench's output: %w", err)
	}
	if t.prompt > 0 {
		return timing{r.PromptTPS, r.ReadGBps}, nil
	}
	return timing{r.GenTPS, r.ReadGBps}, nil
}

func locate(program string) (string, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

// execute runs a program with args and then flags, which are split at spaces.
// It runs in a temporary folder, because some peers leave a log where they start.
func execute(ctx context.Context, path, flags string, args ...string) (stdout, stderr string, err error) {
	dir, err := os.MkdirTemp("", "pipit-compare")
	if err != nil {
		return "", "", err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	var out, diagnostics strings.Builder
	cmd := exec.CommandContext(ctx, path, append(args, strings.Fields(flags)...)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &out, &diagnostics
	if err := cmd.Run(); err != nil {
		text := strings.TrimSpace(diagnostics.String())
		return "", "", fmt.Errorf("%s: %w: %s", filepath.Base(path), err, text[strings.LastIndex(text, "\n")+1:])
	}
	return out.String(), diagnostics.String(), nil
}
