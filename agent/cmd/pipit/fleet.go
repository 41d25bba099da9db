package main

import (
	"cmp"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/pipit/pipit/agent"
	"github.com/pipit/pipit/agent/mqtt"
)

// remote is the flags of a command that talks to devices.
type remote struct {
	Broker string `setting:"" placeholder:"URL" help:"The broker (default: that of the agent on the data folder, else tcp://${listen})."`
	login
}

func (r remote) client(a *app, n naming) (mqtt.Client, error) {
	var local agent.Endpoint
	if data, err := a.dataFolder(); err == nil && r.Broker == "" {
		local, _ = agent.Find(data)
	}
	topics, err := n.topics(local.Topics)
	if err != nil {
		return mqtt.Client{}, err
	}
	address, err := r.address(cmp.Or(r.Broker, local.Broker, defaultListen))
	return mqtt.Client{Broker: address, Topics: topics, Log: logger(slog.LevelWarn)}, err
}

type fleetCommand struct {
	remote
	Prefix string        `setting:"" placeholder:"TOPIC" help:"First levels of every topic (default: ${prefix})."`
	Wait   time.Duration `default:"500ms" placeholder:"TIME" help:"Stop listening after this long with no new device (default: 500ms)."`
}

func (c *fleetCommand) Run(a *app) error {
	if c.Wait <= 0 {
		return usagef("--wait must be positive")
	}
	client, err := c.client(a, naming{Prefix: c.Prefix})
	if err != nil {
		return err
	}
	members, err := client.Fleet(a.ctx, c.Wait)
	if err != nil {
		return err
	}
	if len(members) == 0 {
		return a.print(members, fmt.Sprintf("No device has published its state under %s/ at %s.\n", client.Topics.Prefix, client.Broker))
	}
	rows := [][]any{{"DEVICE", "STATE", "MEMORY", "RUNNING", "WAITING", "POOLS", "MODELS"}}
	for _, m := range members {
		rows = append(rows, fleetRow(m))
	}
	return a.print(members, table(rows...))
}

func fleetRow(m mqtt.Member) []any {
	state := "offline"
	if m.Online {
		state = "online"
	}
	if m.Duplicate {
		state += ", name in use twice"
	}
	var models []string
	for _, model := range m.Models {
		name := fmt.Sprintf("%s@%d", model.Name, model.Version)
		if model.Loaded != nil {
			name += "*"
		}
		models = append(models, name)
	}
	memory := bytesText(m.Memory.Reserved) + " of " + bytesText(m.Memory.Budget)
	return []any{m.Device, state, memory, m.Queue.Running, m.Queue.Waiting, cell(m.Pools), cell(models)}
}

// cell escapes what a terminal would obey, since anyone at the broker can publish a state.
func cell(names []string) string {
	quoted := strconv.Quote(strings.Join(names, " "))
	return cmp.Or(quoted[1:len(quoted)-1], "-")
}
