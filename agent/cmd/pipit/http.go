package main

import "github.com/pipit/pipit/agent"

type httpSettings struct{}

func (httpSettings) apply(*agent.Config) error { return nil }
