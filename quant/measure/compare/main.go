// Command compare times pipit against builds of llama.cpp and ik_llama.cpp on the same files.
//
//	go run ./quant/measure/compare -pipit dist/pipit -peer llama.cpp=PATH/llama-bench MODEL.gguf
//
// For each file and row it finds every peer's fastest setting once, then runs the engines in turn
// for some rounds, and prints a Markdown table of medians and ratios. Run nothing else meanwhile.
// The streams row needs llama-batched-bench beside llama-bench. An engine that cannot run a row
// gets "n/a" there, and the exit status is then 1.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strings"
)

type options struct {
	pipit, rows, json, svg        string
	peers, models                 []string
	rounds, repeats, threads, gen int
}

func main() {
	log.SetFlags(0)
	o := parseFlags()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, o, os.Stdout)
	stop()
	if err != nil {
		log.Fatal("compare: ", err)
	}
}

func parseFlags() (o options) {
	flag.StringVar(&o.pipit, "pipit", "dist/pipit", "`path` of the pipit binary")
	flag.Func("peer", "`NAME=PATH` of a peer's llama-bench; can be repeated", func(s string) error {
		o.peers = append(o.peers, s)
		return nil
	})
	flag.StringVar(&o.rows, "rows", rowNames(), "comma-separated `names` of the rows to run")
	flag.IntVar(&o.rounds, "rounds", 3, "turns that each engine gets")
	flag.IntVar(&o.repeats, "repeats", 1, "timed runs within a turn, except for a peer's streams")
	flag.IntVar(&o.threads, "threads", 2, "threads for every engine")
	flag.IntVar(&o.gen, "gen", 128, "tokens to generate in the decode rows")
	flag.StringVar(&o.json, "json", "", "also write every sample to this `file`")
	flag.StringVar(&o.svg, "svg", "", "also write a bar chart to this `file`")
	flag.Parse()
	o.models = flag.Args()
	return o
}

func (o options) validate() error {
	if len(o.models) == 0 || len(o.peers) == 0 {
		return errors.New("give at least one -peer NAME=PATH and, after the flags, one MODEL.gguf")
	}
	if min(o.rounds, o.repeats, o.threads, o.gen) < 1 {
		return errors.New("-rounds, -repeats, -threads and -gen must be at least 1")
	}
	for _, path := range o.models {
		if _, err := os.Stat(path); err != nil {
			return fmt.Errorf("what follows the flags must be model files: %w", err)
		}
	}
	return nil
}

func run(ctx context.Context, o options, out io.Writer) error {
	tasks, err := o.tasks()
	if err != nil {
		return err
	}
	engines, err := o.engines(ctx)
	if err != nil {
		return err
	}
	r := report{Threads: o.threads}
	for _, t := range tasks {
		l := race(ctx, engines, t, o.rounds)
		if ctx.Err() != nil {
			break // the finished rows are still worth printing
		}
		r.Lines = append(r.Lines, l)
	}
	_, err = io.WriteString(out, r.markdown())
	return errors.Join(err, o.save(r), r.failures(), context.Cause(ctx))
}

// engines returns pipit and then the peers.
func (o options) engines(ctx context.Context) ([]engine, error) {
	self, err := newPipit(o.pipit)
	if err != nil {
		return nil, err
	}
	engines := []engine{self}
	for _, arg := range o.peers {
		name, path, ok := strings.Cut(arg, "=")
		if !ok || name == "" {
			return nil, fmt.Errorf("-peer %q is not NAME=PATH", arg)
		}
		p, err := newPeer(ctx, name, path)
		if err != nil {
			return nil, err
		}
		engines = append(engines, p)
	}
	return engines, nil
}

func (o options) save(r report) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return errors.Join(writeIfAsked(o.json, string(data)+"\n"), writeIfAsked(o.svg, r.svg()))
}

func writeIfAsked(path, content string) error {
	if path == "" {
		return nil
	}
	return os.WriteFile(path, []byte(content), 0o644)
}
