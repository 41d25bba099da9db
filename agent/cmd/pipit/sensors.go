package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/pipit/pipit/agent"
	"github.com/pipit/pipit/agent/mqtt"
	"github.com/pipit/pipit/agent/route"
	"github.com/pipit/pipit/hal/serial"
)

const routeKey = "route"

type sensorSettings struct {
	Serial []string `setting:"" placeholder:"PATH" help:"Also take jobs from this serial port; PATH@BAUD sets its rate. Repeatable."`
	Baud   int      `setting:"" default:"115200" placeholder:"N" help:"Baud rate of the ports that state none (default: 115200)."`
}

// sensors takes its routes from the first file that has any.
func (s sensorSettings) sensors(files []configFile, topics mqtt.Topics) (sensors agent.Sensors, err error) {
	if s.Baud < serial.MinBaud || s.Baud > serial.MaxBaud {
		return sensors, usagef("--baud must be from %d to %d, not %d", serial.MinBaud, serial.MaxBaud, s.Baud)
	}
	ports := make([]serial.Address, len(s.Serial))
	for i, text := range s.Serial {
		if ports[i], err = serial.ParseAddress(text); err != nil {
			return sensors, usagef("--serial: %w", err)
		}
	}
	var routes []*route.Route
	for _, f := range files {
		if routes = f.routes; len(routes) > 0 {
			break
		}
	}
	if sensors, err = agent.NewSensors(ports, s.Baud, routes, topics); err != nil {
		return sensors, usageError{err}
	}
	return sensors, nil
}

func (f *configFile) setRoutes(value any) (err error) {
	list, ok := value.([]any)
	tables := make([]map[string]any, len(list))
	for i := 0; ok && i < len(list); i++ {
		tables[i], ok = list[i].(map[string]any)
	}
	if !ok {
		return fmt.Errorf("%s: each route starts with [[route]], in double brackets", f.place(routeKey))
	}
	f.routes, err = route.Parse(tables)
	if fault, ok := errors.AsType[route.Error](err); ok {
		path := flagName(fmt.Sprintf("%s.%d.%s", routeKey, fault.Route, fault.Key))
		for f.lines[path] == 0 && path != routeKey { // to the table that holds the key, or lacks it
			path = path[:strings.LastIndex(path, ".")]
		}
		return fmt.Errorf("%s: %w", f.place(path), err)
	}
	return err
}
