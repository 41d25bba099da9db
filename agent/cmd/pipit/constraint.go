package main

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/pipit/pipit/agent/reply"
	"github.com/pipit/pipit/quant/constrain"
)

type constraintCommand struct {
	Check constraintCheckCommand `cmd:"" help:"Tell for each JSON line on standard input whether a schema's constraint lets it through."`
}

type constraintCheckCommand struct {
	Schema string `required:"" placeholder:"FILE" help:"The JSON Schema."`
	Model  string `placeholder:"MODEL" help:"Use this model's tokens (default: single bytes)."`
}

func (c *constraintCheckCommand) Run(a *app) error {
	if c.Schema == "-" {
		return usagef("--schema must be a file, since the values come on standard input")
	}
	schema, err := readText(c.Schema, maxInputBytes)
	if err != nil {
		return err
	}
	tokens, err := c.tokens(a)
	if err != nil {
		return err
	}
	constraint, err := constrain.NewVocabulary(tokens, tokens.Size()).Constraint("json_schema", "", func() (constrain.Expr, error) {
		return constrain.FullBudget().Schema(schema)
	})
	if err != nil {
		return reply.Explain(err)
	}
	input, err := readText("-", maxInputBytes)
	if err != nil {
		return err
	}
	return checkLines(a, constraint, tokens, input)
}

func (c *constraintCheckCommand) tokens(a *app) (constrain.Tokens, error) {
	if c.Model == "" {
		return constrain.Bytes{}, nil
	}
	return a.tokenizer(c.Model)
}

func checkLines(a *app, constraint constrain.Constraint, tokens constrain.Tokens, input []byte) error {
	accepted, number := []bool{}, 0
	var text strings.Builder
	for line := range bytes.Lines(input) {
		if number++; len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		ok, err := constrain.AcceptsJSON(constraint, tokens, line)
		if err != nil {
			return reply.Explain(fmt.Errorf("line %d: %w", number, err))
		}
		accepted = append(accepted, ok)
		fmt.Fprintln(&text, ok)
	}
	return a.print(map[string][]bool{"accepted": accepted}, text.String())
}
