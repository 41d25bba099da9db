// Package brokertest runs real brokers on loopback for tests, and watches them.
package brokertest

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/hal/testenv"
)

const patience = 60 * time.Second

// Broker is a running broker. It stops with the test.
type Broker struct {
	URL   string
	Port  string
	start func() (stop func())
	stop  func()
}

// Each runs test against the embedded broker and against Mosquitto.
func Each(t *testing.T, test func(*testing.T, *Broker)) {
	t.Run("embedded", func(t *testing.T) { test(t, Embedded(t)) })
	t.Run("mosquitto", func(t *testing.T) { test(t, Mosquitto(t, "allow_anonymous true")) })
}

// Embedded starts the embedded broker.
func Embedded(t testing.TB) *Broker {
	port, unlimited := FreePort(t), broker.Inbox{Reserve: func(int64) (func(), error) { return func() {}, nil }}
	return launch(t, port, func() func() {
		e, err := broker.Embed("127.0.0.1:"+port, t.TempDir(), broker.Credentials{}, unlimited, slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		return e.Close
	})
}

// Mosquitto starts Mosquitto, with config after its first listener's line.
func Mosquitto(t testing.TB, config string) *Broker {
	program, port := testenv.Program(t, "mosquitto"), FreePort(t)
	// Started as root, it would otherwise become a user who cannot read the test's files.
	path := File(t, fmt.Sprintf("user root\nset_tcp_nodelay true\nlistener %s 127.0.0.1\n%s\n", port, config))
	return launch(t, port, func() func() {
		cmd := exec.Command(program, "-c", path)
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		return func() { _ = cmd.Process.Kill(); _ = cmd.Wait() }
	})
}

func launch(t testing.TB, port string, start func() func()) *Broker {
	b := &Broker{URL: "tcp://127.0.0.1:" + port, Port: port, stop: func() {}}
	b.start = func() func() {
		stop := sync.OnceFunc(start())
		t.Cleanup(stop)
		Eventually(t, "the broker listens", func() bool {
			c, err := net.Dial("tcp", "127.0.0.1:"+port)
			return err == nil && c.Close() == nil
		})
		return stop
	}
	b.Start()
	return b
}

// Stop ends the broker.
func (b *Broker) Stop() { b.stop() }

// Start brings a stopped broker back on its port, remembering nothing.
func (b *Broker) Start() { b.stop = b.start() }

// Address parses a broker's URL.
func Address(t testing.TB, url string) broker.Address {
	a, err := broker.ParseAddress(url, broker.Credentials{})
	if err != nil {
		t.Fatal(err)
	}
	return a
}

// FreePort returns a loopback port that is the test's until it ends, even while
// nothing listens on it. The port is below those that the system gives out by
// itself, and a UDP socket of the same number keeps other tests away.
func FreePort(t testing.TB) string {
	var err error
	for range 100 {
		port := fmt.Sprint(20000 + rand.IntN(10000))
		if err = claim(t, "127.0.0.1:"+port); err == nil {
			return port
		}
	}
	t.Fatal(err)
	return ""
}

func claim(t testing.TB, address string) error {
	marker, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	t.Cleanup(func() { _ = marker.Close() })
	l, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	return l.Close()
}

// File writes a temporary file and returns its path.
func File(t testing.TB, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// Eventually waits for a condition.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Watcher is a plain paho client that sees every message on a broker.
type Watcher struct {
	t      testing.TB
	client paho.Client
	mu     sync.Mutex
	seen   []paho.Message
}

// Watch connects a Watcher until the test ends.
func Watch(t testing.TB, url string) *Watcher {
	w := &Watcher{t: t, client: paho.NewClient(paho.NewClientOptions().AddBroker(url).SetAutoReconnect(false))}
	w.wait(w.client.Connect())
	t.Cleanup(func() { w.client.Disconnect(100) })
	w.wait(w.client.Subscribe("+/#", 1, func(_ paho.Client, m paho.Message) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.seen = append(w.seen, m)
	}))
	return w
}

func (w *Watcher) wait(token paho.Token) {
	if !token.WaitTimeout(patience) || token.Error() != nil {
		w.t.Fatalf("no answer from the broker: %v", token.Error())
	}
}

// Publish sends a message at QoS 1.
func (w *Watcher) Publish(topic, payload string, retain bool) {
	w.wait(w.client.Publish(topic, 1, retain, payload))
}

// Next waits for the first message on topic that it has not returned yet,
// decodes its JSON into value unless that is nil, and returns its text.
func (w *Watcher) Next(topic string, value any) (text string) {
	w.t.Helper()
	Eventually(w.t, "a message comes on "+topic, func() (ok bool) {
		text, ok = w.Take(topic)
		return ok
	})
	if value != nil {
		if err := json.Unmarshal([]byte(text), value); err != nil {
			w.t.Fatalf("%s: %v", text, err)
		}
	}
	return text
}

// Take is Next without waiting or decoding.
func (w *Watcher) Take(topic string) (text string, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	at := slices.IndexFunc(w.seen, func(m paho.Message) bool { return m.Topic() == topic })
	if at < 0 {
		return "", false
	}
	text = string(w.seen[at].Payload())
	w.seen = slices.Delete(w.seen, at, at+1)
	return text, true
}
