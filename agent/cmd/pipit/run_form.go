package main

import (
	"bytes"

	"github.com/pipit/pipit/agent/job"
)

// answerForm is the flags that constrain an answer.
type answerForm struct {
	Schema string   `xor:"form" placeholder:"FILE" help:"Answer with JSON that this JSON Schema allows; - for standard input."`
	Regex  *string  `xor:"form" placeholder:"PATTERN" help:"Answer with text that this regular expression matches in full."`
	Choice []string `xor:"form" sep:"none" placeholder:"TEXT" help:"Answer with one of these texts; repeat the flag for each."`
}

func (f answerForm) constraint() (*job.Constraint, error) {
	switch {
	case f.Schema != "":
		schema, err := readText(f.Schema, job.MaxTextBytes)
		// Never nil, so that an empty file is refused as a schema.
		return &job.Constraint{JSONSchema: append([]byte{}, bytes.TrimSpace(schema)...)}, err
	case f.Regex != nil || f.Choice != nil:
		return &job.Constraint{Regex: f.Regex, Choice: f.Choice}, nil
	}
	return nil, nil
}
