package broker

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net"
)

// A PUBLISH packet's topic, its length and the packet id take at most this.
const maxPublishHeader = 2 + 65535 + 2

// clipped is a connection whose incoming MQTT packets are cut to a limit.
//
// Paho either buffers a packet of any size or drops the connection, and the
// broker then sends the same packet again, for ever. A clipped message costs
// bounded memory, and can be refused and acknowledged like any other.
type clipped struct {
	net.Conn
	in     *bufio.Reader
	limit  int
	divert Divert // may be nil

	header []byte // the rest of the current packet's rewritten header, or of a diverted packet
	keep   int    // bytes of its body still to pass on
	drop   int    // bytes to discard after those
}

// clip leaves payloads of up to maxPayload whole, and longer ones longer than that or diverted.
func clip(c net.Conn, maxPayload int, divert Divert) net.Conn {
	return &clipped{Conn: c, in: bufio.NewReader(c), limit: maxPublishHeader + maxPayload + 1, divert: divert}
}

func (c *clipped) Read(p []byte) (int, error) {
	if len(c.header) == 0 && c.keep == 0 {
		if err := c.nextPacket(); err != nil {
			return 0, err
		}
	}
	if len(c.header) > 0 {
		n := copy(p, c.header)
		c.header = c.header[n:]
		return n, nil
	}
	n, err := c.in.Read(p[:min(len(p), c.keep)])
	c.keep -= n
	return n, err
}

func (c *clipped) nextPacket() error {
	if _, err := c.in.Discard(c.drop); err != nil {
		return err
	}
	kind, length, err := readHeader(c.in)
	if err != nil {
		return err
	}
	if length > c.limit && kind>>4 == publishKind && c.divert != nil {
		c.drop = 0
		c.header, err = c.divert.packet(c.in, kind, length)
		return err
	}
	c.keep = min(length, c.limit)
	c.drop = length - c.keep
	c.header = appendHeader(nil, kind, c.keep)
	return nil
}

// readHeader reads a fixed header: a type byte, then the body's length as a varint.
func readHeader(in io.ByteReader) (kind byte, length int, err error) {
	if kind, err = in.ReadByte(); err != nil {
		return 0, 0, err
	}
	n, err := binary.ReadUvarint(in)
	if err == nil && n >= 1<<28 {
		err = errors.New("the peer does not speak MQTT")
	}
	return kind, int(n), err
}

func appendHeader(b []byte, kind byte, length int) []byte {
	return binary.AppendUvarint(append(b, kind), uint64(length))
}
