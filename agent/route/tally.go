package route

import (
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/pipit/pipit/agent/mqtt"
)

// A sensor may send many times a second, so the log gets a line of each kind only this often.
const (
	warnGap = 10 * time.Second
	infoGap = 10 * time.Minute
)

// A tally counts what comes of a route's inputs.
type tally struct {
	log *slog.Logger

	mu               sync.Mutex
	state            mqtt.RouteState
	warned, informed time.Time
}

// State returns the route's counts and its last error.
func (t *tally) State() mqtt.RouteState {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.state
}

// count adds one to a field of state.
func (t *tally) count(field *int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	*field++
}

func (t *tally) received(refusal error) {
	if t.count(&t.state.Received); refusal != nil {
		t.fail(&t.state.Failed, refusal)
	}
}

func (t *tally) sent() {
	if t.count(&t.state.Sent); t.due(&t.informed, infoGap) {
		t.log.Info("route answered", t.counts()...)
	}
}

func (t *tally) fail(field *int64, err error) {
	t.note(err)
	t.count(field)
	t.report(err)
}

// warn is for an error that loses no input.
func (t *tally) warn(err error) {
	t.note(err)
	t.report(err)
}

func (t *tally) note(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.state.LastError = fmt.Sprintf("%.240s", err)
}

func (t *tally) report(err error) {
	if t.due(&t.warned, warnGap) {
		t.log.Warn("route error", append([]any{"error", err}, t.counts()...)...)
	}
}

func (t *tally) due(last *time.Time, gap time.Duration) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	due := time.Since(*last) >= gap
	if due {
		*last = time.Now()
	}
	return due
}

func (t *tally) counts() []any {
	s := t.State()
	return []any{"received", s.Received, "sent", s.Sent, "replaced", s.Replaced, "stale", s.Stale, "retained", s.Retained, "failed", s.Failed}
}
