package main

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/pipit/pipit/agent"
	"github.com/pipit/pipit/agent/mqtt"
	"github.com/pipit/pipit/firmware/ota"
)

const (
	maxGroups = 16
	leastRate = 1000 // bytes a second
)

type updateCommands struct {
	Keygen  keygenCommand  `cmd:"" help:"Make a key pair for signing releases."`
	Release releaseCommand `cmd:"" help:"Write a signed release of a model, for any static file server."`
	Rollout rolloutCommand `cmd:"" help:"Offer a release to a device or a group, and follow it."`
}

type updateSettings struct {
	Trust      []string      `setting:"" placeholder:"PUBKEY_FILE" help:"Install releases that this key has signed. Without one, updates are off."`
	Group      []string      `setting:"" placeholder:"NAME" help:"Also take the releases for this group."`
	UpdateDir  string        `setting:"" placeholder:"DIR" help:"Install the releases that appear in this folder, such as a USB stick."`
	UpdateHost []string      `setting:"" placeholder:"HOST" help:"Fetch releases only from this server (default: any)."`
	UpdateRate size          `setting:"" placeholder:"SIZE" help:"Most bytes a second for fetching releases (default: no limit)."`
	Probation  time.Duration `setting:"" default:"10m" placeholder:"TIME" help:"How long a new version must run before crashes no longer roll it back (default: 10m)."`
}

func (s updateSettings) apply(c *agent.Config) error {
	if err := s.check(); err != nil {
		return usageError{err}
	}
	c.Updates = agent.UpdateConfig{
		Groups: s.Group, Folder: ota.Folder(s.UpdateDir), Hosts: s.UpdateHost, Rate: int64(s.UpdateRate), Probation: s.Probation,
	}
	for _, path := range s.Trust {
		key, err := readPublicKey(path)
		if err != nil {
			return fmt.Errorf("--trust: %w", err)
		}
		c.Updates.Keys = append(c.Updates.Keys, key)
	}
	return nil
}

func (s updateSettings) check() error {
	switch {
	case len(s.Group) > maxGroups:
		return fmt.Errorf("a device can be in up to %d groups", maxGroups)
	case s.UpdateRate != 0 && s.UpdateRate < leastRate:
		return fmt.Errorf("--update-rate must be at least %d bytes a second", leastRate)
	case s.Probation < 0:
		return errors.New("--probation must not be negative")
	case s.UpdateDir != "" && len(s.Trust) == 0:
		return errors.New("--update-dir needs --trust, since only signed releases are installed")
	}
	for _, host := range s.UpdateHost {
		if strings.ContainsAny(host, "/@") || (strings.Contains(host, ":") && net.ParseIP(host) == nil) {
			return errors.New("--update-host must be a name or an address alone, such as models.example.com")
		}
	}
	for _, group := range s.Group {
		if err := mqtt.CheckName("--group", group); err != nil {
			return err
		}
	}
	return nil
}
