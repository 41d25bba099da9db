package mqtt

import (
	"encoding/json"
	"sync"
	"time"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/job"
)

// DuplicateDevice is the code that the errors topic gets when two agents have one name.
const DuplicateDevice job.Code = "duplicate_device"

const twinMemory = time.Minute // several of the longest pauses between connections

// twins looks for another agent with this device's name. The two have one client
// id, so each connection ends the other's, and finds the other's state retained.
type twins struct {
	mu        sync.Mutex
	own       string // this agent's boot id, once it has published its state
	suspect   string
	confirmed time.Time
}

func (t *twins) announced(bootID string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.own = bootID
}

// see takes a message of the state topic, and tells whether it reveals a twin. One
// sighting does not: a restarted broker may have gone back to an older state.
func (t *twins) see(m broker.Message) (found bool) {
	var s State
	if !m.Retain || json.Unmarshal(m.Payload, &s) != nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.own == "" || s.BootID == t.own || s.BootID == "" {
		return false
	}
	if s.BootID == t.suspect {
		found, t.confirmed = time.Since(t.confirmed) > twinMemory, time.Now()
	}
	t.suspect = s.BootID
	return found
}

func (t *twins) present() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Since(t.confirmed) <= twinMemory
}

func (a *Adapter) reportTwin() {
	err := job.Errorf(DuplicateDevice,
		"another agent on this broker is named %q too, and each keeps cutting the other off; give one of them another --device", a.o.Topics.Device)
	a.o.Log.Error(err.Message, "code", err.Code)
	a.out.send(a.o.Topics.errors(), errorReport{err})
	a.o.Changed.Raise()
}
