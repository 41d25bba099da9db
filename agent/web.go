package agent

import (
	"context"
	"net"
	"os"

	"github.com/pipit/pipit/agent/http"
	"github.com/pipit/pipit/agent/models"
)

// HTTPConfig says where and for whom to serve HTTP.
type HTTPConfig struct {
	Listener net.Listener // nil for no HTTP
	Key      string
}

// startHTTP comes before any other use of s.runner, so that the metrics see every interface's jobs.
func (s *service) startHTTP(ctx context.Context) (stop func()) {
	if s.HTTP.Listener == nil {
		return func() {}
	}
	metrics := http.NewMetrics()
	s.runner = metrics.Observe(s.runner)
	s.Log.Info("serving HTTP", "url", "http://"+s.HTTP.Listener.Addr().String()+"/v1", "needs_key", s.HTTP.Key != "")
	return http.Serve(ctx, s.HTTP.Listener, http.Options{
		Runner: s.runner, Key: s.HTTP.Key, Models: s.httpModels, Memory: s.models, Metrics: metrics, Gauges: s.httpGauges, Log: s.Log,
	})
}

func (s *service) httpModels(ctx context.Context) ([]http.Model, error) {
	stored, err := s.Store.List(ctx)
	listed := make([]http.Model, len(stored))
	for i, m := range stored {
		listed[i] = http.Model{Model: models.Identify(m), Loaded: s.models.Shape(m.Ref())}
		if file, err := os.Stat(s.Store.Path(m)); err == nil { // it may just have been removed
			listed[i].Added = file.ModTime().Unix()
		}
	}
	return listed, err
}

func (s *service) httpGauges() http.Gauges {
	memory, disk := s.gauges()
	g := http.Gauges{
		Version: Version(), Kernel: s.Device.Tier.Name(),
		Resident: memory.Resident, Reserved: memory.Reserved, Budget: memory.Budget, DiskFree: disk.Free,
		Board: s.vitals.board(), Health: s.vitals.governor.Now(),
	}
	g.Waiting, g.Running = s.queue.Counts()
	return g
}
