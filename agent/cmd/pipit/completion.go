package main

import (
	_ "embed"
	"slices"
	"strings"
	"text/template"

	"github.com/alecthomas/kong"
)

//go:embed completion.tmpl
var completionTemplates string

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

// A menu is what may follow a command.
type menu struct {
	Path     string // as in "pipit model add"
	Commands []choice
	Flags    []choice
	Values   []string // of its argument, if they are few; else that may be a file
}

type choice struct {
	Name, Help string
	TakesValue bool
	Values     []string // if they are few
	Files      bool
}

func (c *completionCommand) Run(a *app) error {
	scripts := template.Must(template.New("").Funcs(template.FuncMap{"join": strings.Join, "quote": shellQuote}).Parse(completionTemplates))
	var script strings.Builder
	if err := scripts.ExecuteTemplate(&script, c.Shell, menus(a.line.Model.Node, "pipit")); err != nil {
		return err
	}
	return a.print(map[string]string{"script": script.String()}, script.String())
}

func menus(node *kong.Node, path string) []menu {
	m, below := menu{Path: path}, []menu{}
	for _, flag := range slices.Concat(node.AllFlags(true)...) {
		m.Flags = append(m.Flags, flagChoice(flag))
	}
	for _, argument := range node.Positional {
		m.Values = append(m.Values, enumValues(argument)...)
	}
	for _, child := range node.Children {
		m.Commands = append(m.Commands, choice{Name: child.Name, Help: child.Help})
		below = append(below, menus(child, path+" "+child.Name)...)
	}
	return append([]menu{m}, below...)
}

func flagChoice(flag *kong.Flag) choice {
	kind := flag.PlaceHolder
	return choice{
		Name: flag.Name, Help: flag.Help, TakesValue: !flag.IsBool(), Values: enumValues(flag.Value),
		Files: strings.HasSuffix(kind, "FILE") || slices.Contains([]string{"DIR", "PATH", "MODEL"}, kind),
	}
}

func enumValues(v *kong.Value) []string {
	return strings.FieldsFunc(v.Enum, func(r rune) bool { return r == ',' })
}

// shellQuote suits all three shells, for a text without backslashes.
func shellQuote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
