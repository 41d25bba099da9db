package agent

import (
	"log/slog"
	"testing"

	"github.com/pipit/pipit/agent/load"
	"github.com/pipit/pipit/agent/queue"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/store"
)

func TestASlowModelIsAliveAndAStuckOneIsNot(t *testing.T) {
	folder, err := store.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = folder.Close() }()
	pool := kernel.NewPool(1)
	s := newService(Config{Store: folder, Device: load.Device{Tier: kernel.Tiers()[0], Pool: pool, Memory: load.HostMemory}, Log: slog.Default()})
	s.vitals, s.queue = s.newVitals(), queue.New(queue.Options{Journal: folder.Journal(), Worker: s.worker(), Log: s.Log})
	alive := s.liveness()
	idle := alive()
	pool.Lock()
	pool.Run(1, 1, func(int, int) {})
	if slow, stuck := alive(), alive(); idle != nil || slow != nil || stuck == nil {
		t.Errorf("idle: %v; slow: %v; stuck: %v", idle, slow, stuck)
	}
}
