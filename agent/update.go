package agent

import (
	"context"
	"fmt"
	"sync"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/update"
	"github.com/pipit/pipit/firmware/ota"
)

// UpdateConfig says whose releases to install, and how.
type UpdateConfig = ota.Settings

// updater is nil in a private agent, which leaves updates to the folder's own.
type updater = *ota.Updater

var stops = map[stopKind]ota.Stop{cleanStop: ota.Orderly, faultStop: ota.Fault, unexplainedStop: ota.Unexplained}

// recoverUpdates runs before any model is loaded, since one may be what crashes the agent.
func (s *service) recoverUpdates(ctx context.Context) (err error) {
	s.updater, err = ota.New(ctx, ota.Options{
		Settings: s.Updates, Store: s.Store, Device: s.Topics.Device, Log: s.Log, Changed: func() { s.changed.Raise() },
	})
	if err != nil {
		return fmt.Errorf("read the record of updates: %w", err)
	}
	if err := s.updater.Recover(ctx, stops[s.lastStop]); err != nil {
		s.Log.Error("cannot hold the last stop against the latest release", "error", err)
	}
	return nil
}

// startUpdates connects only if a key is trusted. Without one it still ends probations and collects.
func (s *service) startUpdates(address broker.Address) (stop func()) {
	if s.updater == nil {
		return func() {}
	}
	link := update.NewLink(s.updater, address, s.Topics, s.Updates.Groups, s.Log)
	host := update.Host{Models: s.models, Store: s.Store, Queue: s.queue, Worker: s.worker(), Link: link, Log: s.Log}
	s.models.Observe(s.updater.Recheck)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { s.updater.Run(ctx, host) })
	if len(s.Updates.Keys) > 0 {
		running.Go(func() { link.Keep(ctx) })
	}
	return func() { cancel(); running.Wait() }
}

func (s *service) updateStates() []ota.Status {
	if s.updater == nil {
		return nil
	}
	return s.updater.Statuses()
}
