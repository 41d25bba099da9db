package agent

import (
	"context"
	"errors"
	"math"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/health"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/mqtt"
	"github.com/pipit/pipit/agent/queue"
	"github.com/pipit/pipit/hal"
)

// discoveryFile names the topic on which the device is announced to Home Assistant.
const discoveryFile = "home-assistant.topic"

// HealthConfig says when to ease off, and whom to tell of the device.
type HealthConfig struct {
	ThrottleAt    float64 // °C; 0 takes the system's
	HomeAssistant string  // its discovery prefix; empty for none
}

// vitals is the service's part in the device's health.
type vitals struct {
	board    func() string
	sensors  func() hal.Sensors
	governor *health.Governor
	stirred  mqtt.Signal   // raised when the queue changes
	speed    atomic.Uint64 // tenths of a token a second
}

func (s *service) newVitals() *vitals {
	v := &vitals{board: sync.OnceValue(hal.Board), sensors: sync.OnceValue(hal.FindSensors), stirred: mqtt.NewSignal()}
	v.governor = health.NewGovernor(health.Options{
		Read: func() (hal.Heat, bool) { return v.sensors().Read() }, Limit: s.Health.ThrottleAt,
		Workers: s.Device.Pool, Changed: func() { s.changed.Raise() }, Log: s.Log,
	})
	return v
}

func (s *service) queueChanged() {
	s.changed.Raise()
	s.vitals.stirred.Raise()
}

// govern keeps the device cool until ctx ends.
func (s *service) govern(ctx context.Context) {
	if s.vitals.sensors().Present() {
		s.vitals.governor.Run(ctx, func() bool { _, running := s.queue.Counts(); return running > 0 }, s.vitals.stirred)
	}
}

// supervision returns what a data folder's agent does beside its jobs, once it can take them.
// It is ready without a remote broker, since a boot must not wait for the network.
func (s *service) supervision(stop context.Context, link Link, address broker.Address) func(context.Context) {
	return func(ctx context.Context) {
		if link.URL != "" {
			health.Ready()
		}
		var beside sync.WaitGroup
		defer beside.Wait()
		beside.Go(func() { health.Watchdog(ctx, s.liveness(), s.Log) })
		beside.Go(func() { s.discovery(address).Keep(ctx) })
		select {
		case <-stop.Done():
		case <-ctx.Done():
		}
		health.Stopping(s.Drain)
	}
}

func (s *service) discovery(address broker.Address) mqtt.Discovery {
	return mqtt.Discovery{
		Prefix: s.Health.HomeAssistant, Record: filepath.Join(s.Data, discoveryFile), Topics: s.Topics, Broker: address,
		Board: s.vitals.board(), Version: Version(), HasSensors: s.vitals.sensors().Present(), Log: s.Log,
	}
}

// liveness returns a check that blocks if the queue, the models or the database
// do, and fails if a model holds the threads but has computed nothing since the last.
func (s *service) liveness() func() error {
	pool, before := s.Device.Pool, uint32(0)
	return func() error {
		s.state()
		if pool.TryLock() {
			pool.Unlock()
		} else if pool.Runs() == before {
			return errors.New("a model makes no progress")
		}
		before = pool.Runs()
		return nil
	}
}

// timed notes the speed of each answer, before the queue reports the job's end.
type timed struct {
	queue.Worker
	vitals *vitals
}

func (t timed) Run(ctx context.Context, r job.Request, emit func(job.Event)) (job.Result, error) {
	result, err := t.Worker.Run(ctx, r, emit)
	if result.Answer != nil && result.Timings != nil && result.Timings.GenMS > 0 && result.Usage.CompletionTokens > 1 {
		// The first token comes with the prompt.
		t.vitals.speed.Store(uint64(math.Round(float64(result.Usage.CompletionTokens-1) * 1e4 / float64(result.Timings.GenMS))))
	}
	return result, err
}

func (v *vitals) describe(state *mqtt.State) {
	state.Board, state.Health, state.Speed = v.board(), v.governor.Reported(), float64(v.speed.Load())/10
}
