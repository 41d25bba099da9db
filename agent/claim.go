package agent

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/mqtt"
)

// An agent locks both files, and the kernel unlocks them however it ends. They
// are two so that looking for an agent never keeps one from starting.
const (
	claimFile    = "agent.lock"
	endpointFile = "agent.json"
)

// Endpoint is where a running agent takes jobs. It holds no credentials.
type Endpoint struct {
	Broker string `json:"broker"`
	mqtt.Topics
	HTTP string `json:"http,omitempty"` // host and port
}

// Find returns the endpoint of the agent that runs on a data folder, if one does.
func Find(data string) (Endpoint, bool) {
	lock := endpointLock(data)
	defer func() { _ = lock.Close() }()
	if free, err := lock.TryRLock(); free || err != nil {
		return Endpoint{}, false
	}
	var e Endpoint
	text, err := os.ReadFile(lock.Path())
	ok := err == nil && json.Unmarshal(text, &e) == nil
	return e, ok
}

// AwaitExit returns when no agent runs on a data folder.
func AwaitExit(data string) {
	lock := endpointLock(data)
	_ = lock.RLock() // it fails if the agent has removed the file
	_ = lock.Close()
}

func endpointLock(data string) *flock.Flock {
	return flock.New(filepath.Join(data, endpointFile), flock.SetFlag(os.O_RDONLY))
}

// A claim makes this process the data folder's one agent.
type claim struct{ folder, endpoint *flock.Flock }

func claimFolder(data string) (claim, error) {
	c := claim{flock.New(filepath.Join(data, claimFile), flock.SetPermissions(0o644)), endpointLock(data)}
	ours, err := c.folder.TryLock()
	if err == nil && !ours {
		err = fmt.Errorf("another agent runs on the data folder %s; stop it, or give this one its own --data", data)
	}
	return c, err
}

func (c claim) announce(e Endpoint) error {
	_ = os.Remove(c.endpoint.Path()) // one left by another user could not be written
	if err := os.WriteFile(c.endpoint.Path(), job.Encode(e), 0o644); err != nil {
		return err
	}
	return c.endpoint.Lock()
}

func (c claim) release() {
	_ = os.Remove(c.endpoint.Path())
	_ = c.endpoint.Close()
	_ = c.folder.Close()
}
