package main

import (
	"fmt"
	"math"
	"strings"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/quant/measure"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/tokenizer"
)

// The commands here leave files and memory to the end of the process.

type modelArgument struct {
	Model string `arg:"" help:"Stored name, GGUF file, safetensors folder or hf:// address."`
}

// admitted is a model that fits.
type admitted struct {
	load.Device
	request *load.Request
	plan    load.Plan
}

// admit leaves room for so many bytes of input.
func (m modelArgument) admit(a *app, o model.Options, input int64) (ad admitted, err error) {
	if ad.Device, err = a.device(); err != nil {
		return ad, err
	}
	shape := job.LoadOptions{Context: new(int32(min(o.Context, math.MaxInt32))), MaxBatchSize: new(int32(o.Sequences))}
	if ad.request, err = load.OpenMember(m.Model, shape, a.locate); err != nil {
		return ad, err
	}
	if kind := ad.request.Kind; !load.Generates(kind) {
		return ad, job.Errorf(job.InvalidModel, `this command measures a model that generates text from a prompt, and %s is of the kind %v; `+
			`time it with "pipit run --json", whose result has "timings"`, m.Model, kind)
	}
	admission, err := ad.Admit(ad.request, load.Use{Jobs: input})
	if ad.plan = admission.Plan; err == nil {
		ad.BoundHeap(admission.Budget, load.Use{Models: []load.Holder{{Plan: ad.plan}}, Jobs: input})
	}
	return ad, err
}

type benchCommand struct {
	modelArgument
	Prompt  int `default:"512" help:"Tokens of prompt; 0 skips that part."`
	Gen     int `default:"128" help:"Tokens to generate; 0 skips that part."`
	Depth   int `placeholder:"N" help:"Tokens already in the context."`
	Streams int `default:"1" help:"Sequences that generate together."`
	Repeats int `default:"3" help:"Runs, of which the median is reported."`
}

type benchReport struct {
	measure.BenchResult
	Kernel  string `json:"kernel"`
	Threads int    `json:"threads"`
}

func (c *benchCommand) Run(a *app) error {
	options := measure.BenchOptions{Prompt: c.Prompt, Gen: c.Gen, Depth: c.Depth, Streams: c.Streams, Repeats: c.Repeats}
	if err := options.Validate(); err != nil {
		return usageError{err}
	}
	ad, err := c.admit(a, options.ModelOptions(), 0)
	if err != nil {
		return err
	}
	m, err := ad.LoadModel(ad.request, ad.plan) // random tokens need no tokenizer
	if err != nil {
		return err
	}
	r, err := measure.Bench(m, options)
	m.Close() // the probe needs memory of its own
	if err != nil {
		return err
	}
	if r.ReadGBps, err = ad.readRate(); err != nil {
		return err
	}
	return a.print(benchReport{r, ad.Tier.Name(), ad.Pool.Threads()}, table(
		[]any{"prompt", fmt.Sprintf("%.1f tokens/s", r.PromptTPS)}, []any{"generation", fmt.Sprintf("%.1f tokens/s", r.GenTPS)},
		[]any{"memory read", fmt.Sprintf("%.1f GB/s", r.ReadGBps)}, []any{"kernel", ad.Tier.Name()}, []any{"threads", ad.Pool.Threads()}))
}

// readRate gives the probe half of the memory that is left, once the model has gone.
func (ad admitted) readRate() (float64, error) {
	budget, err := ad.Budget()
	if err != nil {
		return 0, err
	}
	return ad.Pool.ReadRate(ad.Tier, (budget.Available-ad.Need(load.Use{}).Total())/2)
}

type tokenizeCommand struct{ modelArgument }

func (a *app) tokenizer(name string) (*tokenizer.Tokenizer, error) {
	file, err := a.checkpoint(name)
	if err != nil {
		return nil, err
	}
	if load.KindOf(file) == model.Classifier {
		return nil, job.Errorf(job.InvalidModel, "%s classifies images, and has no vocabulary; name a model that takes text", name)
	}
	t, err := tokenizer.New(file.Meta)
	if err != nil {
		return nil, load.Invalid(err)
	}
	return t, nil
}

func (c *tokenizeCommand) Run(a *app) error {
	t, err := a.tokenizer(c.Model)
	if err != nil {
		return err
	}
	text, err := readFile("-", maxInputBytes)
	if err != nil {
		return err
	}
	ids := t.Encode(string(text))
	return a.print(append([]int32{}, ids...), strings.Trim(fmt.Sprint(ids), "[]")+"\n")
}

type perplexityCommand struct {
	modelArgument
	File    string `arg:"" help:"The text; - for standard input."`
	Context int    `default:"512" help:"Tokens in a chunk."`
	Chunks  int    `placeholder:"N" help:"Stop after this many (default: all)."`
}

func (c *perplexityCommand) Run(a *app) error {
	if c.Context < 4 || c.Chunks < 0 {
		return usagef("--context must be at least 4, and --chunks must not be negative")
	}
	text, err := readFile(c.File, maxInputBytes)
	if err != nil {
		return err
	}
	const perByte = 12 // two copies of the text, and two of a token for each byte
	ad, err := c.admit(a, model.Options{Context: c.Context, Sequences: 1}, perByte*int64(len(text)))
	if err != nil {
		return err
	}
	l, err := ad.Load(ad.request, ad.plan)
	if err != nil {
		return err
	}
	tokens, bos := c.tokens(l.Tokenizer, string(text))
	r, err := measure.Perplexity(a.ctx, l.Model, tokens, bos, chunkProgress())
	if err != nil {
		return err
	}
	return a.print(r, fmt.Sprintf("perplexity %.4f ± %.4f over %d chunks of %d tokens\n", r.Perplexity, r.StdErr, r.Chunks, c.Context))
}

// tokens drops one final newline, as llama-perplexity does.
func (c *perplexityCommand) tokens(t *tokenizer.Tokenizer, text string) (tokens []int32, bos int32) {
	tokens = t.Encode(strings.TrimSuffix(text, "\n"))
	if c.Chunks > 0 && c.Chunks <= len(tokens)/c.Context {
		tokens = tokens[:c.Chunks*c.Context]
	}
	if bos, add := t.BOS(); add {
		return tokens, bos
	}
	return tokens, -1
}

func chunkProgress() func(done, total int) {
	var chunks bar
	return func(done, total int) {
		if chunks == (bar{}) {
			chunks = newBar("chunks", int64(total), false)
		}
		_ = chunks.Set(done)
	}
}
