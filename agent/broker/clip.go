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
	in    *bufio.Reader
	limit int

	header []byte // the rest of the current packet's rewritten header
	keep   int    // bytes of its body still to pass on
	drop   int    // bytes to discard after those
}

// clip leaves payloads of up to maxPayload whole, and longer ones longer than that.
func clip(c net.Conn, maxPayload int) net.Conn {
	return &clipped{Conn: c, in: bufio.NewReader(c), limit: maxPublishHeader + maxPayload + 1}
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

// nextPacket reads a fixed header: a type byte, then the body's length as a varint.
func (c *clipped) nextPacket() error {
	if _, err := io.CopyN(io.Discard, c.in, int64(c.drop)); err != nil {
		return err
	}
	kind, err := c.in.ReadByte()
	if err != nil {
		return err
	}
	length, err := binary.ReadUvarint(c.in)
	if err != nil {
		return err
	}
	if length >= 1<<28 {
		return errors.New("the peer does not speak MQTT")
	}
	c.keep = min(int(length), c.limit)
	c.drop = int(length) - c.keep
	c.header = binary.AppendUvarint([]byte{kind}, uint64(c.keep))
	return nil
}
