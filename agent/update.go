package agent

import (
	"context"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/firmware/ota"
)

// UpdateConfig says whose releases to install.
type UpdateConfig struct{}

type updater struct{}

// recoverUpdates runs before any model is loaded.
func (s *service) recoverUpdates(context.Context) error { return nil }

func (s *service) startUpdates(broker.Address) (stop func()) { return func() {} }

func (s *service) updateStates() []ota.Status { return nil }
