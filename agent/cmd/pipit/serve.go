package main

import (
	"cmp"
	"log/slog"

	"github.com/pipit/pipit/agent"
	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/mqtt"
	"github.com/pipit/pipit/hal"
)

const (
	defaultListen = "127.0.0.1:1883"
	defaultPrefix = "pipit"
	leastResult   = 4096 // holds any failure
)

type login struct {
	Username string `setting:"" placeholder:"NAME" help:"User name at the broker."`
	Password string `setting:"" placeholder:"TEXT" help:"Its password. Prefer PIPIT_PASSWORD: other users can see flags."`
}

type naming struct {
	Device string `setting:"" placeholder:"NAME" help:"The device's name in topics (default: this one's)."`
	Prefix string `setting:"" placeholder:"TOPIC" help:"First levels of every topic (default: ${prefix})."`
}

// topics fills in what is not given from fallback, and then from the defaults.
func (n naming) topics(fallback mqtt.Topics) (mqtt.Topics, error) {
	t := mqtt.Topics{Prefix: cmp.Or(n.Prefix, fallback.Prefix, defaultPrefix), Device: cmp.Or(n.Device, fallback.Device, hal.DeviceName())}
	if err := t.Check(); err != nil {
		return t, usageError{err}
	}
	return t, nil
}

type serveCommand struct {
	Broker string `setting:"" xor:"broker" placeholder:"URL" help:"Use this broker: tcp://, tls://, ws:// or wss://."`
	Listen string `setting:"" xor:"broker" placeholder:"ADDR" help:"Embed a broker here (default: ${listen})."`
	naming
	login
	httpSettings
	updateSettings
	MaxResult size `setting:"" default:"1MB" placeholder:"SIZE" help:"Largest result that the broker carries (default: 1MB)."`
}

func (c *serveCommand) Run(a *app) error {
	defer a.catchSignals()()
	topics, err := c.topics(mqtt.Topics{})
	if err != nil {
		return err
	}
	if c.MaxResult < leastResult || c.MaxResult > broker.EmbeddedMaxPayload/2 {
		return usagef("--max-result must be from 4KiB to 4MiB")
	}
	config, err := a.agentConfig(slog.LevelInfo)
	if err != nil {
		return err
	}
	config.Topics, config.MaxResult = topics, int(c.MaxResult)
	if err := cmp.Or(c.httpSettings.apply(&config), c.updateSettings.apply(&config)); err != nil {
		return err
	}
	link := agent.Link{URL: c.Broker, Listen: cmp.Or(c.Listen, defaultListen), Login: broker.Credentials(c.login)}
	return agent.Serve(a.ctx, config, link, func(e agent.Endpoint) {
		config.Log.Info("online", "broker", e.Broker, "prefix", e.Prefix, "device", e.Device, "kernel", config.Device.Tier.Name(), "data", a.Data)
		_ = a.print(e, "") // an agent does not stop for want of a reader
	})
}
