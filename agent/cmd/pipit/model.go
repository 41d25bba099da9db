package main

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"

	"github.com/pipit/pipit/agent/ensemble"
	"github.com/pipit/pipit/store"
)

type modelCommand struct {
	Add    modelAdd    `cmd:"" help:"Store a model, as the next version of a name."`
	List   modelList   `cmd:"" help:"List the stored models."`
	Show   modelShow   `cmd:"" help:"Print a model's manifest."`
	Rm     modelRemove `cmd:"" help:"Remove name@version, or every version of a name."`
	Export modelExport `cmd:"" help:"Write a model's GGUF file, or an ensemble's JSON."`
	Verify modelVerify `cmd:"" help:"Check a model's file against its digest."`
}

type modelRef struct {
	Model string `arg:"" help:"name or name@version."`
}

type modelAdd struct {
	Name     string `arg:"" help:"The name that jobs will use."`
	Source   string `arg:"" help:"GGUF file, safetensors folder, hf://owner/repo[/file] or ensemble file."`
	Quantize string `placeholder:"FORMAT" help:"q8_0, q4_0 and others, or none (default: keep a GGUF as it is, quantize safetensors)."`
}

func (c *modelAdd) Run(a *app) error {
	if err := store.CheckName(c.Name); err != nil {
		return usageError{err}
	}
	s, err := a.store()
	if err != nil {
		return err
	}
	m, err := a.add(s, c.Name, c.Source, c.Quantize)
	if err != nil {
		return err
	}
	return a.print(m, manifestTable(m))
}

type modelList struct{}

func (*modelList) Run(a *app) error {
	s, err := a.store()
	if err != nil {
		return err
	}
	all, err := s.List(a.ctx)
	if err != nil {
		return err
	}
	rows := [][]any{{"MODEL", "ARCHITECTURE", "QUANTIZATION", "CONTEXT", "SIZE"}}
	for _, m := range all {
		rows = append(rows, []any{marked(m), m.Architecture, m.Quantization, m.Context, bytesText(m.Size)})
	}
	return a.print(append([]store.Manifest{}, all...), table(rows...))
}

type modelShow struct{ modelRef }

func (c *modelShow) Run(a *app) error {
	m, err := a.resolve(c.Model)
	if err != nil {
		return err
	}
	text := manifestTable(m)
	if g, err := a.graph(m.Ref()); err != nil {
		text += fmt.Sprintf("\nIt cannot run: %v\n", err)
	} else if g != nil {
		text += "\n" + graphTable(g)
	}
	return a.print(m, text)
}

func graphTable(g *ensemble.Graph) string {
	inputs, outputs := g.Ports()
	return table([]any{"inputs", strings.Join(inputs, ", ")}, []any{"outputs", strings.Join(outputs, ", ")},
		[]any{"models", strings.Join(g.Models(), ", ")})
}

type modelRemove struct{ modelRef }

func (c *modelRemove) Run(a *app) error {
	s, err := a.store()
	if err != nil {
		return err
	}
	if err := s.Remove(a.ctx, c.Model); err != nil {
		return err
	}
	return a.print(map[string]string{"removed": c.Model}, "removed "+c.Model+"\n")
}

type modelExport struct {
	modelRef
	File string `arg:"" help:"The file to write."`
}

func (c *modelExport) Run(a *app) error {
	m, err := a.resolve(c.Model)
	if err != nil {
		return err
	}
	defer a.catchSignals()()
	if err := a.opened.Export(a.ctx, m.Ref(), c.File); err != nil {
		return err
	}
	return a.print(m, fmt.Sprintf("wrote %s to %s\n", m.Ref(), c.File))
}

// marked returns name@version, and why it is not fit to serve.
func marked(m store.Manifest) string {
	switch {
	case m.Withdrawn:
		return m.Ref() + " (rolled back)"
	case m.Damaged:
		return m.Ref() + " (damaged)"
	}
	return m.Ref()
}

func manifestTable(m store.Manifest) string {
	return table([]any{"model", marked(m)}, []any{"architecture", m.Architecture}, []any{"quantization", m.Quantization},
		[]any{"context", m.Context}, []any{"size", bytesText(m.Size)}, []any{"digest", m.Digest}, []any{"source", m.Source})
}

func table(rows ...[]any) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintf(w, strings.Repeat("%v\t", len(row)-1)+"%v\n", row...)
	}
	_ = w.Flush() // a Builder cannot fail
	return text.String()
}

func bytesText(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
