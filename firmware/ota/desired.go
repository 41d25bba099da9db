package ota

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pipit/pipit/store"
)

// Limits on a Desired.
const (
	MaxDesiredBytes = 128_000 // AWS IoT carries 128 KiB
	MaxNames        = 32
	maxIDBytes      = 64
)

// Desired lists releases to run, by name. Anyone may have written it.
type Desired struct {
	Releases map[string]Entry `json:"releases"`
}

// An Entry offers a release. Only Release and Order are signed.
type Entry struct {
	ID      string `json:"id"` // statuses repeat it; a new one makes devices try again at once
	Version int    `json:"version"`
	URL     string `json:"url,omitempty"` // of the release's folder; if empty, the chunks come from Host.Relay
	Release Signed `json:"release,omitzero"`
	Order   Signed `json:"order,omitzero"`
}

// ParseDesired reads a Desired. No bytes at all desire nothing.
func ParseDesired(text []byte) (Desired, error) {
	d := Desired{}
	if len(text) > MaxDesiredBytes {
		return d, fmt.Errorf("the desired state is over the limit of %d bytes", MaxDesiredBytes)
	}
	if len(text) > 0 && json.Unmarshal(text, &d) != nil { // its error might quote a URL
		return Desired{}, errors.New(`the desired state is not JSON of the form {"releases": {NAME: ENTRY}}`)
	}
	if len(d.Releases) > MaxNames {
		return Desired{}, fmt.Errorf("the desired state has %d names, and the limit is %d", len(d.Releases), MaxNames)
	}
	for name, e := range d.Releases {
		if err := store.CheckName(name); err != nil {
			return Desired{}, err
		}
		if len(e.ID) > maxIDBytes {
			return Desired{}, fmt.Errorf("the entry for %s has an id of over %d bytes", name, maxIDBytes)
		}
	}
	return d, nil
}

// Origin is where an offer came from.
type Origin string

// The origins, but for groups.
const (
	ViaDevice Origin = "device" // the device's own entry, which beats all others
	ViaStage  Origin = "stage"  // an early stage of a group's rollout, which beats the group's entry
	ViaFolder Origin = "folder"
	viaRepair Origin = "repair"
)

// ViaGroup returns the origin of a group's entries.
func ViaGroup(name string) Origin { return Origin("group " + name) }

func (o Origin) isGroup() bool { return strings.HasPrefix(string(o), "group ") }

// An offer is an entry that has been read.
type offer struct {
	name     string
	via      Origin
	entry    Entry
	manifest *Manifest
	order    *order // or nil
	fault    error  // why it cannot be trusted; then the two above are not to be used
}

// rank orders the offers for one name. Among groups and the folder, the highest version wins.
func (o offer) rank() []int {
	own := slices.Index([]Origin{ViaStage, ViaDevice}, o.via)
	if o.fault != nil {
		return []int{own}
	}
	if o.order == nil {
		return []int{own, o.manifest.Version}
	}
	return []int{own, MaxVersion, o.manifest.Version} // or the stick that brought a bad release would outrank its recall
}

func (u *Updater) read(name string, via Origin, e Entry) offer {
	o := offer{name: name, via: via, entry: e}
	if o.manifest, o.fault = u.readRelease(name, e); o.fault == nil && e.Order != (Signed{}) {
		o.order, o.fault = u.readOrder(e.Order, o.manifest)
	}
	return o
}

func (u *Updater) readRelease(name string, e Entry) (*Manifest, error) {
	if err := u.o.Keys.verify("manifest", e.Release); err != nil {
		return nil, err
	}
	m, err := ParseManifest(e.Release.Text)
	if err == nil && (m.Name != name || m.Version != e.Version) {
		return nil, fmt.Errorf("the signed manifest is that of %s", m.Ref())
	}
	return m, err
}

func (u *Updater) readOrder(s Signed, m *Manifest) (*order, error) {
	if err := u.o.Keys.verify("order", s); err != nil {
		return nil, err
	}
	o, err := parseOrder(s.Text, m)
	if err == nil && o.Target.Device != u.o.Device && !slices.Contains(u.o.Groups, o.Target.Group) {
		return nil, errors.New("the order was signed for another device or group")
	}
	return o, err
}
