package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/mqtt"
	"github.com/pipit/pipit/hal/testenv"
)

func TestTheEmbeddedBrokerRefusesPools(t *testing.T) {
	const why = "shared subscriptions"
	u, jobs := newUser(t), brokertest.File(t, `{"prompt":"x"}`)
	u.fails(1, why, "serve", "--listen", "127.0.0.1:0", "--pool", "yard")
	_, e := elsewhere(u).serve("--device", "host")
	u.fails(1, why, "serve", "--broker", e.Broker, "--pool", "yard")
	u.fails(1, why, "submit", "--broker", e.Broker, "--pool", "yard", jobs)
	u.fails(2, "not both", "submit", "--broker", e.Broker, "--pool", "yard", "--device", "host", jobs)
	u.fails(2, "reserved", "serve", "--broker", e.Broker, "--pool", "groups")
	if text := u.ok("fleet", "--broker", e.Broker); !regexp.MustCompile(`host +online`).MatchString(text) {
		t.Error(text)
	}
	if text := u.ok("fleet", "--json", "--broker", e.Broker, "--prefix", "other"); text != "[]\n" {
		t.Error(text)
	}
}

func TestAMemberThatHasLeftIsDealtNothing(t *testing.T) {
	u, b := newUser(t).withModel(), brokertest.Mosquitto(t, "allow_anonymous true")
	settings := brokertest.File(t, `pool = ["yard", "shed"]`)
	u.serve("--broker", b.URL, "--config", settings, "--device", "stays")
	other, w := elsewhere(u), brokertest.Watch(t, b.URL)
	deal := func(first int) {
		for i, text := range numbered(first, 4, `"max_tokens":1`) { // once each, so a stranded one would be missed
			w.Publish("pipit/pools/shed/jobs", text, false)
			if result := w.Next(fmt.Sprintf("pipit/pools/shed/jobs/%d/result", first+i), nil); !strings.Contains(result, `"done"`) {
				t.Error(result)
			}
		}
	}
	p, _ := other.serve("--broker", b.URL, "--config", settings)
	p.signal(syscall.SIGTERM).exit(0)
	deal(0)
	other.serve("--broker", b.URL)
	deal(4)
}

func TestTwoDevicesWithOneNameAreReported(t *testing.T) {
	t.Parallel()
	brokertest.Each(t, func(t *testing.T, b *brokertest.Broker) {
		u, w := newUser(t), brokertest.Watch(t, b.URL)
		u.serve("--broker", b.URL)
		elsewhere(u).serve("--broker", b.URL)
		if report := w.Next("pipit/door/errors", nil); !strings.Contains(report, "duplicate_device") {
			t.Error(report)
		}
		awaitState(w, func(s mqtt.State) bool { return s.Duplicate })
	})
}

func TestEveryWayIntoMosquitto(t *testing.T) {
	t.Parallel()
	const secret = "s3cret with:odd/signs"
	authority, passwords := brokertest.NewCertificate(t, "authority", nil), brokertest.File(t, "")
	server, client := brokertest.NewCertificate(t, "broker", authority), brokertest.NewCertificate(t, "door", authority)
	if out, err := exec.Command(testenv.Program(t, "mosquitto_passwd"), "-b", passwords, "ann", secret).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	secure := fmt.Sprintf("cafile %s\ncertfile %s\nkeyfile %s\n", authority.File, server.File, server.KeyFile)
	login := []string{"--username", "ann", "--password-file", brokertest.File(t, "\uFEFF"+secret+"\r\n")}
	trusting := append([]string{"--ca-file", authority.File}, login...)
	certified := append([]string{"--cert-file", client.File, "--key-file", client.KeyFile}, trusting...)
	for name, way := range map[string]struct {
		scheme, listener string
		flags, lacking   []string
		mention          string // when it has only those in lacking
	}{
		"password": {"tcp", "", login, login[:2], "--password"},
		"tls":      {"tls", secure, trusting, login, "unknown authority"},
		"mutual":   {"tls", secure + "require_certificate true", certified, trusting, "connect to the broker"},
		"ws":       {"ws", "protocol websockets", login, nil, "connect to the broker"},
		"wss":      {"wss", secure + "protocol websockets", trusting, login, "unknown authority"},
	} {
		t.Run(name, func(t *testing.T) {
			u, port := newUser(t).withModel(), brokertest.FreePort(t)
			brokertest.Mosquitto(t, fmt.Sprintf("password_file %s\nlistener %s 127.0.0.1\nsocket_domain ipv4\n%s", passwords, port, way.listener))
			at := []string{"--broker", way.scheme + "://127.0.0.1:" + port}
			p, _ := u.serve(append(at, way.flags...)...)
			u.start(`{"prompt":"x","max_tokens":1}`, append([]string{"submit", "-"}, way.flags...)...).exit(0)
			states := u.ok(append([]string{"fleet", "--json", "--wait", "100ms"}, way.flags...)...)
			u.fails(1, way.mention, append([]string{"fleet"}, way.lacking...)...)
			endpoint, _ := os.ReadFile(filepath.Join(u.data(), "agent.json"))
			p.signal(syscall.SIGTERM).exit(0)
			if all := p.stderr.String() + states + string(endpoint); strings.Contains(all, "s3cret") {
				t.Error(all)
			}
		})
	}
}

func TestTheExampleFleetsRulesAllowPoolsUpdatesAndDiscovery(t *testing.T) {
	u, authority := newUser(t).withModel(), brokertest.NewCertificate(t, "authority", nil)
	server := brokertest.NewCertificate(t, "broker", authority)
	config, err := os.ReadFile("../../../examples/mosquitto-fleet.conf")
	if err != nil {
		t.Fatal(err)
	}
	b := brokertest.Mosquitto(t, strings.NewReplacer("listener 8883", "", "/etc/mosquitto/ca.pem", authority.File, "/etc/mosquitto/broker.pem", server.File,
		"/etc/mosquitto/broker.key", server.KeyFile, "/etc/mosquitto/fleet.acl", "../../../examples/fleet.acl").Replace(string(config)))
	as := func(name string, args ...string) []string {
		c := brokertest.NewCertificate(t, name, authority)
		return append(args, "--broker", "tls://127.0.0.1:"+b.Port, "--ca-file", authority.File, "--cert-file", c.File, "--key-file", c.KeyFile)
	}
	u.ok("keygen", "--out", "fleet", "--no-password")
	u.serve(as("door", "--pool", "yard", "--group", "north", "--trust", "fleet.pub", "--home-assistant")...)
	u.start(`{"prompt":"x","max_tokens":1}`, as("operator", "submit", "--pool", "yard", "--timeout", "30s", "-")...).exit(0)
	u.ok("release", tinyModel(t, 2), "--name", "tiny", "--version", "2", "--key", "fleet.key", "--out", "site")
	u.ok(as("operator", "rollout", "site", "--group", "north")...)
	u.ok(as("door", "doctor")...)
	u.fails(1, "access", as("shed", "doctor")...) // door's topics are not shed's

	hub := brokertest.NewCertificate(t, "homeassistant", authority)
	if out, err := exec.Command(testenv.Program(t, "mosquitto_sub"), "-h", "127.0.0.1", "-p", b.Port, "--cafile", authority.File, "--cert", hub.File, "--key", hub.KeyFile,
		"-t", "homeassistant/device/#", "-t", "pipit/door/state", "--retained-only", "-C", "2", "-W", "30").CombinedOutput(); err != nil {
		t.Errorf("Home Assistant would lack the announcement or the state: %v: %s", err, out)
	}
}

func TestWrongCredentialFilesAreNamed(t *testing.T) {
	u, c, text := newUser(t), brokertest.NewCertificate(t, "authority", nil), brokertest.File(t, "one\ns3cret\n")
	url := "tls://127.0.0.1:" + brokertest.FreePort(t)
	u.fails(1, "no PEM certificate", "fleet", "--broker", url, "--ca-file", text)
	u.fails(1, "one line", "fleet", "--broker", url, "--password-file", text)
	u.fails(1, "unencrypted key", "fleet", "--broker", url, "--cert-file", c.File, "--key-file", text)
	u.fails(2, "together", "fleet", "--broker", url, "--cert-file", c.File)
	u.fails(2, "not encrypted", "fleet", "--broker", strings.Replace(url, "tls", "tcp", 1), "--ca-file", c.File)
	u.fails(1, "no TLS", "serve", "--listen", "127.0.0.1:0", "--ca-file", c.File)
}
