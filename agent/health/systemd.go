package health

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// closeTime is what stopping may take after the drain: the last results, the broker and the database.
const closeTime = 25 * time.Second

// Ready tells systemd, if it started this process, that the start is over.
func Ready() { notify(daemon.SdNotifyReady) }

// Stopping asks systemd to wait for a drain, whatever the unit's own timeout.
func Stopping(drain time.Duration) {
	notify(fmt.Sprintf("%s\nEXTEND_TIMEOUT_USEC=%d", daemon.SdNotifyStopping, (drain + closeTime).Microseconds()))
}

// Watchdog feeds systemd's watchdog, if there is one, until ctx ends. It skips
// each turn at which alive fails, and stops for as long as that blocks.
func Watchdog(ctx context.Context, alive func() error, log *slog.Logger) {
	timeout, _ := daemon.SdWatchdogEnabled(false)
	if timeout == 0 {
		return
	}
	for tick := time.Tick(timeout / 4); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		if err := alive(); err != nil {
			log.Error("the agent seems stuck; systemd restarts it if that lasts", "error", err)
			continue
		}
		notify(daemon.SdNotifyWatchdog)
	}
}

// notify ignores a failure, which systemd then sees as a timeout.
func notify(state string) { _, _ = daemon.SdNotify(false, state) }
