package broker

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	// EmbeddedMaxPayload is the largest message that the embedded broker
	// carries. It disconnects the sender of a larger one.
	EmbeddedMaxPayload = 8 << 20

	embeddedMemory = 16 << 20
	// NATS delivers an unacknowledged message again after this, and not on a reconnect.
	redeliverAfter = 5 * time.Second
)

var (
	loopback = net.IPv4(127, 0, 0, 1)
	// Bytes held for absent subscribers; past it, the oldest messages go. A test lowers it.
	embeddedBacklog int64 = 256 << 20
)

// Embedded is an MQTT broker inside this process.
type Embedded struct {
	server          *server.Server // listens on a free loopback port
	relay           *relay         // from address to inside; a private broker has none
	address, inside Address
	scratch         string // a folder to remove, or ""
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
	e, err := start(serverOptions(dir, login), log)
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	if err := tidy(e.server); err != nil {
		log.Warn("cannot tidy the embedded broker's sessions", "folder", dir, "error", err)
	}
	e.address, e.inside.pacer = localAddress(*listener.Addr().(*net.TCPAddr), login), newPacer(inbox)
	e.relay = startRelay(listener, e.inside)
	return e, nil
}

// EmbedPrivate starts a broker for this process alone: it has a free loopback
// port and a secret password, and keeps nothing.
func EmbedPrivate(log *slog.Logger) (*Embedded, error) {
	dir, err := scratchFolder()
	if err != nil {
		return nil, err
	}
	options := serverOptions(dir, Credentials{Username: "pipit", Password: rand.Text()})
	options.MQTT.ConsumerMemoryStorage = true // closing one in a file sleeps for 10 ms
	e, err := start(options, log)
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	e.scratch = dir
	return e, nil
}

// scratchFolder prefers RAM. The broker makes dozens of synchronous writes as it
// starts and stops, and the first token would wait for the card.
func scratchFolder() (string, error) {
	const pattern = "pipit-broker-"
	if dir, err := os.MkdirTemp("/dev/shm", pattern); err == nil {
		return dir, nil
	}
	return os.MkdirTemp("", pattern)
}

func start(options *server.Options, log *slog.Logger) (*Embedded, error) {
	s, err := server.NewServer(options)
	if err != nil {
		return nil, fmt.Errorf("start the embedded broker: %w", err)
	}
	logger := &serverLog{log: log}
	s.SetLogger(logger, false, false)
	s.Start() // returns once it listens, or has reported a fatal error
	if err := logger.fatal.Load(); err != nil {
		s.Shutdown()
		return nil, fmt.Errorf("start the embedded broker: %w", *err)
	}
	inside := localAddress(net.TCPAddr{IP: loopback, Port: options.MQTT.Port}, Credentials{Username: options.MQTT.Username, Password: options.MQTT.Password})
	return &Embedded{server: s, address: inside, inside: inside}, nil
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
func (e *Embedded) Close() {
	if e.relay != nil {
		defer e.relay.close() // last, so that it passes on what the server has sent
	}
	e.server.Shutdown()
	e.server.WaitForShutdown()
	_ = os.RemoveAll(e.scratch)
}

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

func serverOptions(dir string, login Credentials) *server.Options {
	return &server.Options{
		ServerName: "pipit", NoSigs: true, DontListen: true, MaxPayload: EmbeddedMaxPayload,
		JetStream: true, StoreDir: dir, JetStreamMaxMemory: embeddedMemory,
		JetStreamMaxStore:      embeddedBacklog + embeddedBacklog/4, // the rest is for sessions and retained messages
		DisableJetStreamBanner: true,
		MQTT: server.MQTTOpts{
			Host: loopback.String(), Port: server.RANDOM_PORT,
			Username: login.Username, Password: login.Password, AckWait: redeliverAfter,
		},
	}
}

func listenError(listen string, err error) error {
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("%s is taken; if a broker runs there, use it with --broker tcp://%[1]s, or else choose another address with --listen", listen)
	}
	return fmt.Errorf("start the embedded broker: %w", err)
}

// serverLog passes on the server's warnings, and keeps its fatal error.
type serverLog struct {
	log   *slog.Logger
	fatal atomic.Pointer[error]
}

func (*serverLog) Noticef(string, ...any) {}
func (*serverLog) Debugf(string, ...any)  {}
func (*serverLog) Tracef(string, ...any)  {}

func (l *serverLog) Warnf(format string, v ...any) {
	l.log.Warn("embedded broker", "message", fmt.Sprintf(format, v...))
}

func (l *serverLog) Errorf(format string, v ...any) { l.Warnf(format, v...) }

func (l *serverLog) Fatalf(format string, v ...any) {
	err := fmt.Errorf(format, v...)
	l.fatal.Store(&err)
}
