// Package mqtt carries jobs over MQTT: the Adapter is a device's side, and the
// Client is a sender's.
package mqtt

import (
	"crypto/sha256"
	"fmt"
	"regexp"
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
	const characters = "1 to 64 of the characters A-Z a-z 0-9 . _ -"
	switch {
	case !prefixPattern.MatchString(t.Prefix):
		return fmt.Errorf("--prefix must be up to 8 topic levels, each %s, not %q", characters, t.Prefix)
	case !namePattern.MatchString(t.Device):
		return fmt.Errorf("--device must be %s, not %q", characters, t.Device)
	case t.Device == "pools" || t.Device == "groups":
		return fmt.Errorf("the name %q is reserved; choose another --device", t.Device)
	}
	return nil
}

func (t Topics) under(leaf string) string { return t.Prefix + "/" + t.Device + "/" + leaf }

func (t Topics) jobs() string   { return t.under("jobs") }
func (t Topics) errors() string { return t.under("errors") }
func (t Topics) state() string  { return t.under("state") }
func (t Topics) probe() string  { return t.under("probe") }

func (t Topics) job(id, leaf string) string { return t.under("jobs/" + id + "/" + leaf) }

// clientID is the device's id at the broker. It is a hash because every broker
// must take 23 letters and digits, and NATS refuses the dots that names may have.
func (t Topics) clientID() string {
	sum := sha256.Sum256([]byte(t.under("")))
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
}

type chunk struct {
	ID   string `json:"id"`
	Seq  int    `json:"seq"`
	Text string `json:"text"`
}
