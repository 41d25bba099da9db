package agent

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/mqtt"
	"github.com/pipit/pipit/agent/route"
	jobs "github.com/pipit/pipit/agent/serial"
	"github.com/pipit/pipit/firmware/link"
	"github.com/pipit/pipit/hal/serial"
)

const (
	portBytes   = 3 * link.MaxLine // a line as it grows, and its copy
	routeBytes  = 1 << 20          // two connections, and the messages that they are reading
	sensorsWait = 3 * time.Second  // for routes to connect at the start, and for replies to leave at the end
)

// Sensors are the serial ports and the routes.
type Sensors struct {
	Ports  []serial.Address // all that are used, each once and with its baud rate
	Jobs   []string         // the paths of those that carry jobs
	Routes []*route.Route
}

// NewSensors checks that job ports and routes go together. baud is for a port that states none.
func NewSensors(jobPorts []serial.Address, baud int, routes []*route.Route, topics mqtt.Topics) (Sensors, error) {
	s, named := Sensors{Routes: routes}, slices.Clone(jobPorts)
	for _, a := range jobPorts {
		s.Jobs = append(s.Jobs, a.Path)
	}
	for _, r := range routes {
		err := r.CheckTopics(topics)
		if err == nil && slices.Contains(s.Jobs, r.From.Path) {
			err = r.CheckShared()
		}
		if err != nil {
			return s, err
		}
		named = append(named, r.From, r.To)
	}
	return s, s.addPorts(named, baud)
}

func (s *Sensors) addPorts(named []serial.Address, baud int) error {
	slices.SortStableFunc(named, func(a, b serial.Address) int { return cmp.Compare(b.Baud, a.Baud) }) // stated rates first
	for _, a := range named {
		switch at := slices.IndexFunc(s.Ports, func(p serial.Address) bool { return p.Path == a.Path }); {
		case a.Path == "":
		case at < 0:
			s.Ports = append(s.Ports, serial.Address{Path: a.Path, Baud: cmp.Or(a.Baud, baud)})
		case a.Baud != 0 && a.Baud != s.Ports[at].Baud:
			return fmt.Errorf("%s is given both %d and %d baud; keep one", a.Path, a.Baud, s.Ports[at].Baud)
		}
	}
	return nil
}

// wiring is the running Sensors.
type wiring struct {
	ports  map[string]*link.Port
	routes []*route.Worker
	jobs   *jobs.Adapter
}

// startSensors stops the routes as ctx ends. Ports stay open while the queue drains.
func (s *service) startSensors(ctx context.Context, address broker.Address) (stop func()) {
	w := &s.wiring
	w.ports, w.jobs = map[string]*link.Port{}, &jobs.Adapter{Runner: s.runner, Memory: s.models, Log: s.Log}
	for _, a := range s.Sensors.Ports {
		w.ports[a.Path] = link.NewPort(a)
	}
	s.models.Count(int64(len(w.ports))*portBytes + int64(len(s.Sensors.Routes))*routeBytes)
	routing, stopRoutes := context.WithCancel(ctx)
	o := route.Options{Runner: s.runner, Memory: s.models, Journal: s.journal, Broker: address, Topics: s.Topics, Ports: w.ports, Log: s.Log}
	for _, r := range s.Sensors.Routes {
		w.routes = append(w.routes, route.Start(routing, r, o))
	}
	closePorts := s.servePorts()
	return func() {
		stopRoutes()
		w.jobs.Flush(sensorsWait)
		closePorts()
		for _, r := range w.routes {
			r.Wait()
		}
	}
}

func (s *service) servePorts() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	for path, port := range s.wiring.ports {
		begin := func(session *link.Session) link.Handler {
			return s.wiring.handler(session, path, slices.Contains(s.Sensors.Jobs, path))
		}
		serving.Go(func() { port.Serve(ctx, s.Log, begin) })
	}
	return func() { cancel(); serving.Wait() }
}

// handler gives a line to each route that takes it. Only a line that none takes can be a job.
func (w *wiring) handler(session *link.Session, path string, takesJobs bool) link.Handler {
	other := func(link.Line) bool { return false }
	if takesJobs {
		other = w.jobs.Begin(session)
	}
	return func(line link.Line) (taken bool) {
		for _, r := range w.routes {
			taken = r.From.Path == path && r.Hear(line) || taken
		}
		return taken || other(line)
	}
}

// await lets the ports open and the routes subscribe, so that input sent once the device is online is heard.
func (w *wiring) await() {
	ready := make(chan struct{})
	go func() {
		defer close(ready)
		for _, port := range w.ports {
			<-port.Tried()
		}
		for _, r := range w.routes {
			r.AwaitBroker()
		}
	}()
	select {
	case <-ready:
	case <-time.After(sensorsWait):
	}
}

func (w *wiring) states() (states []mqtt.RouteState) {
	for _, r := range w.routes {
		states = append(states, r.State())
	}
	return states
}
