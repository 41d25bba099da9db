package update

import (
	"encoding/binary"
	"strings"

	"github.com/pipit/pipit/firmware/ota"
)

// The last levels of the topics under a device or a group.
const (
	desiredLeaf = "desired"
	stateLeaf   = "state"
	stageLeaf   = "update/stage" // an ota.Desired that is not retained
	wantLeaf    = "update/want"  // a want
	pieceLeaf   = "update/piece" // a position, and bytes from there; none at a file's end
	echoLeaf    = "update/echo"  // a rollout's message to itself
)

// Bounds on the bytes of a chunk in one message.
const (
	LeastPiece = 1 << 10
	MostPiece  = 120 << 10
)

func topic(prefix string, t ota.Target, leaf string) string {
	if t.Group != "" {
		return prefix + "/groups/" + t.Group + "/" + leaf
	}
	return prefix + "/" + t.Device + "/" + leaf
}

// splitTopic undoes topic, for a device.
func splitTopic(prefix, topic string) (device, leaf string) {
	device, leaf, _ = strings.Cut(strings.TrimPrefix(topic, prefix+"/"), "/")
	return device, leaf
}

// A position is a place in a chunk. On the wire it is the hash, and the offset in 4 bytes, big-endian.
type position struct {
	content ota.Hash
	offset  uint32
}

const positionBytes = len(ota.Hash{}) + 4

func (p position) encode() []byte { return binary.BigEndian.AppendUint32(p.content[:], p.offset) }

func cutPosition(payload []byte) (p position, rest []byte, ok bool) {
	if len(payload) < positionBytes {
		return p, nil, false
	}
	return position{ota.Hash(payload), binary.BigEndian.Uint32(payload[len(p.content):])}, payload[positionBytes:], true
}

// A want asks for pieces in a row. On the wire it is the position, and their count in a byte.
type want struct {
	position
	count int
}

const (
	wantBytes  = positionBytes + 1
	mostWindow = 4 // pieces in one want; an embedded broker holds several copies of each
)

func (w want) encode() []byte { return append(w.position.encode(), byte(w.count)) }

// parseWant takes wantBytes.
func parseWant(payload []byte) want {
	at, count, _ := cutPosition(payload)
	return want{at, min(int(count[0]), mostWindow)}
}
