package main

import (
	"cmp"
	"log/slog"
	"slices"
	"time"

	"github.com/pipit/pipit/agent"
	"github.com/pipit/pipit/agent/mqtt"
	"github.com/pipit/pipit/hal"
	"github.com/pipit/pipit/store"
)

const (
	defaultListen = "127.0.0.1:1883"
	defaultPrefix = "pipit"
	leastResult   = 4096 // holds any failure
	mostResult    = 4 << 20
	leastHistory  = 100
	mostHistory   = 10_000_000
)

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
	Pool []string `setting:"" placeholder:"NAME" help:"Also take jobs sent to this pool. Repeatable; needs --broker."`
	login
	httpSettings
	updateSettings
	healthSettings
	sensorSettings
	MaxResult size          `setting:"" default:"1MB" placeholder:"SIZE" help:"Largest result that the broker carries (default: 1MB)."`
	History   int           `setting:"" default:"${history}" placeholder:"N" help:"Results to remember, so that a repeated id does not run (default: ${history})."`
	Drain     time.Duration `setting:"" default:"20s" placeholder:"TIME" help:"How long accepted jobs may go on after SIGTERM (default: 20s)."`
}

func (c *serveCommand) check() error {
	switch {
	case c.MaxResult < leastResult || c.MaxResult > mostResult:
		return usagef("--max-result must be from 4KiB to 4MiB")
	case c.History < leastHistory || c.History > mostHistory:
		return usagef("--history must be from %d to %d", leastHistory, mostHistory)
	case c.Drain < 0:
		return usagef("--drain must not be negative")
	case len(c.Pool) > 0 && c.Broker == "":
		return mqtt.ErrNoPools
	}
	for _, pool := range c.Pool {
		if err := mqtt.CheckName("--pool", pool); err != nil {
			return usageError{err}
		}
	}
	return nil
}

func (c *serveCommand) Run(a *app) error {
	defer a.catchSignals()()
	topics, err := c.topics(mqtt.Topics{})
	if err != nil {
		return err
	}
	if err := c.check(); err != nil {
		return err
	}
	sensors, err := c.sensors(a.sources.files, topics)
	if err != nil {
		return err
	}
	credentials, err := c.credentials()
	if err != nil {
		return err
	}
	if data, err := a.dataFolder(); err == nil {
		store.ReleaseReserve(data)
	}
	config, err := a.agentConfig(slog.LevelInfo)
	if err != nil {
		return err
	}
	config.Topics, config.MaxResult, config.History, config.Drain = topics, int(c.MaxResult), c.History, c.Drain
	config.Pools, config.Sensors = slices.Compact(slices.Sorted(slices.Values(c.Pool))), sensors
	if err := cmp.Or(c.httpSettings.apply(&config), c.updateSettings.apply(&config), c.healthSettings.apply(&config)); err != nil {
		return err
	}
	link := agent.Link{URL: c.Broker, Listen: cmp.Or(c.Listen, defaultListen), Login: credentials}
	return agent.Serve(a.ctx, config, link, func(e agent.Endpoint) {
		config.Log.Info("online", "broker", e.Broker, "prefix", e.Prefix, "device", e.Device, "kernel", config.Device.Tier.Name(), "data", a.Data)
		_ = a.print(e, "") // an agent does not stop for want of a reader
	})
}
