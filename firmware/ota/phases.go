package ota

import (
	"fmt"
	"slices"

	"github.com/pipit/pipit/store"
)

// Phase is a release's state on a device.
type Phase string

// The phases that are recorded, and so outlast a restart.
const (
	none        Phase = ""
	Downloading Phase = "downloading"
	Trial       Phase = "trial"       // whole and being tested; never served
	Probation   Phase = "probation"   // serving, while crashes count against it
	Active      Phase = "active"      // serving
	Superseded  Phase = "superseded"  // another version took its place
	Failed      Phase = "failed"      // its trial; blocked
	RolledBack  Phase = "rolled_back" // blocked
)

// The phases that are only shown, over the recorded one. A stranger's offer can
// cause them, and must write nothing.
const (
	Off       Phase = "off"     // the device trusts no key
	Offered   Phase = "offered" // not looked at yet
	Waiting   Phase = "waiting" // for a source
	Refused   Phase = "refused"
	Repairing Phase = "repairing"
)

// Serves reports whether the release is the one that its name stands for.
func (p Phase) Serves() bool { return p == Probation || p == Active }

// Blocked reports whether only an order makes the device try the release again.
func (p Phase) Blocked() bool { return p == Failed || p == RolledBack }

func (p Phase) unfinished() bool { return p == Downloading || p == Trial }

type event string

const (
	admitted    event = "admitted"
	assembled   event = "assembled"
	interrupted event = "interrupted"
	passed      event = "passed"
	flunked     event = "flunked"
	survived    event = "survived"
	crashed     event = "crashed"
	condemned   event = "condemned"
	replaced    event = "replaced"
	restored    event = "restored"
	recalled    event = "recalled"
	retried     event = "retried"
	stalled     event = "stalled"
	refused     event = "refused"
	damaged     event = "damaged"
)

var anyPhase = []Phase{none, Downloading, Trial, Probation, Active, Superseded, Failed, RolledBack}

// transitions is the whole life of a release. docs/updates.md repeats it.
var transitions = []struct {
	from []Phase
	on   event
	to   Phase
}{
	// A serving release is admitted again if its models were removed by hand.
	{[]Phase{none, Downloading, Trial, Superseded, Probation, Active}, admitted, Downloading},
	{[]Phase{Downloading}, assembled, Trial},
	{[]Phase{Trial}, interrupted, Downloading},
	{[]Phase{Trial}, passed, Probation},
	{[]Phase{Trial}, flunked, Failed},
	{[]Phase{Probation}, survived, Active},

	{[]Phase{Trial}, crashed, Downloading},
	{[]Phase{Probation}, crashed, Probation},
	{[]Phase{Trial}, condemned, Failed},
	{[]Phase{Probation}, condemned, RolledBack},

	// What one release's switch or rollback does to the others of its name.
	{[]Phase{Downloading, Trial, Probation, Active}, replaced, Superseded},
	{[]Phase{Downloading, Superseded}, restored, Active},

	// An operator's signed orders.
	{anyPhase, recalled, RolledBack},
	{anyPhase, retried, Downloading},

	{[]Phase{Probation, Active, Superseded}, damaged, Repairing},
	{anyPhase, stalled, Waiting},
	{anyPhase, refused, Refused},
}

// after returns the record as an event leaves it, or an error if the event cannot happen to it.
func after(r store.Release, e event, reason string) (store.Release, error) {
	for _, t := range transitions {
		if t.on == e && slices.Contains(t.from, Phase(r.Phase)) {
			r.Phase, r.Reason = string(t.to), brief(reason)
			return r, nil
		}
	}
	return r, fmt.Errorf("%s@%d cannot be %s while its phase is %q", r.Name, r.Version, e, r.Phase)
}
