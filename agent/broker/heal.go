package broker

import (
	"context"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/pipit/pipit/hal"
)

const (
	leastStoreRoom = 8 << 20 // free bytes, below which the disk counts as full
	scratchBacklog = 8 << 20
	healPause      = time.Second
)

// A home is where an embedded broker keeps its store. NATS stops for good at the
// first write that fails, so on a full disk it is restarted with a small store in
// RAM, where it can still carry refusals and results, and later back on the disk.
type home struct {
	dir   string
	login Credentials
	log   *slog.Logger
}

func (h home) full() bool {
	disk, err := hal.ReadDisk(filepath.Dir(h.dir))
	return err == nil && disk.Free < leastStoreRoom
}

func (h home) start(port int) (*instance, error) {
	dir, backlog := h.dir, embeddedBacklog
	if h.full() {
		h.log.Warn("the disk is full; until it has room, the embedded broker keeps its sessions in memory", "folder", h.dir)
		dir, backlog = "", scratchBacklog
	}
	n, err := startNATS(serverOptions(dir, port, h.login, backlog), h.log)
	if err != nil {
		return nil, err
	}
	if err := tidy(n.Server, backlog); err != nil {
		h.log.Warn("cannot tidy the embedded broker's sessions", "folder", h.dir, "error", err)
	}
	return n, nil
}

// keep replaces a server whenever its store should move, and closes the last when ctx ends.
func (h home) keep(ctx context.Context, n *instance) {
	for port := n.port; n != nil; n = h.restart(ctx, port) {
		h.awaitMove(ctx, n)
		n.close()
	}
}

// awaitMove polls only while the disk is full.
func (h home) awaitMove(ctx context.Context, n *instance) {
	var poll <-chan time.Time
	inRAM := n.scratch != ""
	if inRAM {
		poll = time.Tick(healPause)
	}
	for {
		select {
		case <-n.log.troubled:
		case <-poll:
		case <-ctx.Done():
			return
		}
		if n.log.broken.Load() || h.full() != inRAM {
			return
		}
	}
}

// restart returns nil only once ctx has ended.
func (h home) restart(ctx context.Context, port int) *instance {
	for ctx.Err() == nil {
		h.log.Warn("restarting the embedded broker; its clients must connect again")
		n, err := h.start(port)
		if err == nil {
			return n
		}
		h.log.Error("the embedded broker is down; trying again", "error", err)
		select {
		case <-time.After(healPause):
		case <-ctx.Done():
		}
	}
	return nil
}
