package broker

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

const (
	publishKind = 3 // in the high half of a packet's first byte
	qosBits     = 0b0110
	relayBuffer = 8 << 10
	acceptPause = 100 * time.Millisecond
)

// A relay stands between clients and NATS, which has no way to slow a sender down.
// It passes everything on as it is, but for the inbox's messages.
type relay struct {
	listener net.Listener
	server   Address
	pacer    *pacer
	stop     context.CancelFunc
	running  sync.WaitGroup
}

func startRelay(listener net.Listener, server Address) *relay {
	ctx, stop := context.WithCancel(context.Background())
	r := &relay{listener: listener, server: server, pacer: server.pacer, stop: stop}
	r.running.Go(func() { r.accept(ctx) })
	return r
}

func (r *relay) close() {
	r.stop()
	_ = r.listener.Close()
	r.running.Wait()
}

func (r *relay) accept(ctx context.Context) {
	for {
		client, err := r.listener.Accept()
		switch {
		case err == nil:
			r.running.Go(func() { r.serve(ctx, client) })
		case errors.Is(err, net.ErrClosed):
			return
		default: // out of descriptors, until a client leaves
			time.Sleep(acceptPause)
		}
	}
}

// serve lasts until the server hangs up, which it does once it has read the end of the client's stream.
func (r *relay) serve(ctx context.Context, client net.Conn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = client.Close() })
	server, err := r.server.dial(ctx)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	admitted := make(chan struct{})
	r.running.Go(func() {
		newUplink(server, client, r.pacer).run(ctx, admitted)
		_ = server.(*net.TCPConn).CloseWrite()
	})
	downlink(client, server, admitted)
}

// downlink closes admitted if the server accepts the login.
func downlink(client io.Writer, server io.Reader, admitted chan<- struct{}) {
	var connack [4]byte
	n, err := io.ReadFull(server, connack[:])
	if err == nil && connack[3] == 0 {
		close(admitted)
	}
	_, _ = client.Write(connack[:n])
	_, _ = io.Copy(client, server)
	_, _ = io.Copy(io.Discard, server) // a client that has left may have packets still on their way
}

// An uplink carries a client's packets to the server.
type uplink struct {
	in    *bufio.Reader
	out   *bufio.Writer
	pacer *pacer
	topic []byte // the inbox's, as a PUBLISH packet's body starts with it
}

func newUplink(server io.Writer, client io.Reader, p *pacer) *uplink {
	topic := append(binary.BigEndian.AppendUint16(nil, uint16(len(p.Topic))), p.Topic...)
	out := bufio.NewWriterSize(server, relayBuffer)
	return &uplink{in: bufio.NewReaderSize(flushing{client, out}, max(relayBuffer, len(topic))), out: out, pacer: p, topic: topic}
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
func (u *uplink) run(ctx context.Context, admitted <-chan struct{}) {
	kind, length, err := readHeader(u.in)
	if err != nil || u.pass(kind, length) != nil || u.out.Flush() != nil {
		return
	}
	select {
	case <-admitted:
	case <-ctx.Done():
		return
	}
	for err == nil {
		err = u.next(ctx)
	}
	_ = u.out.Flush()
}

func (u *uplink) next(ctx context.Context) error {
	kind, length, err := readHeader(u.in)
	if err != nil {
		return err
	}
	payload, ok := u.inboxPayload(kind, length)
	if !ok {
		return u.pass(kind, length)
	}
	if err := u.out.Flush(); err != nil { // the room may be held by what is in the buffer
		return err
	}
	kept := min(payload, u.pacer.MaxPayload+1)
	u.pacer.take(ctx, kept)
	if err := u.pass(kind, length-payload+kept); err != nil {
		u.pacer.give(kept)
		return err
	}
	_, err = u.in.Discard(payload - kept)
	return err
}

// inboxPayload returns the size of the next packet's payload, if it is a message for the inbox.
func (u *uplink) inboxPayload(kind byte, length int) (size int, ok bool) {
	if size = length - len(u.topic); kind&qosBits != 0 {
		size -= 2 // the packet's id
	}
	if kind>>4 != publishKind || size < 0 {
		return 0, false
	}
	start, _ := u.in.Peek(len(u.topic)) // a failure recurs in pass
	return size, bytes.Equal(start, u.topic)
}

// pass sends a packet whose body is the next length bytes.
func (u *uplink) pass(kind byte, length int) error {
	_, _ = u.out.Write(appendHeader(u.out.AvailableBuffer(), kind, length)) // the next Flush reports a failure
	for length > 0 {
		if _, err := u.in.Peek(1); err != nil {
			return err
		}
		piece, _ := u.in.Peek(min(length, u.in.Buffered()))
		_, _ = u.out.Write(piece)
		n, _ := u.in.Discard(len(piece))
		length -= n
	}
	return nil
}
