package mqtt

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/job"
)

const maxBirthBytes = 64

// Discovery shows a device in Home Assistant, whose entities read the state topic.
type Discovery struct {
	Prefix         string // Home Assistant's; empty takes the device out of it
	Record         string // a file that keeps the announcement's topic, so that it can be withdrawn
	Topics         Topics
	Broker         broker.Address
	Board, Version string
	HasSensors     bool
	Log            *slog.Logger
}

// Keep keeps the device announced until ctx ends, or returns once it is withdrawn.
// It has its own connection, so that a broker which objects cannot disturb the jobs.
func (d Discovery) Keep(ctx context.Context) {
	if d.Prefix == "" && d.recorded() == "" {
		return
	}
	born := NewSignal()
	err := broker.Keep(ctx, broker.Options{
		Address: d.Broker, ClientID: d.Topics.clientID("discovery"), Patient: true, MaxPayload: maxBirthBytes,
		Handle: func(m broker.Message, ack func()) {
			if ack(); string(m.Payload) == "online" && !m.Retain {
				born.Raise()
			}
		},
	}, d.Log.With("for", "Home Assistant"), func(ctx context.Context, c *broker.Conn) error { return d.session(ctx, c, born) })
	if err != nil && ctx.Err() == nil {
		d.Log.Error("cannot announce the device to Home Assistant", "error", err)
	}
}

func (d Discovery) session(ctx context.Context, c *broker.Conn, born Signal) error {
	if err := d.withdraw(ctx, c); err != nil || d.Prefix == "" {
		return err
	}
	if d.recorded() == "" {
		if err := os.WriteFile(d.Record, []byte(d.topic()), 0o660); err != nil {
			return err
		}
	}
	err := c.Subscribe(ctx, d.Prefix+"/status", 0)
	for err == nil {
		if err = c.Publish(ctx, broker.Message{Topic: d.topic(), Payload: d.config(), Retain: true}); err == nil {
			err = c.Await(ctx, born)
		}
	}
	return err
}

// withdraw clears an announcement made under other settings, at which Home Assistant removes the device.
func (d Discovery) withdraw(ctx context.Context, c *broker.Conn) error {
	old := d.recorded()
	if old == "" || old == d.topic() {
		return nil
	}
	if err := c.Publish(ctx, broker.Message{Topic: old, Retain: true}); err != nil {
		return err
	}
	return os.Remove(d.Record)
}

func (d Discovery) recorded() string {
	topic, _ := os.ReadFile(d.Record) // absent until the first announcement
	return strings.TrimSpace(string(topic))
}

func (d Discovery) id() string { return d.Topics.clientID("") }

// topic has the device's name as a level, for access rules. Home Assistant allows no dots there.
func (d Discovery) topic() string {
	return fmt.Sprintf("%s/device/%s/%s/config", d.Prefix, strings.ReplaceAll(d.Topics.Device, ".", "_"), d.id())
}

// An entity is a sensor, as Home Assistant's MQTT integration describes one.
type entity struct {
	Platform    string `json:"platform"`
	Name        string `json:"name"`
	UniqueID    string `json:"unique_id"`
	Template    string `json:"value_template"`
	Unit        string `json:"unit_of_measurement,omitempty"`
	DeviceClass string `json:"device_class,omitempty"`
	StateClass  string `json:"state_class,omitempty"`
}

func (d Discovery) config() []byte {
	device := map[string]any{"identifiers": []string{d.id()}, "name": d.Topics.Device, "sw_version": d.Version}
	if d.Board != "" {
		device["model"] = d.Board
	}
	return job.Encode(map[string]any{
		"device": device, "origin": map[string]string{"name": "pipit", "sw_version": d.Version},
		"state_topic": d.Topics.state(), "components": d.entities(),
		"availability": []map[string]string{{"topic": d.Topics.state(), "value_template": "{{ 'online' if value_json.online else 'offline' }}"}},
	})
}

// entities yield None for what the state lacks, which Home Assistant shows as unknown.
// It refuses a text of over 255 characters.
func (d Discovery) entities() map[string]entity {
	all := map[string]entity{
		"model": {Name: "Model", Template: "((value_json.models or []) | selectattr('loaded', 'defined') | map(attribute='name') | join(', '))[:255] or 'nothing loaded'"},
		"queue": {Name: "Queue", Template: "value_json.queue.waiting + value_json.queue.running", Unit: "jobs"},
		"speed": {Name: "Speed", Template: "value_json.get('tokens_per_s')", Unit: "tokens/s"},
	}
	if d.HasSensors {
		flag := "('ON' if value_json.health.%s else 'OFF') if 'health' in value_json else None"
		all["temperature"] = entity{Name: "Temperature", Template: "value_json.get('health', {}).get('temperature_c')", Unit: "°C", DeviceClass: "temperature"}
		all["throttled"] = entity{Name: "Throttled", Template: fmt.Sprintf(flag, "throttled"), DeviceClass: "problem"}
		all["easing"] = entity{Name: "Easing off", Template: fmt.Sprintf(flag, "easing"), DeviceClass: "problem"}
	}
	for key, e := range all {
		e.Platform, e.UniqueID, e.Template = "sensor", d.id()+"_"+key, "{{ "+e.Template+" }}"
		if e.DeviceClass == "problem" {
			e.Platform = "binary_sensor"
		}
		if e.Unit != "" {
			e.StateClass = "measurement"
		}
		all[key] = e
	}
	return all
}
