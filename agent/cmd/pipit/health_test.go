package main

import (
	"net"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/mqtt"
)

type discovery struct {
	Device       struct{ Identifiers []string }
	Origin       struct{ Name string }
	StateTopic   string `json:"state_topic"`
	Availability []struct{ Topic string }
	Components   map[string]struct {
		Platform string
		UniqueID string `json:"unique_id"`
	}
}

func TestHomeAssistantDiscovery(t *testing.T) {
	u, b := newUser(t).withModel(), brokertest.Mosquitto(t, "allow_anonymous true")
	w := brokertest.Watch(t, b.URL)
	p, _ := u.serve("--broker", b.URL, "--config", brokertest.File(t, "home_assistant = true"))
	const topic = "homeassistant/device/door/pipit0f86ead40b42e465c2/config"
	var d discovery
	first := w.Next(topic, &d)
	if len(d.Device.Identifiers) != 1 || d.Origin.Name == "" || d.StateTopic != "pipit/door/state" || d.Availability[0].Topic != d.StateTopic {
		t.Errorf("%s", first)
	}
	for _, key := range []string{"model", "queue", "speed"} {
		if c := d.Components[key]; c.Platform != "sensor" || !regexp.MustCompile(`^pipit\w+_`+key).MatchString(c.UniqueID) {
			t.Errorf("%s is %+v", key, c)
		}
	}
	w.Publish("homeassistant/status", "online", false)
	if w.Next(topic, nil) != first {
		t.Error("the announcement changed")
	}
	u.submit(0, `{"prompt":"x","max_tokens":200,"ignore_eos":true}`)
	for state := (mqtt.State{}); state.Speed == 0; {
		w.Next(d.StateTopic, &state)
	}
	p.signal(syscall.SIGTERM).exit(0)
	late := brokertest.Watch(t, b.URL)
	late.Next(topic, nil) // it is retained
	u.serve("--broker", b.URL)
	if text := late.Next(topic, nil); text != "" {
		t.Errorf("turned off, it published %s", text)
	}
}

func TestSystemdHearsOfReadinessWithoutABroker(t *testing.T) {
	u, path := newUser(t), filepath.Join(t.TempDir(), "s")
	socket, err := net.ListenPacket("unixgram", path)
	if err != nil || socket.SetDeadline(time.Now().Add(time.Minute)) != nil {
		t.Fatal(err)
	}
	defer func() { _ = socket.Close() }()
	await := func(prefix string) {
		for message := make([]byte, 200); !strings.HasPrefix(string(message), prefix); {
			if _, _, err := socket.ReadFrom(message); err != nil {
				t.Fatalf("no %s: %v", prefix, err)
			}
		}
	}
	u.env = append(u.env, "NOTIFY_SOCKET="+path, "WATCHDOG_USEC=200000")
	p := u.start("", "serve", "--broker", "127.0.0.1:"+brokertest.FreePort(t))
	await("READY=1")
	await("WATCHDOG=1")
	p.signal(syscall.SIGTERM)
	await("STOPPING=1")
	p.exit(0)
}
