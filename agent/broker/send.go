package broker

import "encoding/binary"

// Send publishes at QoS 0, for what no broker should keep and the receiver can ask
// for again. It blocks while the network does, until the connection ends.
//
// It goes past paho, whose copy of each message would keep the collector busy. Every
// kind of connection keeps one Write whole, and paho writes a packet with one.
func (c *Conn) Send(topic string, payload []byte) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	c.packet = appendHeader(c.packet[:0], publishKind<<4, 2+len(topic)+len(payload))
	c.packet = binary.BigEndian.AppendUint16(c.packet, uint16(len(topic)))
	c.packet = append(append(c.packet, topic...), payload...)
	_, err := c.socket.Write(c.packet)
	return err
}
