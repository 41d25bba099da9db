package mqtt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pipit/pipit/agent/broker"
)

const (
	roundTrips  = 7
	tripTimeout = 3 * time.Second
)

// ErrDropped means that the broker took a message and did not pass it on.
var ErrDropped = errors.New("the broker dropped a message")

// Delays are the times of two exchanges with a broker.
type Delays struct {
	Network time.Duration // a request with one packet in answer: the least
	Echo    time.Duration // a publication to oneself, with two: the median
}

// RoundTrip publishes to the device's probe topic, and waits for the messages
// to come back. A running agent ignores them.
func (c Client) RoundTrip(ctx context.Context) (Delays, error) {
	heard, text := NewSignal(), NewID()
	conn, err := broker.Dial(ctx, c.options(func(m broker.Message, ack func()) {
		if ack(); string(m.Payload) == text {
			heard.Raise()
		}
	}))
	if err != nil {
		return Delays{}, err
	}
	defer conn.Close()
	topic := c.Topics.probe()
	network, err := timeTrips(ctx, func(ctx context.Context) error { return conn.Subscribe(ctx, topic, 0) })
	if err != nil {
		return Delays{}, err
	}
	echo, err := timeTrips(ctx, func(ctx context.Context) error {
		if conn.Publish(ctx, broker.Message{Topic: topic, Payload: []byte(text)}) != nil || conn.Await(ctx, heard) != nil {
			return fmt.Errorf("%w on %s", ErrDropped, topic)
		}
		return nil
	})
	if err != nil {
		return Delays{}, err
	}
	return Delays{Network: network[0], Echo: echo[roundTrips/2]}, nil
}

// timeTrips returns the times of several trips, shortest first.
func timeTrips(ctx context.Context, trip func(context.Context) error) ([]time.Duration, error) {
	times := make([]time.Duration, roundTrips)
	for i := range times {
		ctx, cancel := context.WithTimeout(ctx, tripTimeout)
		began := time.Now()
		err := trip(ctx)
		if cancel(); err != nil {
			return nil, err
		}
		times[i] = time.Since(began)
	}
	slices.Sort(times)
	return times, nil
}
