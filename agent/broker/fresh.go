package broker

import (
	"context"
	"net"
	"time"
)

// SendFresh is Send for a message that must not arrive after ctx's deadline. It goes
// only once the broker has just answered. Unless the broker then answers again in
// time, the connection is reset, so that the kernel does not keep sending it.
func (c *Conn) SendFresh(ctx context.Context, topic string, payload []byte) (err error) {
	defer context.AfterFunc(ctx, c.reset)() // which ends a write that is blocked
	if err = c.ping(ctx, topic); err == nil {
		err = c.sendInTime(ctx, topic, payload)
	}
	if err != nil {
		c.reset()
	}
	return err
}

func (c *Conn) sendInTime(ctx context.Context, topic string, payload []byte) error {
	if deadline, limited := ctx.Deadline(); limited && time.Now().After(deadline) { // ctx's timer may lag
		return context.DeadlineExceeded
	}
	if err := c.Send(topic, payload); err != nil {
		return err
	}
	return c.ping(ctx, topic)
}

// ping ends a subscription that does not exist, since paho keeps PINGREQ to itself.
func (c *Conn) ping(ctx context.Context, topic string) error {
	return c.wait(ctx, c.client.Unsubscribe(topic))
}

// reset closes the socket, under any TLS or WebSocket, and discards what it holds.
func (c *Conn) reset() {
	for conn := c.socket; ; {
		switch layer := conn.(type) {
		case interface{ NetConn() net.Conn }:
			conn = layer.NetConn()
		case *net.TCPConn:
			_, _ = layer.SetLinger(0), layer.Close()
			return
		default: // through a proxy
			_ = conn.Close()
			return
		}
	}
}
