// Package mqtt carries jobs over MQTT: the Adapter is a device's side, and the
// Client is a sender's.
package mqtt

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"

	"github.com/pipit/pipit/agent/job"
)

const (
	characters = "1 to 64 of the characters A-Z a-z 0-9 . _ -"
	poolsLevel = "pools"
	jobsLeaf   = "jobs"
)

var (
	namePattern   = regexp.MustCompile(`^[A-Za-z0-9._-]{1,64}$`)
	prefixPattern = regexp.MustCompile(`^[A-Za-z0-9._-]{1,64}(/[A-Za-z0-9._-]{1,64}){0,7}$`)
)

// Topics names one device's topics.
type Topics struct {
	Prefix string `json:"prefix"`
	Device string `json:"device"`
}

// Check reports a prefix or device name that cannot be part of a topic.
func (t Topics) Check() error {
	return cmp.Or(CheckPrefix("--prefix", t.Prefix), CheckName("--device", t.Device))
}

// CheckPrefix reports a flag's value that cannot start a topic.
func CheckPrefix(flag, prefix string) error {
	if !prefixPattern.MatchString(prefix) {
		return fmt.Errorf("%s must be up to 8 topic levels, each %s, not %q", flag, characters, prefix)
	}
	return nil
}

// CheckName reports a flag's value that cannot name a device, a pool or a group.
func CheckName(flag, name string) error {
	switch {
	case !namePattern.MatchString(name):
		return fmt.Errorf("%s must be %s, not %q", flag, characters, name)
	case name == poolsLevel || name == "groups":
		return fmt.Errorf("the name %q is reserved; choose another %s", name, flag)
	}
	return nil
}

// via returns the topics of a job that was sent to a pool, or else to the device.
func (t Topics) via(pool string) Topics {
	if pool != "" {
		t.Device = poolsLevel + "/" + pool
	}
	return t
}

// states is the filter for every device's state.
func (t Topics) states() string { return Topics{t.Prefix, "+"}.state() }

func (t Topics) under(leaf string) string { return t.Prefix + "/" + t.Device + "/" + leaf }

func (t Topics) jobs() string   { return t.under(jobsLeaf) }
func (t Topics) errors() string { return t.under("errors") }
func (t Topics) state() string  { return t.under("state") }
func (t Topics) probe() string  { return t.under("probe") }

func (t Topics) job(id, leaf string) string { return t.jobs() + "/" + id + "/" + leaf }

// clientID is the id of one of the device's connections at the broker. It is a hash because every broker
// must take 23 letters and digits, and NATS refuses the dots that names may have.
func (t Topics) clientID(purpose string) string {
	sum := sha256.Sum256([]byte(t.under(purpose)))
	return fmt.Sprintf("pipit%x", sum[:9])
}

// The last levels of a job's topics, and their payloads.
const (
	statusLeaf = "status"
	streamLeaf = "stream"
	resultLeaf = "result"
)

type status struct {
	ID     string `json:"id"`
	Status string `json:"status"`
	Device string `json:"device,omitempty"` // in a pool
}

type chunk struct {
	ID       string   `json:"id"`
	Seq      int      `json:"seq"`
	Text     string   `json:"text"`
	Thinking string   `json:"thinking,omitempty"`
	Start    *float64 `json:"start,omitempty"` // of a transcript's segment
	End      *float64 `json:"end,omitempty"`
}

// A reply is a result or a refusal.
type reply struct {
	job.Result
	// With id_conflict, the digest of the message that is refused: the sender of the other job hears of it too.
	Refused string `json:"refused_sha256,omitempty"`
}

func digest(payload []byte) string { return fmt.Sprintf("%x", sha256.Sum256(payload)) }

type errorReport struct {
	Error *job.Error `json:"error"`
}
