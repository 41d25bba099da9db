package agent

import (
	"context"
	"runtime/debug"
	"sync"

	"github.com/pipit/pipit/agent/models"
	"github.com/pipit/pipit/agent/mqtt"
	"github.com/pipit/pipit/hal"
)

// Version returns the version that Go stamped on the program.
var Version = sync.OnceValue(func() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "unknown"
})

func (s *service) state() mqtt.State {
	state := mqtt.State{BootID: s.bootID, Version: Version(), Kernel: s.Device.Tier.Name(), Models: []mqtt.ModelState{}}
	state.Updates, state.Groups = s.updateStates(), s.Updates.Groups
	s.vitals.describe(&state)
	state.Routes = s.wiring.states()
	state.Queue.Waiting, state.Queue.Running = s.queue.Counts()
	stored, err := s.models.Refresh(context.Background())
	if err != nil {
		s.Log.Error("cannot list the models", "error", err)
	}
	for _, m := range stored {
		state.Models = append(state.Models, mqtt.ModelState{Model: models.Identify(m), Size: m.Size, Loaded: s.models.Shape(m.Ref())})
	}
	return state
}

// gauges leaves 0 for a figure that cannot be read: the state must still go out.
func (s *service) gauges() (mqtt.MemoryState, hal.Disk) {
	memory, _ := hal.ReadMemory()
	resident, _ := hal.Resident()
	disk, _ := hal.ReadDisk(s.Data)
	budget, reserved := s.models.Memory()
	return mqtt.MemoryState{Memory: memory, Resident: resident, Limit: s.Device.Limit, Budget: budget, Reserved: reserved}, disk
}
