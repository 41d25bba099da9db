package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"sync"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/eclipse/paho.mqtt.golang/packets"
)

const (
	connectTimeout   = 10 * time.Second
	keepAlive        = 30 * time.Second
	disconnectWaitMS = 1000
	subscribeRefused = 0x80
	sharePrefix      = "$share/"
)

// ErrDenied means that the broker refused the login or a subscription.
var ErrDenied = errors.New("access denied")

// Message is a publication. All go at QoS 1.
type Message struct {
	Topic   string
	Payload []byte
	Retain  bool // when received: the broker replayed it for a new subscription
}

// Options describe a connection.
type Options struct {
	Address    Address
	ClientID   string
	Persistent bool           // the broker keeps messages while the client is away
	Patient    bool           // Keep waits for a broker that is not up yet
	Will       func() Message // may be nil
	Dialing    func()         // called before each connection; may be nil
	MaxPayload int            // a longer payload arrives cut short, but still longer than this
	Divert     Divert         // if not nil, it gets what would be cut short
	// Handle gets each message in order and must not block. Until ack is
	// called, which it may be later, the broker will deliver the message again.
	Handle func(m Message, ack func())
}

// Conn is one connection. It never reconnects, since across paho's reconnects
// a publication can be reported delivered that was not. See Keep.
type Conn struct {
	client paho.Client
	alive  context.Context
	turn   chan struct{} // holds a value while no Publish is handing messages to paho
	socket net.Conn

	sending sync.Mutex
	packet  []byte // Send's buffer
}

// Dial connects and logs in.
func Dial(ctx context.Context, o Options) (*Conn, error) {
	alive, lose := context.WithCancelCause(context.Background())
	c := &Conn{alive: alive, turn: make(chan struct{}, 1)}
	c.client = paho.NewClient(o.paho(ctx, lose, &c.socket))
	c.turn <- struct{}{}
	err := c.wait(ctx, c.client.Connect())
	if errors.Is(err, packets.ErrorRefusedBadUsernameOrPassword) || errors.Is(err, packets.ErrorRefusedNotAuthorised) {
		err = fmt.Errorf("%w; check --username and --password, or the client certificate", ErrDenied)
	}
	if err != nil {
		return nil, fmt.Errorf("connect to the broker at %s: %w", o.Address, err)
	}
	return c, nil
}

func (o Options) paho(ctx context.Context, lose context.CancelCauseFunc, socket *net.Conn) *paho.ClientOptions {
	p := paho.NewClientOptions().AddBroker(o.Address.String()).SetProtocolVersion(4).
		SetClientID(o.ClientID).SetCleanSession(!o.Persistent).
		SetUsername(o.Address.login.Username).SetPassword(o.Address.login.Password).
		SetConnectTimeout(connectTimeout).SetKeepAlive(keepAlive).
		SetAutoReconnect(false).SetAutoAckDisabled(true)
	p.SetConnectionLostHandler(func(_ paho.Client, err error) { lose(fmt.Errorf("lost the broker at %s: %w", o.Address, err)) })
	// The default handler also gets what was queued before any subscription.
	p.SetDefaultPublishHandler(func(_ paho.Client, m paho.Message) {
		message := Message{m.Topic(), m.Payload(), m.Retained()}
		o.Handle(message, o.Address.pacer.watch(message, m.Ack))
	})
	p.SetCustomOpenConnectionFn(func(*url.URL, paho.ClientOptions) (net.Conn, error) {
		if o.Dialing != nil {
			o.Dialing()
		}
		conn, err := o.Address.dial(ctx)
		if err != nil {
			return nil, err
		}
		*socket = conn
		return clip(conn, o.MaxPayload, o.Divert), nil
	})
	if o.Will != nil {
		will := o.Will()
		p.SetBinaryWill(will.Topic, will.Payload, 1, will.Retain)
	}
	return p
}

// Shared returns a filter whose messages each go to one subscriber of a group.
func Shared(group, filter string) string { return sharePrefix + group + "/" + filter }

// Subscribe subscribes to a topic filter.
func (c *Conn) Subscribe(ctx context.Context, filter string, qos byte) error {
	token := c.client.Subscribe(filter, qos, nil)
	if err := c.wait(ctx, token); err != nil {
		return err
	}
	// The one result is not under the filter's name if that is shared.
	if slices.Contains(slices.Collect(maps.Values(token.(*paho.SubscribeToken).Result())), subscribeRefused) {
		return fmt.Errorf("subscribe to %s: %w; check the broker's access rules", filter, ErrDenied)
	}
	return nil
}

// Publish sends messages in order, and returns nil once the broker has acknowledged all.
// Those of a call that gave up may still go, but not after those of a later call.
func (c *Conn) Publish(ctx context.Context, messages ...Message) error {
	if _, err := receive(ctx, c, c.turn); err != nil {
		return err
	}
	sent := make(chan paho.Token, len(messages))
	go func() { // paho blocks while the network does
		defer func() { c.turn <- struct{}{} }()
		for _, m := range messages {
			sent <- c.client.Publish(m.Topic, 1, m.Retain, m.Payload)
		}
	}()
	for range messages {
		token, err := receive(ctx, c, sent)
		if err == nil {
			err = c.wait(ctx, token)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Await returns nil once until is closed, or an error if the connection or ctx ends first.
func (c *Conn) Await(ctx context.Context, until <-chan struct{}) error {
	_, err := receive(ctx, c, until)
	return err
}

// Close disconnects, which tells the broker to drop the will.
func (c *Conn) Close() { c.client.Disconnect(disconnectWaitMS) }

func (c *Conn) wait(ctx context.Context, token paho.Token) error {
	if _, err := receive(ctx, c, token.Done()); err != nil {
		return err
	}
	return token.Error()
}

func receive[T any](ctx context.Context, c *Conn, from <-chan T) (value T, err error) {
	select {
	case value = <-from:
	case <-c.alive.Done():
		err = context.Cause(c.alive)
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	return value, err
}
