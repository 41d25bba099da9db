package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"
	"time"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/mqtt"
)

// nagleDelay is a little less than Linux's delayed acknowledgement, for which
// a broker without TCP_NODELAY waits before the second packet of an answer.
const nagleDelay = 30 * time.Millisecond

func (e examination) ports() (findings []finding) {
	if e.serve.Broker == "" {
		address := cmp.Or(e.serve.Listen, defaultListen)
		findings = append(findings, checkPort(address, strings.TrimPrefix(e.agent.Broker, "tcp://"),
			fmt.Sprintf(`if that is a broker, use it with broker = "tcp://%s"; or choose another address with --listen`, address)))
	}
	if e.serve.HTTP != "" {
		findings = append(findings, checkPort(e.serve.HTTP, e.agent.HTTP, "stop it, or give --http another port"))
	}
	return findings
}

// checkPort takes the address at which the running agent listens for this purpose, if any.
func checkPort(address, agents, fix string) finding {
	_, port, _ := net.SplitHostPort(address)
	if strings.HasSuffix(agents, ":"+port) {
		return pass("port", "the agent listens on %s", address)
	}
	listener, err := net.Listen("tcp", address)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return pass("port", "another program listens on %s", address).fail(fix)
	case err != nil:
		return pass("port", "%v", err).fail("use an address of this device, and a port above 1023")
	}
	_ = listener.Close()
	return pass("port", "%s is free", address)
}

// broker tries the one in the settings, or else the running agent's.
func (e examination) broker() []finding {
	url := cmp.Or(e.serve.Broker, e.agent.Broker)
	topics, err := e.serve.topics(e.agent.Topics)
	if url == "" || err != nil { // the settings' check has reported that
		return nil
	}
	address, err := e.serve.address(url)
	if err != nil {
		return []finding{pass("broker", "%v", err).fail("correct --broker and its login")}
	}
	client := mqtt.Client{Broker: address, Topics: topics}
	if err := client.Reach(e.ctx); errors.Is(err, broker.ErrDenied) {
		return []finding{pass("broker", "%v", err).fail("use a login that the broker knows")}
	} else if err != nil {
		return []finding{pass("broker", "%v", err).fail("check the URL and certificates, and that the broker runs; Mosquitto takes other machines only with a `listener` line")}
	}
	return append([]finding{pass("broker", "logged in at %s", address)}, e.roundTrip(client)...)
}

func (e examination) roundTrip(client mqtt.Client) []finding {
	own := client.Topics.Prefix + "/" + client.Topics.Device + "/#"
	delays, err := client.RoundTrip(e.ctx)
	if err != nil {
		return []finding{pass("access", "%v", err).fail("let this login read and write " + own + " in the broker's access rules")}
	}
	delay := pass("delay", "a round trip takes %v", delays.Echo.Round(100*time.Microsecond))
	if delays.Echo-delays.Network > nagleDelay {
		delay.Message += fmt.Sprintf(", of which the network takes %v", delays.Network.Round(100*time.Microsecond))
		delay = delay.warn("add `set_tcp_nodelay true` to mosquitto.conf, and restart it")
	}
	return []finding{pass("access", "messages come back under %s", own), delay}
}
