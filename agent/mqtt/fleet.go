package mqtt

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/pipit/pipit/agent/broker"
)

// Member is a device and its last state.
type Member struct {
	Device string `json:"device"`
	State
}

// A roster is the devices that have been heard of, by name.
type roster map[string]Member

// note takes a message, and returns the device whose state it is, if any.
func (r roster) note(t Topics, m broker.Message) (member Member, ok bool) {
	name, _, _ := strings.Cut(strings.TrimPrefix(m.Topic, t.Prefix+"/"), "/")
	t.Device = name
	if m.Topic != t.state() || t.Check() != nil || json.Unmarshal(m.Payload, &member.State) != nil {
		return member, false
	}
	member.Device = name
	r[name] = member
	return member, true
}

// Fleet returns the devices under the client's prefix, by name. Brokers do not mark
// the end of their retained messages, so it ends when no new device has come for quiet.
func (c Client) Fleet(ctx context.Context, quiet time.Duration) ([]Member, error) {
	box, found := newMailbox(), roster{}
	conn, err := broker.Dial(ctx, c.options(box.put))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if err := conn.Subscribe(ctx, c.Topics.states(), 1); err != nil {
		return nil, err
	}
	for end := time.Now().Add(quiet); time.Now().Before(end) && ctx.Err() == nil; {
		pause(ctx, time.Until(end), box.arrived)
		known := len(found)
		for _, m := range box.take() {
			found.note(c.Topics, m)
		}
		if len(found) > known {
			end = time.Now().Add(quiet)
		}
	}
	members := slices.AppendSeq([]Member{}, maps.Values(found))
	slices.SortFunc(members, func(a, b Member) int { return strings.Compare(a.Device, b.Device) })
	return members, context.Cause(ctx)
}
