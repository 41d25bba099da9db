package mqtt

import (
	"bytes"
	"context"
	"math"
	"time"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/health"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/firmware/ota"
	"github.com/pipit/pipit/hal"
)

const (
	stateGap  = 200 * time.Millisecond // least time between two publications
	statePoll = time.Second            // other processes change the store unannounced
)

// State is what a device says of itself.
type State struct {
	Online    bool         `json:"online"`
	BootID    string       `json:"boot_id"`
	Version   string       `json:"version"`
	Kernel    string       `json:"kernel"`
	Memory    MemoryState  `json:"memory"`
	Disk      hal.Disk     `json:"disk"`
	Models    []ModelState `json:"models"`
	Queue     QueueState   `json:"queue"`
	Pools     []string     `json:"pools,omitempty"`
	Duplicate bool         `json:"duplicate,omitempty"` // another agent has this name
	Groups    []string     `json:"groups,omitempty"`
	Updates   []ota.Status `json:"updates,omitempty"`
	Routes    []RouteState `json:"routes,omitempty"`

	Board  string         `json:"board,omitempty"`
	Health *health.Status `json:"health,omitempty"`
	Speed  float64        `json:"tokens_per_s,omitempty"` // of the last answer
}

// MemoryState is the device's memory and the agent's part in it, in bytes.
type MemoryState struct {
	hal.Memory
	Resident int64 `json:"resident"`
	Limit    int64 `json:"limit,omitempty"`
	Budget   int64 `json:"budget"`   // the most that the process may need
	Reserved int64 `json:"reserved"` // what it needs with its models and jobs
}

// ModelState is a stored model.
type ModelState struct {
	job.Model
	Size   int64      `json:"size"`
	Loaded *job.Shape `json:"loaded,omitempty"`
}

// QueueState counts unfinished jobs.
type QueueState struct {
	Waiting int `json:"waiting"`
	Running int `json:"running"`
}

// report publishes the state, and again when the models or the queue change.
// Memory and disk figures only ride along, or an idle device would never be quiet.
//
// A state that has lasted goes out once more. NATS looks up retained messages
// before it starts a subscription, so whoever subscribes during a publication
// gets the state before it, or none, and would hear nothing until the next.
func (a *Adapter) report(ctx context.Context, c *broker.Conn) error {
	var last []byte
	var since time.Time
	for repeated := false; ctx.Err() == nil; pause(ctx, statePoll, a.o.Changed) {
		s := a.state()
		s.Online = true
		gist := job.Encode(s)
		same := bytes.Equal(gist, last)
		if same && (repeated || time.Since(since) < statePoll) {
			continue
		}
		if err := c.Publish(ctx, a.message(s)); err != nil {
			return err
		}
		a.twins.announced(s.BootID)
		last, since, repeated = gist, time.Now(), same
		pause(ctx, stateGap, nil)
	}
	return context.Cause(ctx)
}

func (a *Adapter) state() State {
	s := a.o.State()
	s.Pools, s.Duplicate = a.o.Pools, a.twins.present()
	return s
}

func pause(ctx context.Context, limit time.Duration, until <-chan struct{}) {
	select {
	case <-time.After(limit):
	case <-until:
	case <-ctx.Done():
	}
}

// offline leaves the models out if they would overflow a will's 16-bit length.
func (a *Adapter) offline() broker.Message {
	s := a.state()
	if m := a.message(s); len(m.Payload) <= math.MaxUint16 {
		return m
	}
	s.Models = nil
	return a.message(s)
}

func (a *Adapter) message(s State) broker.Message {
	s.Memory, s.Disk = a.o.Gauges()
	return broker.Message{Topic: a.o.Topics.state(), Payload: job.Encode(s), Retain: true}
}
