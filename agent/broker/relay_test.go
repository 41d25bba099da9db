package broker

import (
	"bytes"
	"context"
	"io"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/eclipse/paho.mqtt.golang/packets"
)

func setPatience(t *testing.T, d time.Duration) {
	old := pacePatience
	t.Cleanup(func() { pacePatience = old })
	pacePatience = d
}

type delivery struct {
	Message
	ack func()
}

// inboxReader acknowledges nothing by itself.
func inboxReader(t *testing.T, e *Embedded) <-chan delivery {
	got := make(chan delivery, 100)
	c, err := Dial(t.Context(), Options{Address: e.Inside(), ClientID: "reader", MaxPayload: EmbeddedMaxPayload,
		Handle: func(m Message, ack func()) { got <- delivery{m, ack} }})
	if err == nil {
		t.Cleanup(c.Close)
		err = c.Subscribe(t.Context(), "inbox", 1)
	}
	if err != nil {
		t.Fatal(err)
	}
	return got
}

func burst(count int) (messages []Message) {
	for i := range count {
		messages = append(messages, Message{Topic: "inbox", Payload: bytes.Repeat([]byte(strconv.Itoa(i)), 1_000_000)})
	}
	return messages
}

func TestABurstWaitsForTheInboxsReader(t *testing.T) {
	setPatience(t, time.Hour)
	e := embed(t, t.TempDir())
	got, messages, sent := inboxReader(t, e), burst(4), make(chan error, 1)
	sender, _ := subscriber(t, e, "sender", false)
	other, heard := subscriber(t, e, "other", false)
	go func() { sent <- sender.Publish(t.Context(), messages...) }()
	for i, want := range messages {
		d := <-got
		publish(t, other, "other", "other topics go on")
		<-heard
		if time.Sleep(50 * time.Millisecond); len(got) > 0 || !bytes.Equal(d.Payload, want.Payload) {
			t.Fatalf("message %d came as %.10q, with %d more behind it", i, d.Payload, len(got))
		}
		d.ack()
	}
	if err := <-sent; err != nil {
		t.Error(err)
	}
}

func TestSendersGoOnWithoutAReader(t *testing.T) {
	setPatience(t, 10*time.Millisecond)
	sender, _ := subscriber(t, embed(t, t.TempDir()), "sender", false)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := sender.Publish(ctx, burst(3)...); err != nil {
		t.Error(err)
	}
}

func packet(topic string, qos byte, size int) []byte {
	p := packets.NewControlPacket(packets.Publish).(*packets.PublishPacket)
	p.TopicName, p.Qos, p.MessageID, p.Payload = topic, qos, 7, []byte(strings.Repeat("x", size))
	var b bytes.Buffer
	_ = p.Write(&b)
	return b.Bytes()
}

// relayed returns what the server gets of a stream, and the bytes that then count as in transit.
func relayed(ctx context.Context, stream []byte, admit bool) (out []byte, held int64) {
	var server bytes.Buffer
	p, admitted := newPacer(testInbox(200), pacePatience), make(chan struct{})
	if admit {
		close(admitted)
	}
	_ = newUplink(&server, iotest.HalfReader(bytes.NewReader(stream)), p, &storing{pacer: newPacer(Inbox{}, storePatience)}).run(ctx, admitted)
	return server.Bytes(), p.held.Load()
}

var connectPacket = []byte{0x10, 2, 'h', 'i'} // the relay does not read its body

func TestTheRelayCountsAndDivertsOnlyTheInboxsMessages(t *testing.T) {
	others := bytes.Join([][]byte{connectPacket, packet("inbox/x", 1, 50_000), packet("inboy", 0, 300), packet("i", 0, 0), {0xc0, 0}}, nil)
	stream, want, weight := bytes.Clone(others), bytes.Clone(others), 0
	for qos := range byte(3) {
		for _, size := range []int{0, 200, 201, 9 << 20, 1} {
			passed := size
			if size > 200 {
				passed = 3
			}
			stream, want = append(stream, packet("inbox", qos, size)...), append(want, packet("inbox", qos, passed)...)
			weight += passed + messageWeight
		}
	}
	unfinished := packet("inbox", 1, 100)[:50]
	if got, held := relayed(t.Context(), append(stream, unfinished...), true); !bytes.Equal(got, append(want, unfinished...)) || held != int64(weight) {
		t.Errorf("%d bytes passed and %d are held, want %d and %d", len(got), held, len(want)+len(unfinished), weight)
	}
}

func TestARefusedClientTakesNoRoom(t *testing.T) {
	admitted := make(chan struct{})
	downlink(io.Discard, bytes.NewReader([]byte{0x20, 2, 0, packets.ErrRefusedNotAuthorised}), admitted, &storing{})
	select {
	case <-admitted:
		t.Error("it was admitted")
	default:
	}
	hungUp, cancel := context.WithCancel(t.Context())
	cancel()
	if got, held := relayed(hungUp, append(bytes.Clone(connectPacket), packet("inbox", 1, 100)...), false); !bytes.Equal(got, connectPacket) || held != 0 {
		t.Errorf("%q passed, and %d bytes are held", got, held)
	}
}

func TestOtherTopicsWaitForTheStore(t *testing.T) {
	s := &storing{pacer: newPacer(Inbox{}, storePatience)}
	s.skip(0x32)
	s.add(t.Context(), paceWindow/2)
	acknowledge := func() { downlink(io.Discard, bytes.NewReader([]byte{0xd0, 0, 0x40, 2, 0, 7}), make(chan struct{}), s) }
	if acknowledge(); s.pacer.held.Load() == 0 {
		t.Error("the inbox's acknowledgement freed another message's room")
	}
	if acknowledge(); s.pacer.held.Load() != 0 {
		t.Errorf("%d bytes are held", s.pacer.held.Load())
	}
}

// FuzzDownlink checks that packets reach the client as they are.
func FuzzDownlink(f *testing.F) {
	f.Add([]byte{0x40, 2, 0, 7}, 300)
	f.Fuzz(func(t *testing.T, noise []byte, size int) {
		var client bytes.Buffer
		whole := append([]byte{0x20, 2, 0, 0}, packet("a", 1, size&0xffff)...)
		downlink(&client, iotest.HalfReader(bytes.NewReader(append(whole, noise...))), make(chan struct{}), &storing{})
		if !bytes.HasPrefix(client.Bytes(), whole) || client.Len() > len(whole)+len(noise) {
			t.Errorf("%d bytes became %d", len(whole)+len(noise), client.Len())
		}
	})
}

// FuzzRelay checks that no long message reaches the inbox, and that a second relay changes nothing.
func FuzzRelay(f *testing.F) {
	f.Add(append(packet("inbox", 1, 300), packet("other", 0, 3)...))
	f.Add([]byte{0x32, 0xff, 0xff, 0xff, 0x7f, 0, 5, 'i', 'n', 'b', 'o', 'x'})
	f.Add([]byte("\x82\x12\x00\x01\x00\x01a\x00\x00\x09$share/g/\x01"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		once, _ := relayed(t.Context(), append(bytes.Clone(connectPacket), stream[:min(len(stream), 4096)]...), true)
		if twice, _ := relayed(t.Context(), once, true); !bytes.Equal(once, twice) {
			t.Fatalf("%q became %q", once, twice)
		}
		for in := bytes.NewReader(once); ; {
			kind, length, err := readHeader(in)
			if err != nil || length > in.Len() {
				return
			}
			body := make([]byte, length)
			if _, _ = in.Read(body); kind>>4 == publishKind && bytes.HasPrefix(body, []byte("\x00\x05inbox")) && length > 7+2+200 {
				t.Fatalf("a message of length %d", length)
			}
		}
	})
}
