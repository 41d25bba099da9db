package broker

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	embeddedMemory = 16 << 20
	maxPending     = EmbeddedMaxPayload + 4<<20 // bytes on their way to a subscriber; one that lags more is disconnected
	maxAckPending  = 64                         // messages, likewise; the rest wait in the store
	// NATS delivers an unacknowledged message again after this, and not on a reconnect.
	redeliverAfter = 5 * time.Second
)

// An instance is a running NATS server, which listens on a loopback port.
type instance struct {
	*server.Server
	port    int
	scratch string // its store's folder, if that is to be removed
	log     *serverLog
}

func serverOptions(dir string, port int, login Credentials, backlog int64) *server.Options {
	return &server.Options{
		ServerName: "pipit", NoSigs: true, DontListen: true, MaxPayload: EmbeddedMaxPayload, MaxPending: maxPending,
		JetStream: true, StoreDir: dir, JetStreamMaxMemory: embeddedMemory,
		JetStreamMaxStore:      backlog + backlog/4, // the rest is for sessions and retained messages
		DisableJetStreamBanner: true,
		MQTT: server.MQTTOpts{
			Host: loopback.String(), Port: port,
			Username: login.Username, Password: login.Password, AckWait: redeliverAfter, MaxAckPending: maxAckPending,
		},
	}
}

// startNATS gives a server without a StoreDir a scratch folder.
func startNATS(options *server.Options, log *slog.Logger) (_ *instance, err error) {
	n := &instance{log: &serverLog{log: log, troubled: make(chan struct{}, 1)}}
	if options.StoreDir == "" {
		if n.scratch, err = scratchFolder(); err != nil {
			return nil, err
		}
		options.StoreDir = n.scratch
	}
	if n.Server, err = server.NewServer(options); err != nil {
		return nil, fmt.Errorf("start the embedded broker: %w", errors.Join(err, os.RemoveAll(n.scratch)))
	}
	n.SetLogger(n.log, false, false)
	n.Start() // returns once it listens, or has reported a fatal error
	if err := n.log.fatal.Load(); err != nil {
		n.close()
		return nil, fmt.Errorf("start the embedded broker: %w", *err)
	}
	n.port = options.MQTT.Port
	return n, nil
}

func (n *instance) close() {
	n.Shutdown()
	n.WaitForShutdown()
	_ = os.RemoveAll(n.scratch)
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

// serverLog passes on the server's warnings. They are its only word of a failed store.
type serverLog struct {
	log      *slog.Logger
	fatal    atomic.Pointer[error]
	broken   atomic.Bool   // the store takes no more writes, even once there is room
	troubled chan struct{} // holds a value after a warning
}

func (*serverLog) Noticef(string, ...any) {}
func (*serverLog) Debugf(string, ...any)  {}
func (*serverLog) Tracef(string, ...any)  {}

func (l *serverLog) Warnf(format string, v ...any) {
	if strings.HasPrefix(format, "Maximum payloads over") { // advice on EmbeddedMaxPayload
		return
	}
	message := fmt.Sprintf(format, v...)
	l.log.Warn("embedded broker", "message", message)
	if strings.Contains(message, "ritical write error") || strings.Contains(message, "will be DISABLED") {
		l.broken.Store(true)
	}
	raise(l.troubled)
}

func (l *serverLog) Errorf(format string, v ...any) { l.Warnf(format, v...) }

func (l *serverLog) Fatalf(format string, v ...any) {
	err := fmt.Errorf(format, v...)
	l.fatal.Store(&err)
}
