package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/mqtt"
	"github.com/pipit/pipit/agent/update"
	"github.com/pipit/pipit/firmware/ota"
	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/model/modeltest"
)

// An operator has a key, a folder of releases, a static server for it, and a broker.
type operator struct {
	*user
	site
	dir, web string
	digests  map[int]string // of tiny, by version
}

func newOperator(t testing.TB, s site) *operator {
	o := &operator{user: newUser(t), site: s, digests: map[int]string{}}
	o.dir = filepath.Join(o.home, "releases")
	o.ok("keygen", "--out", "fleet", "--no-password")
	server := httptest.NewServer(http.FileServer(http.Dir(o.dir)))
	t.Cleanup(server.Close)
	o.web = server.URL
	return o
}

// newDevice returns the user of another computer.
func (o *operator) newDevice() *user { return newUser(struct{ testing.TB }{o.TB}) }

func (o *operator) serveFlags(more ...string) []string {
	return slices.Concat(o.flags, []string{"--trust", filepath.Join(o.home, "fleet.pub")}, more)
}

// release writes a version of tiny.
func (o *operator) release(version int, model string, flags ...string) {
	o.Helper()
	o.digests[version] = decoded[job.Model](o, o.ok(slices.Concat(o.releaseArgs("tiny", version, model), flags)...)).Digest
}

func (o *operator) releaseArgs(name string, version int, model string) []string {
	return []string{"release", model, "--name", name, "--version", fmt.Sprint(version), "--key", "fleet.key", "--out", o.dir, "--json"}
}

func (o *operator) rolloutArgs(flags ...string) []string {
	if !slices.Contains(flags, "--group") && !slices.Contains(flags, "--device") {
		flags = append(flags, "--device", "door")
	}
	return append([]string{"rollout", o.dir, "--broker", o.url, "--json", "--timeout", "1m"}, flags...)
}

// rollout returns the devices by their outcomes.
func (o *operator) rollout(status int, mention string, flags ...string) map[update.Outcome][]string {
	o.Helper()
	by := map[update.Outcome][]string{}
	for _, d := range decoded[struct{ Devices []update.Device }](o, o.fails(status, mention, o.rolloutArgs(flags...)...)).Devices {
		by[d.Outcome] = append(by[d.Outcome], d.Name)
	}
	return by
}

// served runs a job on a device's tiny, and returns the version that it ran on.
func (o *operator) served(device string) int {
	o.Helper()
	out := o.start(`{"model":"tiny","prompt":"x","max_tokens":2}`, "submit", "--broker", o.url, "--device", device, "-").exit(0)
	m := decoded[job.Result](o, out).Model
	if digest, released := o.digests[m.Version]; released && digest != m.Digest {
		o.Fatalf("%+v is not the release", m)
	}
	return m.Version
}

func (o *operator) serves(device string, want int) {
	o.Helper()
	if got := o.served(device); got != want {
		o.Fatalf("%s serves version %d, want %d", device, got, want)
	}
}

// says waits until a device's state has a status of that version and phase whose reason mentions something.
func (o *operator) says(device string, version int, phase ota.Phase, mention string) {
	o.Helper()
	for w := brokertest.Watch(o, o.url); ; {
		var state mqtt.State
		w.Next("pipit/"+device+"/state", &state)
		if state.Online && slices.ContainsFunc(state.Updates, func(s ota.Status) bool {
			return s.Version == version && s.Phase == phase && strings.Contains(s.Reason, mention)
		}) {
			return
		}
	}
}

// retained returns the retained desired states, by topic.
func (o *operator) retained(topics ...string) map[string]ota.Desired {
	w := brokertest.Watch(o, o.url)
	w.Publish("test/end", "", false)
	w.Next("test/end", nil)
	found := map[string]ota.Desired{}
	for _, topic := range topics {
		if text, ok := w.Take(topic); ok {
			found[topic] = decoded[ota.Desired](o, text)
		}
	}
	return found
}

func (u *user) holds(refs string) {
	u.Helper()
	brokertest.Eventually(u, "the store holds "+refs, func() bool {
		return u.query(`SELECT group_concat(name || '@' || version, ' ') FROM (SELECT * FROM manifests ORDER BY name, version)`) == refs
	})
}

// nanModel loads, and then gives logits that are not finite.
func nanModel(t testing.TB) string {
	c := modeltest.New(t, modeltest.Options{Format: quant.Q8_0})
	norm := c.Tensor("output_norm.weight")
	*norm = *checkpoint.NewTensor(norm.Name, norm.Format, norm.Shape, bytes.Repeat([]byte{0xff}, int(norm.Size())))
	var file strings.Builder
	if err := c.WriteGGUF(&file); err != nil {
		t.Fatal(err)
	}
	return brokertest.File(t, file.String())
}

// damage overwrites some bytes of the device's file of tiny.
func (u *user) damage(digest string) {
	f, err := os.OpenFile(filepath.Join(u.data(), "blobs", strings.Replace(digest, ":", "-", 1)), os.O_WRONLY, 0)
	if err == nil {
		_, err = f.WriteAt(bytes.Repeat([]byte{0xff}, 4096), 200_000)
		_ = f.Close()
	}
	if err != nil {
		u.Fatal(err)
	}
}

// A watched agent has its log on its standard output.
type watched struct {
	*process
	lines *bufio.Scanner
}

func (u *user) watch(flags ...string) watched {
	logging := *u
	logging.prefix = []string{"sh", "-c", `exec "$@" 2>&1`, "sh"}
	p := logging.start("", append([]string{"serve", "--device", "door"}, flags...)...)
	return watched{p, bufio.NewScanner(p.stdout)}
}

func (w watched) until(logged string) watched {
	w.t.Helper()
	var log []string
	for w.lines.Scan() {
		if log = append(log, w.lines.Text()); strings.Contains(w.lines.Text(), logged) {
			return w
		}
	}
	w.t.Fatalf("the agent ended without logging %s:\n%s", logged, strings.Join(log, "\n"))
	return w
}

func (p *process) kill(s syscall.Signal) {
	_, _ = io.Copy(io.Discard, p.signal(s).stdout)
	_ = p.Wait()
}
