package broker

import (
	"bufio"
	"bytes"
	"io"
	"testing"
	"testing/iotest"

	"github.com/eclipse/paho.mqtt.golang/packets"
)

func publishPacket(size int) []byte {
	p := packets.NewControlPacket(packets.Publish).(*packets.PublishPacket)
	p.TopicName, p.Qos, p.MessageID, p.Payload = "t", 1, 7, bytes.Repeat([]byte{0x80}, size)
	var b bytes.Buffer
	_ = p.Write(&b)
	return b.Bytes()
}

func clipBytes(stream []byte, limit int) io.Reader {
	return &clipped{in: bufio.NewReader(iotest.HalfReader(bytes.NewReader(stream))), limit: limit}
}

func TestClipCutsOnlyLongPackets(t *testing.T) {
	const header, limit = 5, 200
	sizes := []int{0, 122, 123, 195, 196, 20_000, 3 << 20, 1}
	var stream []byte
	for _, size := range sizes {
		stream = append(stream, publishPacket(size)...)
	}
	in := clipBytes(stream, limit)
	for _, size := range sizes {
		packet, err := packets.ReadPacket(in)
		if err != nil {
			t.Fatal(err)
		}
		if p := packet.(*packets.PublishPacket); p.MessageID != 7 || len(p.Payload) != min(size, limit-header) {
			t.Errorf("%d bytes came as %d, with id %d", size, len(p.Payload), p.MessageID)
		}
	}
}

func TestClipDivertsLongPackets(t *testing.T) {
	in := clipBytes(append(publishPacket(3<<20), publishPacket(9)...), 200).(*clipped)
	in.divert = firstThree
	for _, size := range []int{3, 9} {
		if packet, err := packets.ReadPacket(in); err != nil || packet.Details().MessageID != 7 || len(packet.(*packets.PublishPacket).Payload) != size {
			t.Fatalf("%.100v, %v", packet, err)
		}
	}
}

// FuzzClip checks that whatever a peer sends, paho is never told of a long packet.
func FuzzClip(f *testing.F) {
	f.Add(append(publishPacket(300), publishPacket(3)...))
	f.Add([]byte{0x30, 0xff, 0xff, 0xff, 0xff, 0x7f})
	f.Fuzz(func(t *testing.T, stream []byte) {
		const limit = 20
		out, _ := io.ReadAll(clipBytes(stream, limit))
		for at := 0; at+1 < len(out); at += 2 + int(out[at+1]) {
			if out[at+1] > limit {
				t.Fatalf("a packet of length %d at %d", out[at+1], at)
			}
		}
	})
}
