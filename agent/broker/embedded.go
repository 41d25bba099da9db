package broker

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"strings"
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
	server  *server.Server
	address Address
	scratch string // a folder to remove, or ""
}

// Embed starts a broker on listen, a host and port, that keeps its sessions in
// dir. Port 0 takes a free one. Beyond loopback it insists on credentials.
func Embed(listen, dir string, login Credentials, log *slog.Logger) (*Embedded, error) {
	at, err := listenAddress(listen, login)
	if err != nil {
		return nil, err
	}
	e, err := start(at, serverOptions(at, dir, login), log)
	if err != nil {
		return nil, err
	}
	if err := tidy(e.server); err != nil {
		log.Warn("cannot tidy the embedded broker's sessions", "folder", dir, "error", err)
	}
	return e, nil
}

// EmbedPrivate starts a broker for this process alone: it has a free loopback
// port and a secret password, and keeps nothing.
func EmbedPrivate(log *slog.Logger) (*Embedded, error) {
	dir, err := scratchFolder()
	if err != nil {
		return nil, err
	}
	at := &net.TCPAddr{IP: loopback}
	options := serverOptions(at, dir, Credentials{"pipit", rand.Text()})
	options.MQTT.ConsumerMemoryStorage = true // closing one in a file sleeps for 10 ms
	e, err := start(at, options, log)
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

func start(at *net.TCPAddr, options *server.Options, log *slog.Logger) (*Embedded, error) {
	s, err := server.NewServer(options)
	if err != nil {
		return nil, fmt.Errorf("start the embedded broker: %w", err)
	}
	logger := &serverLog{log: log}
	s.SetLogger(logger, false, false)
	s.Start() // returns once it listens, or has reported a fatal error
	if err := logger.fatal.Load(); err != nil {
		s.Shutdown()
		return nil, startError(at.String(), *err)
	}
	if at.IP == nil || at.IP.IsUnspecified() {
		at.IP = loopback
	}
	at.Port = options.MQTT.Port
	login := Credentials{options.MQTT.Username, options.MQTT.Password}
	return &Embedded{server: s, address: Address{url.URL{Scheme: "tcp", Host: at.String()}, login}}, nil
}

// Address returns where this device reaches the broker.
func (e *Embedded) Address() Address { return e.address }

// Close stops the broker.
func (e *Embedded) Close() {
	e.server.Shutdown()
	e.server.WaitForShutdown()
	_ = os.RemoveAll(e.scratch)
}

func listenAddress(listen string, login Credentials) (*net.TCPAddr, error) {
	at, err := net.ResolveTCPAddr("tcp", listen)
	switch {
	case err != nil:
		return nil, fmt.Errorf("--listen must be HOST:PORT, such as 127.0.0.1:1883: %w", err)
	case (login.Username == "") != (login.Password == ""):
		return nil, errors.New("the embedded broker needs both --username and --password, or neither")
	case !at.IP.IsLoopback() && login.Password == "":
		return nil, fmt.Errorf("the embedded broker listens on %s only with credentials, since anyone on the network could use it; "+
			"set --username and --password, or listen on 127.0.0.1", listen)
	}
	return at, nil
}

func serverOptions(at *net.TCPAddr, dir string, login Credentials) *server.Options {
	host, _, _ := net.SplitHostPort(at.String())
	return &server.Options{
		ServerName: "pipit", NoSigs: true, DontListen: true, MaxPayload: EmbeddedMaxPayload,
		JetStream: true, StoreDir: dir, JetStreamMaxMemory: embeddedMemory,
		JetStreamMaxStore:      embeddedBacklog + embeddedBacklog/4, // the rest is for sessions and retained messages
		DisableJetStreamBanner: true,
		MQTT: server.MQTTOpts{
			Host: host, Port: cmp.Or(at.Port, server.RANDOM_PORT),
			Username: login.Username, Password: login.Password, AckWait: redeliverAfter,
		},
	}
}

func startError(listen string, err error) error {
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
	// The cause comes last, and is needed whole for errors.Is.
	err := fmt.Errorf(strings.Replace(format, ": %v", ": %w", 1), v...)
	l.fatal.Store(&err)
}
