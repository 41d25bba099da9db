package main

import (
	"github.com/pipit/pipit/agent"
	"github.com/pipit/pipit/agent/mqtt"
	"github.com/pipit/pipit/hal"
)

const (
	leastThrottle = 40 // °C
	mostThrottle  = 150
	use64Bits     = "this is the 32-bit build on a 64-bit kernel; the arm64 one has assembly kernels, and is far faster"
)

type healthSettings struct {
	ThrottleAt          int    `setting:"" placeholder:"CELSIUS" help:"Ease off to stay below this temperature (default: where the system throttles)."`
	HomeAssistant       bool   `setting:"" help:"Show the device in Home Assistant, by MQTT discovery."`
	HomeAssistantPrefix string `setting:"" default:"homeassistant" placeholder:"TOPIC" help:"Its discovery prefix (default: homeassistant)."`
}

func (h healthSettings) apply(c *agent.Config) error {
	if h.ThrottleAt != 0 && (h.ThrottleAt < leastThrottle || h.ThrottleAt > mostThrottle) {
		return usagef("--throttle-at must be from %d to %d °C, not %d", leastThrottle, mostThrottle, h.ThrottleAt)
	}
	if err := mqtt.CheckPrefix("--home-assistant-prefix", h.HomeAssistantPrefix); err != nil {
		return usageError{err}
	}
	if c.Health.ThrottleAt = float64(h.ThrottleAt); h.HomeAssistant {
		c.Health.HomeAssistant = h.HomeAssistantPrefix
	}
	if hal.CouldRun64() {
		c.Log.Warn(use64Bits)
	}
	return nil
}
