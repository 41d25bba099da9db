package broker

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log/slog"
	"math"
	"net"
	"sync"
	"time"
)

const (
	relayBuffer = 8 << 10
	acceptPause = 100 * time.Millisecond
)

var errNoRoom = errors.New("no memory for a message")

// A relay stands between clients and NATS, which has no way to slow a sender down.
// It passes everything on as it is, but for the inbox's long messages and shared subscriptions.
type relay struct {
	listener net.Listener
	server   Address
	others   *pacer // of messages that are not for the inbox
	log      *slog.Logger
	stop     context.CancelFunc
	running  sync.WaitGroup
}

func startRelay(listener net.Listener, server Address, log *slog.Logger) *relay {
	ctx, stop := context.WithCancel(context.Background())
	r := &relay{listener: listener, server: server, others: newPacer(Inbox{}, storePatience), log: log, stop: stop}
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
	admitted, s := make(chan struct{}), &storing{pacer: r.others}
	r.running.Go(func() {
		if err := newUplink(server, client, r.server.pacer, s).run(ctx, admitted); errors.Is(err, errNoRoom) {
			r.log.Warn("the embedded broker disconnected a client", "error", err)
		}
		_ = server.(*net.TCPConn).CloseWrite()
		<-ctx.Done()
		s.release(math.MaxInt)
	})
	downlink(client, server, admitted, s)
}

// downlink closes admitted if the server accepts the login. It reads on after the client
// has left, whose packets may still be on their way to the server.
func downlink(client io.Writer, server io.Reader, admitted chan<- struct{}, s *storing) {
	out := bufio.NewWriterSize(forgiving{client}, relayBuffer)
	defer func() { _ = out.Flush() }()
	in := bufio.NewReaderSize(flushing{server, out}, relayBuffer)
	if connack, err := in.Peek(4); err == nil && connack[3] == 0 {
		close(admitted)
	}
	for {
		kind, length, err := readHeader(in)
		if err != nil || copyPacket(out, in, kind, length) != nil {
			return
		}
		if kind>>4 == pubackKind || kind>>4 == pubrecKind {
			s.release(1)
		}
	}
}

// forgiving is a writer that never fails.
type forgiving struct{ to io.Writer }

func (f forgiving) Write(p []byte) (int, error) {
	_, _ = f.to.Write(p)
	return len(p), nil
}
