package update

import (
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/pipit/pipit/agent/mqtt"
	"github.com/pipit/pipit/firmware/ota"
)

// Outcome is how far a rollout has got with a device.
type Outcome string

// The outcomes.
const (
	Pending  Outcome = "pending" // offline, or its stage has not come
	Updating Outcome = "updating"
	Done     Outcome = "done"
	Failed   Outcome = "failed"
	Held     Outcome = "held" // by an entry that beats the group's
)

// Device is a rollout's view of one device.
type Device struct {
	Name    string     `json:"device"`
	Online  bool       `json:"online"`
	Outcome Outcome    `json:"outcome"`
	Status  ota.Status `json:"status,omitzero"` // its last answer, or what holds it
}

type member struct {
	Device
	stage    int  // from 1, in which it was chosen; else 0
	answered bool // its last state has a word on the offer
	held     bool
	shown    Device
	remindAt time.Time
	patience time.Duration
}

// hear takes in a state. That of an offline device is its will, which is as old as its connection.
func (r *rollout) hear(name string, s mqtt.State) {
	m := r.members[name]
	if r.Target.Group != "" && !slices.Contains(s.Groups, r.Target.Group) {
		delete(r.members, name)
		return
	}
	if m == nil {
		m = &member{Device: Device{Name: name}}
		r.members[name] = m
	}
	if m.Online = s.Online; !s.Online {
		m.remindAt, m.patience = time.Time{}, 0
		return
	}
	answer := slices.IndexFunc(s.Updates, func(u ota.Status) bool { return u.Offer == r.Entry.ID || u.Phase == ota.Off })
	hold := slices.IndexFunc(s.Updates, r.outranks)
	m.answered, m.held = answer >= 0, answer < 0 && hold >= 0
	defer m.tame()
	switch {
	case m.answered:
		m.Status = s.Updates[answer]
	case m.held:
		m.Status = s.Updates[hold]
	case m.Status.Offer != r.Entry.ID:
		m.Status = ota.Status{}
	}
}

// tame keeps what a device has said from steering a terminal.
func (m *member) tame() {
	plain := func(text string) string { return strings.Join(strings.FieldsFunc(text, unicode.IsControl), " ") }
	s := &m.Status
	s.Reason, s.Phase, s.Via = plain(s.Reason), ota.Phase(plain(string(s.Phase))), ota.Origin(plain(string(s.Via)))
}

func (m *member) says() string {
	return strings.TrimSuffix(string(m.Status.Phase)+": "+m.Status.Reason, ": ")
}

// advanced reports whether the device has got any further since it was last shown.
func (m *member) advanced() bool {
	now, then := m.Status, m.shown.Status
	return m.Outcome != m.shown.Outcome || now.Done > then.Done || (now.Phase == ota.Trial && then.Phase != ota.Trial) ||
		(now.Fetched > then.Fetched && now.Phase != ota.Waiting)
}

// outranks reports whether a device's status comes from an offer that beats the group's entry.
func (r *rollout) outranks(s ota.Status) bool {
	rival := s.Via != "" && s.Via != ota.ViaStage && s.Via != ota.ViaGroup(r.Target.Group)
	return r.Target.Group != "" && s.Name == r.Name &&
		(s.Via == ota.ViaDevice || (rival && r.Act == "" && s.Version > r.Entry.Version && s.Phase != ota.Refused))
}

func (r *rollout) outcome(m *member) Outcome {
	phase := m.Status.Phase
	reached := phase.Serves()
	if r.Act == ota.Rollback {
		reached = phase == ota.RolledBack
	}
	switch {
	case m.held:
		return Held
	case m.stage == 0 && !r.published:
		return Pending
	// A device that vanishes at these points may have been brought down by the release.
	case (!m.Online || !m.answered) && (phase == ota.Trial || (phase == ota.Probation && m.stage == r.stage && !r.published)):
		return Updating
	case reached:
		return Done
	case phase.Blocked() || phase == ota.Refused || phase == ota.Off:
		return Failed
	case m.Online || r.Target.Group == "":
		return Updating
	}
	return Pending
}

// remind reports whether a device that has not answered is due the offer again, less often each time.
func (m *member) remind() bool {
	if m.answered || m.held || !m.Online || time.Now().Before(m.remindAt) {
		return false
	}
	m.offered()
	return true
}

func (m *member) offered() {
	m.patience = min(max(2*m.patience, 2*time.Second), time.Minute)
	m.remindAt = time.Now().Add(m.patience)
}
