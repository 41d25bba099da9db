package broker

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// The JetStream streams in which NATS keeps its MQTT state.
const (
	messageStream = "$MQTT_msgs" // what subscribers have yet to acknowledge
	releaseStream = "$MQTT_out"  // the same for QoS 2's PUBREL
	sessionStream = "$MQTT_sess"
)

// tidy keeps subscribers that never return from filling the broker's store.
// Once that is full, NATS lets no client connect, even after a restart.
func tidy(s *server.Server, backlog int64) error {
	conn, err := nats.Connect("", nats.InProcessServer(s), nats.Timeout(connectTimeout))
	if err != nil {
		return err
	}
	defer conn.Close()
	k := keeper{s, conn}
	return errors.Join(k.boundMessages(backlog), k.endLeftSessions())
}

// A keeper uses the server's JetStream API, whose client package would add to every agent's memory.
type keeper struct {
	server *server.Server
	conn   *nats.Conn
}

// A sessionRecord is a message of sessionStream.
type sessionRecord struct {
	ID        string                           `json:"id"`
	Clean     bool                             `json:"clean"`
	Consumers map[string]server.ConsumerConfig `json:"cons"`
	Release   *server.ConsumerConfig           `json:"pubrel"`
}

// boundMessages gives the stream a limit, which NATS would not. The stream may
// exist, or the first client may be making it, so only the update must succeed.
func (k keeper) boundMessages(backlog int64) error {
	config := &server.StreamConfig{
		Name: messageStream, Subjects: []string{"$MQTT.msgs.>"}, Storage: server.FileStorage,
		Retention: server.InterestPolicy, MaxBytes: backlog, Discard: server.DiscardOld,
	}
	_, err := k.call(config, server.JSApiStreamCreateT, messageStream)
	if err != nil {
		_, err = k.call(config, server.JSApiStreamUpdateT, messageStream)
	}
	return err
}

// endLeftSessions ends the clean sessions that were open when the broker last
// stopped. NATS would go on collecting messages for them.
func (k keeper) endLeftSessions() error {
	for seq := uint64(0); ; {
		stored, err := k.call(server.JSApiMsgGetRequest{Seq: seq + 1, NextFor: ">"}, server.JSApiMsgGetT, sessionStream)
		if server.IsNatsErr(err, server.JSStreamNotFoundErr, server.JSNoMessageFoundErr) {
			return nil
		}
		if err != nil {
			return err
		}
		seq = stored.Sequence
		var r sessionRecord
		if json.Unmarshal(stored.Data, &r) == nil && r.Clean && k.gone(r.ID) {
			k.end(r, seq)
		}
	}
}

func (k keeper) gone(clientID string) bool {
	connected, err := k.server.Connz(&server.ConnzOptions{MQTTClient: clientID})
	return err == nil && len(connected.Conns) == 0
}

// end ignores failures: a client that comes or goes just now removes these itself.
func (k keeper) end(r sessionRecord, seq uint64) {
	for _, consumer := range r.Consumers {
		_, _ = k.call(struct{}{}, server.JSApiConsumerDeleteT, messageStream, consumer.Durable)
	}
	if r.Release != nil {
		_, _ = k.call(struct{}{}, server.JSApiConsumerDeleteT, releaseStream, r.Release.Durable)
	}
	_, _ = k.call(server.JSApiMsgDeleteRequest{Seq: seq, NoErase: true}, server.JSApiMsgDeleteT, sessionStream)
}

// call makes a request, and returns the stored message if the reply has one.
func (k keeper) call(request any, subject string, names ...any) (*server.StoredMsg, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	m, err := k.conn.Request(fmt.Sprintf(subject, names...), body, connectTimeout)
	if err != nil {
		return nil, err
	}
	var reply server.JSApiMsgGetResponse
	if err := json.Unmarshal(m.Data, &reply); err != nil {
		return nil, err
	}
	return reply.Message, reply.ToError()
}
