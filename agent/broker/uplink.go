package broker

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
)

// NATS holds so many copies of a message at once: read, stored, and on its way to a subscriber.
const brokerCopies = 10

// An uplink carries a client's packets to the server.
type uplink struct {
	in      *bufio.Reader
	out     *bufio.Writer
	inbox   *pacer
	storing *storing
	topic   []byte // the inbox's, as a PUBLISH packet's body starts with it
}

func newUplink(server io.Writer, client io.Reader, inbox *pacer, s *storing) *uplink {
	topic := append(binary.BigEndian.AppendUint16(nil, uint16(len(inbox.Topic))), inbox.Topic...)
	out := bufio.NewWriterSize(server, relayBuffer)
	return &uplink{in: bufio.NewReaderSize(flushing{client, out}, max(relayBuffer, len(topic))), out: out, inbox: inbox, storing: s, topic: topic}
}

// flushing sends what has been written before it waits for more to read.
type flushing struct {
	from    io.Reader
	written *bufio.Writer
}

func (f flushing) Read(p []byte) (int, error) {
	if err := f.written.Flush(); err != nil {
		return 0, err
	}
	return f.from.Read(p)
}

// run goes past the CONNECT packet only for a client that was let in, so that no other holds up the inbox.
func (u *uplink) run(ctx context.Context, admitted <-chan struct{}) error {
	defer func() { _ = u.out.Flush() }()
	kind, length, err := readHeader(u.in)
	if err != nil || u.pass(kind, length) != nil || u.out.Flush() != nil {
		return err
	}
	select {
	case <-admitted:
	case <-ctx.Done():
		return nil
	}
	for err == nil {
		err = u.next(ctx)
	}
	return err
}

func (u *uplink) next(ctx context.Context) error {
	kind, length, err := readHeader(u.in)
	switch {
	case err != nil:
		return err
	case kind>>4 == subscribeKind:
		body, _ := u.in.Peek(min(length, relayBuffer)) // a failure recurs in pass
		spoilShared(body)
	case kind>>4 == publishKind:
		return u.publish(ctx, kind, length)
	}
	return u.pass(kind, length)
}

// spoilShared moves each shared filter of a SUBSCRIBE packet's body under NATS's own
// topics, which it refuses. It would grant the subscription, and deliver nothing.
func spoilShared(body []byte) {
	for at := 2; at+2 <= len(body); at += 2 + int(binary.BigEndian.Uint16(body[at:])) + 1 {
		if filter := body[at+2:]; binary.BigEndian.Uint16(body[at:]) > uint16(len(sharePrefix)) && bytes.HasPrefix(filter, []byte(sharePrefix)) {
			copy(filter, "$MQTT/_")
		}
	}
}

func (u *uplink) publish(ctx context.Context, kind byte, length int) error {
	if err := u.out.Flush(); err != nil { // the room may be held by what is in the buffer
		return err
	}
	if size := length - len(u.topic) - idLength(kind); size >= 0 && u.inbox.Topic != "" {
		if start, _ := u.in.Peek(len(u.topic)); bytes.Equal(start, u.topic) {
			return u.toInbox(ctx, kind, length, size)
		}
	}
	if kind&qosBits != 0 {
		u.storing.add(ctx, length)
	}
	if length > paceWindow {
		release, err := u.inbox.Reserve(brokerCopies * int64(length))
		if err != nil {
			return fmt.Errorf("%w of %d bytes: %w", errNoRoom, length, err)
		}
		defer release()
	}
	return u.pass(kind, length)
}

func (u *uplink) toInbox(ctx context.Context, kind byte, length, size int) (err error) {
	if size <= u.inbox.MaxPayload {
		u.inbox.take(ctx, size)
		u.storing.skip(kind)
		if err = u.pass(kind, length); err != nil {
			u.inbox.give(size)
		}
		return err
	}
	packet, err := u.inbox.Divert.packet(u.in, kind, length)
	if err != nil {
		return err
	}
	_, length, _ = readHeader(bytes.NewReader(packet))
	u.inbox.take(ctx, length-len(u.topic)-idLength(kind))
	u.storing.skip(kind)
	_, err = u.out.Write(packet)
	return err
}

// pass sends a packet whose body is the next length bytes.
func (u *uplink) pass(kind byte, length int) error { return copyPacket(u.out, u.in, kind, length) }

// copyPacket leaves a failure to write for out's next Flush.
func copyPacket(out *bufio.Writer, in *bufio.Reader, kind byte, length int) error {
	_, _ = out.Write(appendHeader(out.AvailableBuffer(), kind, length))
	for length > 0 {
		if _, err := in.Peek(1); err != nil {
			return err
		}
		piece, _ := in.Peek(min(length, in.Buffered()))
		_, _ = out.Write(piece)
		n, _ := in.Discard(len(piece))
		length -= n
	}
	return nil
}
