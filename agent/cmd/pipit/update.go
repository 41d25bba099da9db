package main

import "github.com/pipit/pipit/agent"

type updateCommands struct{}

type updateSettings struct{}

func (updateSettings) apply(*agent.Config) error { return nil }
