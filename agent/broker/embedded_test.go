package broker

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
)

func TestOnlyLoopbackGoesWithoutCredentials(t *testing.T) {
	for listen, open := range map[string]bool{
		"127.0.0.1:1883": true, "127.0.0.2:0": true, "[::1]:1883": true,
		":1883": false, "0.0.0.0:1883": false, "[::]:1883": false, "192.0.2.1:1883": false,
	} {
		if _, err := listenAddress(listen, Credentials{}); (err == nil) != open {
			t.Errorf("%s without credentials: %v", listen, err)
		}
		if _, err := listenAddress(listen, Credentials{Username: "ann"}); err == nil {
			t.Errorf("%s without a password was allowed", listen)
		}
		if _, err := listenAddress(listen, Credentials{Username: "ann", Password: "secret"}); err != nil {
			t.Errorf("%s with credentials: %v", listen, err)
		}
	}
}

// testInbox diverts a long payload to its first three bytes, and has memory for 2 MiB on another topic.
func testInbox(maxPayload int) Inbox {
	return Inbox{Topic: "inbox", MaxPayload: maxPayload, Divert: firstThree, Reserve: func(bytes int64) (func(), error) {
		if bytes > brokerCopies*2<<20 {
			return nil, errors.New("no")
		}
		return func() {}, nil
	}}
}

func firstThree(_ string, payload io.Reader, _ int) []byte {
	start, _ := io.ReadAll(io.LimitReader(payload, 3))
	return start
}

// bare starts a server without a relay.
func bare(t *testing.T, dir string) (*instance, *Embedded) {
	n, err := home{dir: dir, log: slog.New(slog.NewTextHandler(t.Output(), nil))}.start(server.RANDOM_PORT)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(n.close)
	return n, &Embedded{address: localAddress(net.TCPAddr{IP: loopback, Port: n.port}, Credentials{})}
}

func embed(t *testing.T, dir string) *Embedded {
	t.Helper()
	e, err := Embed("127.0.0.1:0", dir, Credentials{}, testInbox(1<<20), slog.New(slog.NewTextHandler(t.Output(), nil)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.Close)
	return e
}

// subscriber connects a client that subscribes to the topic named like itself.
func subscriber(t *testing.T, e *Embedded, id string, persistent bool) (*Conn, <-chan string) {
	t.Helper()
	got := make(chan string, 1000)
	c, err := Dial(t.Context(), Options{Address: e.Address(), ClientID: id, Persistent: persistent, Handle: func(m Message, ack func()) {
		ack()
		got <- string(m.Payload)
	}})
	if err == nil {
		t.Cleanup(c.Close)
		err = c.Subscribe(t.Context(), id, 1)
	}
	if err != nil {
		t.Fatal(err)
	}
	return c, got
}

func publish(t *testing.T, c *Conn, topic, payload string) {
	t.Helper()
	if err := c.Publish(t.Context(), Message{Topic: topic, Payload: []byte(payload)}); err != nil {
		t.Fatal(err)
	}
}

func subscriptions(t *testing.T, n *instance) (count int) {
	info, err := n.Jsz(&server.JSzOptions{Accounts: true, Streams: true})
	if err != nil {
		t.Fatal(err)
	}
	for _, stream := range info.AccountDetails[0].Streams {
		if stream.Name == messageStream {
			count = stream.State.Consumers
		}
	}
	return count
}

func TestOnlyPersistentSessionsOutliveARestart(t *testing.T) {
	dir := t.TempDir()
	n, first := bare(t, dir)
	subscriber(t, first, "clean", false)
	subscriber(t, first, "persistent", true)
	if err := n.ShutdownJetStream(); err != nil { // as in a power cut, the store sees no client leave
		t.Fatal(err)
	}
	n.close()

	n, second := bare(t, dir)
	live, heard := subscriber(t, second, "live", false)
	before := subscriptions(t, n)
	if err := tidy(n.Server, embeddedBacklog); err != nil { // as when a client is quicker than Embed
		t.Fatal(err)
	}
	publish(t, live, "persistent", "kept")
	publish(t, live, "live", "passed on")
	if after := subscriptions(t, n); before != 2 || after != 2 {
		t.Fatalf("messages are kept for %d subscriptions, then for %d", before, after)
	}
	if _, held := subscriber(t, second, "persistent", true); <-held != "kept" || <-heard != "passed on" {
		t.Error("a message was changed")
	}
}

func TestAnAbsentSubscriberCannotFillTheBroker(t *testing.T) {
	defer func(old int64) { embeddedBacklog = old }(embeddedBacklog)
	embeddedBacklog = 1 << 20
	e := embed(t, t.TempDir())
	absent, _ := subscriber(t, e, "absent", true)
	absent.Close()
	present, heard := subscriber(t, e, "present", false)
	for range 100 {
		publish(t, present, "absent", string(make([]byte, 32<<10)))
	}
	late, _ := subscriber(t, e, "late", false)
	if publish(t, late, "present", "hi"); <-heard != "hi" {
		t.Error("the message was changed")
	}
}

// An agent that stops gives up on its last state, and then says that it is offline.
func TestAnAbandonedPublicationDoesNotFollowALaterOne(t *testing.T) {
	c, heard := subscriber(t, embed(t, t.TempDir()), "a", false)
	over, cancel := context.WithCancel(t.Context())
	cancel()
	for range 50 {
		_ = c.Publish(over, Message{Topic: "a", Payload: []byte("abandoned")})
		publish(t, c, "a", "later")
		publish(t, c, "a", "end")
		var last string
		for got := <-heard; got != "end"; got = <-heard {
			last = got
		}
		if last != "later" {
			t.Fatalf("%q came last", last)
		}
	}
}
