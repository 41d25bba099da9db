package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// row is a kind of work. With no prompt, it is generation.
type row struct {
	name, title            string
	prompt, depth, streams int
}

var rows = []row{
	{name: "prompt", title: "Prompt 512", prompt: 512, streams: 1},
	{name: "short-prompt", title: "Prompt 128", prompt: 128, streams: 1},
	{name: "decode", title: "Decode", streams: 1},
	{name: "deep-decode", title: "Decode at depth 4,096", depth: 4096, streams: 1},
	{name: "long-prompt", title: "Prompt 4,096", prompt: 4096, streams: 1},
	// llama-batched-bench cannot start from an empty context.
	{name: "streams", title: "Four streams, in total", depth: 1, streams: 4},
}

func rowNames() string {
	var names []string
	for _, r := range rows {
		names = append(names, r.name)
	}
	return strings.Join(names, ",")
}

// deep reports whether the KV cache is large enough for its type to matter.
func (r row) deep() bool { return r.prompt+r.depth >= 4096 }

// task is a row on one model file.
type task struct {
	row
	model                 string // absolute
	gen, threads, repeats int
}

// shortened is the task on which settings are tried. They differ in what attention costs for each
// position, so they rank the same at a quarter of the depth, where the slowest does not take minutes.
func (t task) shortened() task {
	const most = 1024
	t.prompt, t.depth = min(t.prompt, most), min(t.depth, most)
	return t
}

func (o options) tasks() (tasks []task, err error) {
	if err := o.validate(); err != nil {
		return nil, err
	}
	for _, model := range o.models {
		if model, err = filepath.Abs(model); err != nil {
			return nil, err
		}
		for name := range strings.SplitSeq(o.rows, ",") {
			i := slices.IndexFunc(rows, func(r row) bool { return r.name == name })
			if i < 0 {
				return nil, fmt.Errorf("there is no row %q: choose from %s", name, rowNames())
			}
			t := task{row: rows[i], model: model, threads: o.threads, repeats: o.repeats}
			if t.prompt == 0 {
				t.gen = o.gen
			}
			tasks = append(tasks, t)
		}
	}
	return tasks, nil
}
