package broker_test

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/gorilla/websocket"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/broker/brokertest"
)

var quiet = slog.New(slog.DiscardHandler)

func TestAddressesPrintWithoutSecrets(t *testing.T) {
	for raw, want := range map[string]string{
		"localhost":                          "tcp://localhost:1883",
		"tls://ann:s3cret@localhost":         "tls://localhost:8883",
		"wss://localhost/mqtt?token=s3cret":  "wss://localhost:443/mqtt",
		"mqtt://ann:s3cret%2F@[::1]:1884":    "mqtt://[::1]:1884",
		"tcp://ann:s3cret/more@localhost":    "must look like",
		"tcp://ann:1/s3cret@localhost":       "must look like",
		"tcp://ann:s3cret@localhost:port":    "must look like",
		"http://ann:s3cret@localhost:1883/x": "must start with",
	} {
		address, err := broker.ParseAddress(raw, broker.Credentials{Password: "s3cret"})
		got := address.String()
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) || strings.Contains(got, "s3cret") {
			t.Errorf("%s: %s, want %s", raw, got, want)
		}
	}
}

func TestEmbeddedNamesTheRemedyForATakenPort(t *testing.T) {
	taken := brokertest.Embedded(t)
	_, err := broker.Embed("127.0.0.1:"+taken.Port, t.TempDir(), broker.Credentials{}, broker.Inbox{}, quiet)
	if err == nil || !strings.Contains(err.Error(), "--broker "+taken.URL) {
		t.Errorf("got %v", err)
	}
}

func TestABrokerThatHangsUpGetsAFewAttempts(t *testing.T) {
	t.Parallel()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = l.Close() }()
	attempts := make(chan bool, 100)
	go func() {
		for c, err := l.Accept(); err == nil; c, err = l.Accept() {
			attempts <- true
			_, _ = c.Read(make([]byte, 1000))
			_ = c.Close()
		}
	}()
	err = broker.Keep(t.Context(), broker.Options{Address: brokertest.Address(t, l.Addr().String()), ClientID: "a"}, quiet, nil)
	if err == nil || len(attempts) != 4 {
		t.Errorf("%d attempts, %v", len(attempts), err)
	}
}

func TestWrongPasswordEndsKeep(t *testing.T) {
	e, err := broker.Embed("127.0.0.1:0", t.TempDir(), broker.Credentials{Username: "ann", Password: "right"}, broker.Inbox{}, quiet)
	if err != nil {
		t.Fatal(err)
	}
	defer e.Close()
	echo(t, e.Address())
	for _, login := range []broker.Credentials{{}, {Username: "ann", Password: "wrong"}} {
		address, _ := broker.ParseAddress(e.Address().String(), login)
		err := broker.Keep(t.Context(), broker.Options{Address: address, ClientID: "a", Patient: true}, quiet,
			func(context.Context, *broker.Conn) error { return nil })
		if !errors.Is(err, broker.ErrDenied) {
			t.Errorf("%q: %v", login.Password, err)
		}
	}
}

// echo checks that a message comes back through the broker.
func echo(t *testing.T, address broker.Address) {
	t.Helper()
	got := make(chan string, 1)
	c, err := broker.Dial(t.Context(), broker.Options{Address: address, ClientID: "echo", Handle: func(m broker.Message, ack func()) {
		ack()
		got <- string(m.Payload)
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	if err := errors.Join(c.Subscribe(t.Context(), "a", 1), c.Publish(t.Context(), broker.Message{Topic: "a", Payload: []byte("hi")})); err != nil {
		t.Fatal(err)
	}
	if text := <-got; text != "hi" {
		t.Errorf("got %q", text)
	}
}

func TestTLSAndWebSockets(t *testing.T) {
	backend := "127.0.0.1:" + brokertest.Embedded(t).Port
	plain, secure := httptest.NewServer(webSocketBridge(backend)), httptest.NewTLSServer(webSocketBridge(backend))
	defer plain.Close()
	defer secure.Close()
	// Go reads the trusted roots once, at the first handshake.
	t.Setenv("SSL_CERT_FILE", brokertest.File(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}))))
	listener, err := tls.Listen("tcp", "127.0.0.1:0", secure.TLS)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	go func() {
		if c, err := listener.Accept(); err == nil {
			bridge(backend, c, c)
		}
	}()
	echo(t, brokertest.Address(t, "tls://"+listener.Addr().String()))
	echo(t, brokertest.Address(t, "ws://"+plain.Listener.Addr().String()+"/mqtt"))
	echo(t, brokertest.Address(t, "wss://"+secure.Listener.Addr().String()+"/mqtt"))
}

func bridge(backend string, from io.Reader, to io.Writer) {
	c, err := net.Dial("tcp", backend)
	if err != nil {
		return
	}
	defer func() { _ = c.Close() }()
	go func() { _, _ = io.Copy(to, c) }()
	_, _ = io.Copy(c, from)
}

func webSocketBridge(backend string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if c, err := (&websocket.Upgrader{Subprotocols: []string{"mqtt"}}).Upgrade(w, r, nil); err == nil {
			f := &frames{Conn: c}
			bridge(backend, f, f)
			_ = c.Close()
		}
	}
}

// frames is a WebSocket as a stream of bytes.
type frames struct {
	*websocket.Conn
	unread []byte
}

func (f *frames) Read(p []byte) (n int, err error) {
	if len(f.unread) == 0 {
		_, f.unread, err = f.ReadMessage()
	}
	n = copy(p, f.unread)
	f.unread = f.unread[n:]
	return n, err
}

func (f *frames) Write(p []byte) (int, error) {
	return len(p), f.WriteMessage(websocket.BinaryMessage, p)
}
