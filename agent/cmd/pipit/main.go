// Pipit runs language models on edge devices and takes jobs over MQTT.
// docs/commands.md describes its commands.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/pipit/pipit/agent"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/hal"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/store"
)

const (
	exitFailed = 1
	exitUsage  = 2
	maxThreads = 1024
)

// A flag with the tag "setting" may also come from a variable or the file; see settings.go.
type commandLine struct {
	globals

	Run    runCommand    `cmd:"" help:"Answer a prompt, fetching the model if needed."`
	Serve  serveCommand  `cmd:"" help:"Run the agent."`
	Submit submitCommand `cmd:"" help:"Send jobs to a device or a pool and print their results."`
	Fleet  fleetCommand  `cmd:"" help:"List the devices at a broker."`
	Model  modelCommand  `cmd:"" help:"Manage the stored models."`
	Check  checkCommand  `cmd:"" help:"Tell whether a model would load, and in how much memory."`
	updateCommands
	Constraint constraintCommand `cmd:"" help:"Try a constraint without running a model."`
	Info       infoCommand       `cmd:"" help:"Describe this device and its kernels."`
	Doctor     doctorCommand     `cmd:"" help:"Check the settings, broker, permissions, clock, disk and ports."`
	Selftest   selftestCommand   `cmd:"" help:"Check the kernels against the reference."`
	Bench      benchCommand      `cmd:"" help:"Measure a model's speed."`
	Tokenize   tokenizeCommand   `cmd:"" help:"Turn standard input into token ids."`
	Perplexity perplexityCommand `cmd:"" help:"Measure a model's perplexity on a text."`
	Completion completionCommand `cmd:"" help:"Print a shell's completion script."`
}

type globals struct {
	Config      string `placeholder:"FILE" help:"TOML file of settings."`
	Data        string `setting:"" placeholder:"DIR" help:"Data folder (default: the packaged service's for its group, else ~/.local/share/pipit)."`
	Kernel      string `setting:"" placeholder:"TIER" help:"Force avx2, neon-dot, neon or go."`
	Threads     int    `setting:"" placeholder:"N" help:"Threads (default: one for each usable core)."`
	MemoryLimit size   `setting:"" placeholder:"SIZE" help:"Most memory for the whole process, such as 1.5GiB."`
	KVCache     string `name:"kv-cache" setting:"" enum:"int8,f16" default:"int8" placeholder:"FORM" help:"Keep keys and values as int8 (the default) or f16."`
	JSON        bool   `name:"json" help:"Print one JSON value."`
}

// app is what a command's Run method gets.
type app struct {
	globals
	ctx     context.Context // see catchSignals
	line    *kong.Context
	sources settings
	opened  *store.Store
	printed bool // the JSON value
}

// A usageError is a wrong command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func main() {
	a := &app{ctx: context.Background()}
	err := a.execute(os.Args[1:])
	if a.opened != nil {
		err = errors.Join(err, a.opened.Close())
	}
	if err != nil {
		os.Exit(a.report(err))
	}
}

// catchSignals makes the next SIGINT or SIGTERM end a.ctx, not the process,
// until the returned function is called. A second signal still kills.
func (a *app) catchSignals() (restore func()) {
	outer := a.ctx
	ctx, stop := signal.NotifyContext(outer, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	a.ctx = ctx
	return func() { stop(); a.ctx = outer }
}

func (a *app) execute(args []string) (err error) {
	var line commandLine
	if a.line, err = newParser(&line, &a.sources).Parse(args); err != nil {
		return usageError{a.sources.locate(err)}
	}
	a.globals = line.globals
	if a.Threads < 0 || a.Threads > maxThreads {
		return usagef("--threads must be from 1 to %d, not %d", maxThreads, a.Threads)
	}
	return a.sources.locate(a.line.Run(a))
}

func newParser(line *commandLine, sources *settings) *kong.Kong {
	return kong.Must(line, kong.Name("pipit"), kong.Resolvers(sources), kong.Bind(sources),
		kong.Vars{"model": defaultModel, "listen": defaultListen, "prefix": defaultPrefix, "history": fmt.Sprint(store.DefaultHistory)},
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.Description("Runs language models on edge devices, and takes jobs over MQTT.\n\n"+
			"Settings come from flags, then PIPIT_* variables, then a TOML file."))
}

// report prints an error and returns the exit status.
func (a *app) report(err error) int {
	if _, ok := errors.AsType[usageError](err); ok {
		fmt.Fprintf(os.Stderr, "pipit: %v (see --help)\n", err)
		return exitUsage
	}
	fmt.Fprintln(os.Stderr, "pipit:", err)
	if a.JSON && !a.printed {
		_ = a.print(map[string]*job.Error{"error": coded(err)}, "") // it is on stderr already
	}
	return exitFailed
}

func coded(err error) *job.Error {
	if e, ok := errors.AsType[*job.Error](err); ok {
		return e
	}
	if errors.Is(err, store.ErrUnknownModel) {
		return job.Errorf(job.UnknownModel, "%v", err)
	}
	return job.Errorf("failed", "%v", err)
}

// print writes a command's outcome: value with --json, else text.
func (a *app) print(value any, text string) error {
	if a.JSON {
		a.printed, text = true, string(job.Encode(value))+"\n"
	}
	_, err := io.WriteString(os.Stdout, text)
	return err
}

// store opens the data folder at first use, so that commands on plain files need none.
func (a *app) store() (*store.Store, error) {
	if a.opened != nil {
		return a.opened, nil
	}
	dir, err := a.dataFolder()
	if err != nil {
		return nil, err
	}
	a.opened, err = store.Open(dir)
	return a.opened, err
}

// device starts the workers, which last as long as the process.
func (a *app) device() (load.Device, error) {
	tier, err := kernel.Select(a.Kernel)
	if err != nil {
		return load.Device{}, err
	}
	return load.Device{
		Tier: tier, Pool: kernel.NewPool(a.Threads), KVCache: a.KVCache, Limit: int64(a.MemoryLimit),
		Memory: load.HostMemory, Contiguous: hal.LargestMapping,
	}, nil
}

func (a *app) agentConfig(level slog.Level) (c agent.Config, err error) {
	c.Log = logger(level)
	if c.Device, err = a.device(); err != nil {
		return c, err
	}
	c.Store, err = a.store()
	c.Data = a.Data
	return c, err
}

func logger(level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
}
