package broker

import "context"

// Send publishes at QoS 0, for what no broker should keep and the receiver can ask for again.
func (c *Conn) Send(ctx context.Context, topic string, payload []byte) error {
	return c.wait(ctx, c.client.Publish(topic, 0, false, payload))
}
