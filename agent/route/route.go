// Package route runs a model on each message of a topic or line of a port, and sends
// the answer to another. docs/routes.md describes a route's table in the config file.
package route

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/pipit/pipit/agent/fill"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/mqtt"
	"github.com/pipit/pipit/hal/serial"
)

const (
	maxRoutes          = 64
	defaultMaxAgeS     = 10
	defaultMinInterval = 0.1
	mostSeconds        = 24 * 3600
	jsonPayload        = "json"
)

// spec is a route's table, but for the fields of its job.
type spec struct {
	Name         string                     `json:"name"`
	FromTopic    string                     `json:"from_topic"`
	FromPort     string                     `json:"from_port"`
	Prefix       string                     `json:"prefix"`
	Payload      string                     `json:"payload"`
	System       string                     `json:"system"`
	Prompt       string                     `json:"prompt"`
	Inputs       map[string]json.RawMessage `json:"inputs"`
	ToTopic      string                     `json:"to_topic"`
	ToPort       string                     `json:"to_port"`
	CRC          bool                       `json:"crc"`
	MaxAgeS      *float64                   `json:"max_age_s"`
	MinIntervalS *float64                   `json:"min_interval_s"`
	Durable      bool                       `json:"durable"`
}

// Route is a valid route.
type Route struct {
	spec
	From, To serial.Address // Path is empty for a topic

	settings            job.Request
	prompt, output      fill.Template
	inputs              map[string]fill.Template // those that are texts
	fields              []string                 // of the prompt and the inputs
	maxAge, minInterval time.Duration
}

// Error is a fault in a route's table.
type Error struct {
	Route int    // its index
	Key   string // dotted; empty if no one key is at fault
	error
}

func faultAt(key, format string, args ...any) error {
	return Error{Key: key, error: fmt.Errorf(format, args...)}
}

func (r *Route) isMedia() bool {
	return r.Payload == job.ImageModality || r.Payload == job.AudioModality
}

// prepare checks the spec, and derives the rest from it.
func (r *Route) prepare() error {
	r.Payload = cmp.Or(r.Payload, job.TextModality)
	for _, step := range []func() error{r.checkForm, r.preparePorts, r.prepareTimes, r.prepareJob, r.prepareTopics} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (r *Route) checkForm() error {
	switch err := mqtt.CheckName(`"name"`, r.Name); {
	case err != nil:
		return faultAt("name", "%w", err)
	case (r.FromTopic == "") == (r.FromPort == ""):
		return faultAt("from_port", `it needs one of "from_topic" and "from_port"`)
	case (r.ToTopic == "") == (r.ToPort == ""):
		return faultAt("to_port", `it needs one of "to_topic" and "to_port"`)
	case r.Payload != job.TextModality && r.Payload != jsonPayload && !r.isMedia():
		return faultAt("payload", `"payload" must be text, json, image or audio, not %.40q`, r.Payload)
	case r.Prefix != "" && r.FromPort == "":
		return faultAt("prefix", `"prefix" picks lines of "from_port"; a constraint's prefix goes inside "constraint"`)
	case r.CRC && r.FromPort+r.ToPort == "":
		return faultAt("crc", `"crc" is for a route with a port`)
	}
	return nil
}

func (r *Route) preparePorts() (err error) {
	if r.From, err = port("from_port", r.FromPort); err == nil {
		r.To, err = port("to_port", r.ToPort)
	}
	return err
}

func port(key, text string) (serial.Address, error) {
	a, err := serial.ParseAddress(text)
	if err != nil && text != "" {
		return a, faultAt(key, "%w", err)
	}
	return a, nil
}

func (r *Route) prepareTimes() (err error) {
	if r.Durable && r.MaxAgeS != nil {
		return faultAt("max_age_s", `a durable route delivers every answer, however late; remove "max_age_s" or "durable"`)
	}
	if r.maxAge, err = seconds("max_age_s", job.Or(r.MaxAgeS, defaultMaxAgeS), 0.001); err == nil {
		r.minInterval, err = seconds("min_interval_s", job.Or(r.MinIntervalS, defaultMinInterval), 0)
	}
	return err
}

func seconds(key string, value, least float64) (time.Duration, error) {
	if value < least || value > mostSeconds {
		return 0, faultAt(key, "%q must be from %v to %d, not %v", key, least, mostSeconds, value)
	}
	return time.Duration(value * float64(time.Second)), nil
}

// CheckShared reports a route whose lines could not be told from the jobs on its port.
func (r *Route) CheckShared() error {
	if r.Prefix == "" || strings.HasPrefix(r.Prefix, "{") {
		return fmt.Errorf(`route %q: %s also carries jobs, so the route needs a "prefix" that starts its lines, such as "T:"`, r.Name, r.From.Path)
	}
	return nil
}
