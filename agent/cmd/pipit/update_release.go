package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/update"
	"github.com/pipit/pipit/firmware/ota"
	"github.com/pipit/pipit/store"
)

type releaseCommand struct {
	Model    string `arg:"" help:"Stored name, GGUF file, safetensors folder, hf://owner/repo[/file] or ensemble file."`
	Name     string `required:"" help:"The name that jobs will use."`
	Version  int    `required:"" placeholder:"N" help:"Higher than any that the devices have had of that name."`
	Key      string `required:"" placeholder:"FILE" help:"The secret key to sign with."`
	Out      string `required:"" placeholder:"DIR" help:"The folder to write to. It may hold other releases."`
	Quantize string `placeholder:"FORMAT" help:"As for model add."`
	Request  string `placeholder:"FILE" help:"A load request, which says how devices load the model."`
	Tests    string `placeholder:"FILE" help:"Self-tests that each device must pass before it switches."`
}

func (c *releaseCommand) Run(a *app) error {
	packer, err := c.packer()
	if err != nil {
		return err
	}
	key, err := readSecretKey(c.Key)
	if err != nil {
		return err
	}
	defer a.catchSignals()()
	if packer.Scratch, err = scratchIn(c.Out); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(packer.Scratch) }()
	draft, err := c.draft(a, packer)
	if err != nil {
		return err
	}
	bar := progress("cutting into chunks", draft.Size())
	m, err := ota.Folder(c.Out).Write(a.ctx, draft, key, func(bytes int64) { _ = bar.Add64(bytes) })
	if _ = bar.Close(); err != nil {
		return err
	}
	return a.print(map[string]any{"name": m.Name, "version": m.Version, "digest": m.Files[0].Digest, "size": m.Size(), "folder": c.Out},
		fmt.Sprintf("wrote %s (%s) to %s\n", m.Ref(), bytesText(m.Size()), c.Out))
}

func (c *releaseCommand) packer() (p *update.Packer, err error) {
	if err := store.CheckName(c.Name); err != nil {
		return nil, usageError{err}
	}
	if c.Version < 1 || int64(c.Version) > ota.MaxVersion {
		return nil, usagef("--version must be from 1 to %d", ota.MaxVersion)
	}
	p = &update.Packer{Name: c.Name, Version: c.Version}
	if c.Request != "" {
		if p.Load, err = readText(c.Request, job.MaxBytes); err != nil {
			return nil, err
		}
	}
	if c.Tests != "" {
		if p.Tests, err = readText(c.Tests, ota.MaxTestBytes); err != nil {
			return nil, err
		}
	}
	return p, p.Check()
}

// scratchIn uses the output's disk, since the usual place for temporary files may be in RAM.
func scratchIn(dir string) (string, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	return os.MkdirTemp(dir, ".partial-")
}

func (c *releaseCommand) draft(a *app, p *update.Packer) (d ota.Draft, err error) {
	isPath := a.isPath(c.Model)
	var text []byte // of an ensemble
	if isPath {
		text = store.ReadEnsemble(c.Model)
	}
	if text == nil && (isPath || strings.HasPrefix(c.Model, hubScheme)) {
		return c.draftSource(a, p)
	}
	if c.Quantize != "" {
		return d, usagef("--quantize is for a file, a folder or an address; a stored model is released as it is")
	}
	if p.Store, err = a.store(); err != nil {
		return d, err
	}
	if text != nil {
		return p.PackEnsemble(a.ctx, text)
	}
	m, err := a.resolve(c.Model)
	if err != nil {
		return d, err
	}
	return p.Pack(a.ctx, m)
}

// draftSource checks and converts a source as `model add` does, but leaves the data folder alone.
func (c *releaseCommand) draftSource(a *app, p *update.Packer) (d ota.Draft, err error) {
	if p.Store, err = store.Open(p.Scratch); err != nil {
		return d, err
	}
	defer func() { _ = p.Store.Close() }()
	m, err := p.Store.Add(a.ctx, c.Name, c.Model, store.AddOptions{Quantize: c.Quantize, Progress: progress})
	if err != nil {
		return d, err
	}
	return p.Pack(a.ctx, m)
}
