package broker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"sync"
	"syscall"

	"github.com/nats-io/nats-server/v2/server"
)

// EmbeddedMaxPayload is the largest message that the embedded broker carries:
// the largest job and its headers. It disconnects the sender of a larger one.
const EmbeddedMaxPayload = 16<<20 + 4<<10

var (
	loopback = net.IPv4(127, 0, 0, 1)
	// Bytes held for absent subscribers; past it, the oldest messages go. A test lowers it.
	embeddedBacklog int64 = 256 << 20
)

// Embedded is an MQTT broker inside this process.
type Embedded struct {
	address, inside Address
	close           func()
}

// Embed starts a broker on listen, a host and port, that keeps its sessions in
// dir. Port 0 takes a free one. Beyond loopback it insists on credentials.
func Embed(listen, dir string, login Credentials, inbox Inbox, log *slog.Logger) (*Embedded, error) {
	at, err := listenAddress(listen, login)
	if err != nil {
		return nil, err
	}
	listener, err := net.ListenTCP("tcp", at)
	if err != nil {
		return nil, listenError(at.String(), err)
	}
	h := home{dir, login, log}
	n, err := h.start(server.RANDOM_PORT)
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	e := &Embedded{address: localAddress(*listener.Addr().(*net.TCPAddr), login), inside: localAddress(net.TCPAddr{IP: loopback, Port: n.port}, login)}
	e.inside.pacer = newPacer(inbox, pacePatience)
	relay := startRelay(listener, e.inside, log)
	ctx, stop := context.WithCancel(context.Background())
	var keeping sync.WaitGroup
	keeping.Go(func() { h.keep(ctx, n) })
	// The relay goes last, so that it passes on what the server has sent.
	e.close = func() { stop(); keeping.Wait(); relay.close() }
	return e, nil
}

// EmbedPrivate starts a broker for this process alone: it has a free loopback
// port and a secret password, and keeps nothing.
func EmbedPrivate(log *slog.Logger) (*Embedded, error) {
	login := Credentials{Username: "pipit", Password: rand.Text()}
	options := serverOptions("", server.RANDOM_PORT, login, embeddedBacklog)
	options.MQTT.ConsumerMemoryStorage = true // closing one in a file sleeps for 10 ms
	n, err := startNATS(options, log)
	if err != nil {
		return nil, err
	}
	address := localAddress(net.TCPAddr{IP: loopback, Port: n.port}, login)
	return &Embedded{address: address, inside: address, close: n.close}, nil
}

func localAddress(at net.TCPAddr, login Credentials) Address {
	if at.IP.IsUnspecified() {
		at.IP = loopback
	}
	return Address{url: url.URL{Scheme: "tcp", Host: at.String()}, login: login}
}

// Address returns where this device's clients reach the broker.
func (e *Embedded) Address() Address { return e.address }

// Inside returns where the inbox's reader connects. Its acknowledgements set the senders' pace.
func (e *Embedded) Inside() Address { return e.inside }

// Close stops the broker.
func (e *Embedded) Close() { e.close() }

func listenAddress(listen string, login Credentials) (*net.TCPAddr, error) {
	at, err := net.ResolveTCPAddr("tcp", listen)
	switch {
	case err != nil:
		return nil, fmt.Errorf("--listen must be HOST:PORT, such as 127.0.0.1:1883: %w", err)
	case login.TLS != nil:
		return nil, errors.New("certificates are set, but the embedded broker has no TLS; use them with --broker tls://HOST")
	case (login.Username == "") != (login.Password == ""):
		return nil, errors.New("the embedded broker needs both --username and --password, or neither")
	case !at.IP.IsLoopback() && login.Password == "":
		return nil, fmt.Errorf("the embedded broker listens on %s only with credentials, since anyone on the network could use it; "+
			"set --username and --password, or listen on 127.0.0.1", listen)
	}
	return at, nil
}

func listenError(listen string, err error) error {
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("%s is taken; if a broker runs there, use it with --broker tcp://%[1]s, or else choose another address with --listen", listen)
	}
	return fmt.Errorf("start the embedded broker: %w", err)
}
