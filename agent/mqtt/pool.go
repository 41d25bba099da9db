package mqtt

import (
	"context"
	"errors"
	"fmt"

	"github.com/pipit/pipit/agent/broker"
)

// ErrNoPools says why a broker cannot serve pools.
var ErrNoPools = errors.New("pools need shared subscriptions, which the embedded broker lacks; " +
	"use --broker with one that has them, such as Mosquitto")

// joinPools takes the pools' jobs on a connection of its own, with a clean session.
// A persistent one would be dealt its share of them while the device is off, and
// for ever from a pool that it has left. stay lasts until ctx ends or the connection
// is lost, and closes it as soon as the agent drains.
func (a *Adapter) joinPools(ctx context.Context) (stay func(context.Context) error, err error) {
	if len(a.o.Pools) == 0 || a.draining() {
		return func(context.Context) error { return nil }, nil
	}
	c, err := broker.Dial(ctx, a.options(poolsLevel))
	if err != nil {
		return nil, err
	}
	for _, pool := range a.o.Pools {
		if err := subscribeShared(ctx, c, pool, a.o.Topics.via(pool).jobs()); err != nil {
			c.Close()
			return nil, err
		}
	}
	return func(ctx context.Context) error {
		defer c.Close()
		return c.Await(ctx, a.o.Draining)
	}, nil
}

func (a *Adapter) draining() bool {
	select {
	case <-a.o.Draining:
		return true
	default:
		return false
	}
}

func subscribeShared(ctx context.Context, c *broker.Conn, group, filter string) error {
	err := c.Subscribe(ctx, broker.Shared(group, filter), 1)
	if errors.Is(err, broker.ErrDenied) {
		return fmt.Errorf("%w; also, %w", err, ErrNoPools)
	}
	return err
}
