package broker

import (
	"encoding/binary"
	"io"
	"slices"
)

const (
	// The kinds of packet, in the high half of the first byte.
	publishKind   = 3
	pubackKind    = 4
	pubrecKind    = 5
	subscribeKind = 8

	qosBits = 0b0110
)

// A Divert reads as much as it likes of a long payload, as that arrives, and
// returns a short one to deliver in its place. The rest is discarded.
type Divert func(topic string, payload io.Reader, size int) []byte

// packet reads the body of a PUBLISH packet, and returns the whole packet that replaces it.
func (d Divert) packet(in io.Reader, kind byte, length int) ([]byte, error) {
	body, head := &io.LimitedReader{R: in, N: int64(length)}, make([]byte, 2)
	if _, err := io.ReadFull(body, head); err != nil {
		return nil, err
	}
	topicEnd := 2 + int(binary.BigEndian.Uint16(head))
	head = append(head, make([]byte, topicEnd-2+idLength(kind))...)
	if _, err := io.ReadFull(body, head[2:]); err != nil {
		return nil, err
	}
	short := d(string(head[2:topicEnd]), body, int(body.N))
	if _, err := io.CopyN(io.Discard, body, body.N); err != nil {
		return nil, err
	}
	return slices.Concat(appendHeader(nil, kind, len(head)+len(short)), head, short), nil
}

// idLength returns the bytes between a PUBLISH packet's topic and its payload.
func idLength(kind byte) int {
	if kind&qosBits == 0 {
		return 0
	}
	return 2
}
