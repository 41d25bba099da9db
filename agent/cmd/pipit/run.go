package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/pipit/pipit/agent"
	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/models"
	"github.com/pipit/pipit/agent/mqtt"
)

const defaultModel = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"

type runCommand struct {
	Prompt      string  `arg:"" optional:"" help:"The user's turn; - for standard input."`
	Model       string  `setting:"" default:"${model}" placeholder:"MODEL" help:"Stored name, GGUF file, safetensors folder or hf:// address (default: ${model})."`
	MaxTokens   *int32  `placeholder:"N" help:"Most tokens in the answer (default: 512)."`
	Temperature float64 `placeholder:"T" help:"Randomness; 0, the default, always takes the likeliest token."`
	Seed        *uint64 `placeholder:"N" help:"Makes a random answer repeatable."`
	System      string  `xor:"template" placeholder:"TEXT" help:"A system message."`
	Raw         bool    `xor:"template" help:"Skip the chat template, and parse special tokens."`
	Context     *int32  `placeholder:"N" help:"Load the model with this context."`
	answerForm
	mediaFiles
	login
}

func (c *runCommand) Run(a *app) error {
	generate, load, err := c.jobs()
	if err != nil {
		return err
	}
	manifest, err := a.stored(c.modelFor(c.Model))
	if err != nil {
		return err
	}
	generate.Model, load.Model = manifest.Ref(), manifest.Ref()
	generate.Language = c.Language
	if generate, err = valid(withOp(generate, models.OpOf(manifest))); err != nil {
		return err
	}
	generate = generate.Seeded()
	jobs := []job.Request{generate}
	if c.Context != nil {
		jobs = []job.Request{load, generate}
	}
	defer a.catchSignals()()
	// A reader that has gone, such as head, must cancel the job rather than kill us.
	signal.Ignore(syscall.SIGPIPE)
	if client, ok := c.runningAgent(a); ok {
		ctx, gone := context.WithCancelCause(context.Background())
		defer gone(nil)
		go func() {
			agent.AwaitExit(a.Data)
			gone(errors.New("the agent stopped before it had answered"))
		}()
		return converse(ctx, a, client, jobs)
	}
	return privately(a, load, jobs)
}

// jobs returns the prompt's job and the one that loads its model, without the model.
func (c *runCommand) jobs() (generate, load job.Request, err error) {
	if c.Prompt == "-" && c.Schema == "-" {
		return generate, load, usagef("standard input can hold the prompt or the schema, not both")
	}
	text, err := c.text()
	if err != nil {
		return generate, load, err
	}
	generate = job.Request{
		ID: mqtt.NewID(), Op: job.Generate, Prompt: text, Raw: c.Raw, Stream: true,
		MaxTokens: c.MaxTokens, Temperature: c.Temperature, Seed: c.Seed, ImageTiles: c.ImageTiles,
	}
	if generate.Constraint, err = c.constraint(); err != nil {
		return generate, load, err
	}
	if generate.Parts, err = c.parts(text); err != nil {
		return generate, load, err
	} else if generate.Parts != nil {
		generate.Prompt = ""
	}
	if c.System != "" {
		generate.Messages = []job.Message{{Role: "system", Content: c.System}, {Role: "user", Content: generate.Prompt, Parts: generate.Parts}}
		generate.Prompt, generate.Parts = "", nil
	}
	load = job.Request{ID: mqtt.NewID(), Op: job.Load, Model: defaultModel, LoadOptions: job.LoadOptions{Context: c.Context}}
	if job.Or(c.Context, 2) < 2 {
		return generate, load, usagef("--context must be at least 2")
	}
	generate, err = valid(generate) // before a model is fetched
	return generate, load, err
}

func valid(r job.Request) (job.Request, error) {
	if err := r.Validate(); err != nil {
		return r, usageError{errors.New(job.AsError(err).Message)}
	}
	return r, nil
}

func (c *runCommand) text() (string, error) {
	text := c.Prompt
	if text == "-" {
		data, err := readText("-", job.MaxTextBytes)
		if err != nil {
			return "", err
		}
		if text = string(data); !c.Raw {
			text = strings.TrimRight(text, "\r\n")
		}
	}
	switch {
	case text == "" && !c.given():
		return "", usagef("the prompt is empty; give PROMPT, --image or --audio")
	case !utf8.ValidString(text + c.System):
		return "", errors.New("the prompt is not UTF-8; convert it first")
	}
	return text, nil
}

// runningAgent finds the data folder's agent, unless flags ask for what only a
// private one can give.
func (c *runCommand) runningAgent(a *app) (mqtt.Client, bool) {
	endpoint, ok := agent.Find(a.Data)
	if !ok || onCommandLine(a.line, "kernel", "threads", "memory-limit", "kv-cache") {
		return mqtt.Client{}, false
	}
	client := mqtt.Client{Topics: endpoint.Topics, Log: logger(slog.LevelWarn)}
	var err error
	if client.Broker, err = c.address(endpoint.Broker); err == nil {
		err = client.Reach(a.ctx)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "pipit: not using the running agent: %v\n", err)
	}
	return client, err == nil
}

func privately(a *app, load job.Request, jobs []job.Request) error {
	config, err := a.agentConfig(slog.LevelError)
	if err != nil {
		return err
	}
	config.Topics, config.MaxResult = mqtt.Topics{Prefix: defaultPrefix, Device: "private"}, job.MaxBytes
	load.MaxBatchSize = new(int32(1))
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	answered := make(chan error, 1)
	err = agent.ServePrivate(ctx, config, load, func(address broker.Address) {
		go func() {
			answered <- converse(ctx, a, mqtt.Client{Broker: address, Topics: config.Topics, Log: config.Log}, jobs)
			stop()
		}()
	})
	if err != nil {
		return err
	}
	return <-answered
}
