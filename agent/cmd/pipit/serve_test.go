package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/mqtt"
	"github.com/pipit/pipit/hal/testenv"
	"github.com/pipit/pipit/store"
)

func awaitState(w *brokertest.Watcher, holds func(mqtt.State) bool) mqtt.State {
	for {
		var s mqtt.State
		if w.Next("pipit/door/state", &s); holds(s) {
			return s
		}
	}
}

func TestTheAgentCarriesOnAfterBadInput(t *testing.T) {
	u := newUser(t).withModel()
	cut := decoded[store.Manifest](t, u.ok("model", "add", "--json", "cut", tinyModel(t, 2)))
	_ = filepath.WalkDir(u.data(), func(path string, _ os.DirEntry, _ error) error {
		if strings.Contains(path, strings.TrimPrefix(cut.Digest, "sha256:")) {
			_, _ = os.Chmod(path, 0o600), os.Truncate(path, cut.Size/2)
		}
		return nil
	})
	u.serve("--memory-limit", "200MB")
	results := u.submit(1,
		`{"model":"cut","prompt":"x"}`,
		`{"model":"tiny","promt":"x"}`,
		`{"model":"absent","prompt":"x"}`,
		`{"model":"tiny","prompt":"`+strings.Repeat("q#", 100_000)+`"}`,
		`{"op":"load","model":"tiny","context":1000000}`,
		`{"id":"a","model":"tiny","prompt":"x","max_tokens":3}`,
		`{"id":"a","model":"tiny","prompt":"y"}`)
	var codes []job.Code
	for _, r := range results {
		codes = append(codes, job.Or(r.Error, job.Error{}).Code)
	}
	want := []job.Code{job.InvalidModel, job.InvalidJob, job.UnknownModel, job.ContextExceeded, job.InsufficientMemory, "", job.IDConflict}
	if !slices.Equal(codes, want) {
		t.Fatalf("%s", job.Encode(results))
	}
	if e := results[4].Error; e.AvailableBytes != 200e6-32*mib || e.RequiredBytes <= e.AvailableBytes {
		t.Errorf("%+v", e)
	}
	u.fails(1, "cut", "model", "verify", "cut")
}

func TestStateFollowsTheStore(t *testing.T) {
	u := newUser(t)
	_, e := u.serve()
	w := brokertest.Watch(t, e.Broker)
	if s := awaitState(w, func(mqtt.State) bool { return true }); !s.Online || s.BootID == "" || s.Kernel == "" || s.Memory.Total == 0 || s.Disk.Total == 0 {
		t.Errorf("%+v", s)
	}
	u.withModel()
	awaitState(w, func(s mqtt.State) bool { return len(s.Models) == 1 && s.Models[0].Loaded == nil })
	u.submit(0, `{"op":"load","model":"tiny","context":99}`)
	awaitState(w, func(s mqtt.State) bool { return job.Or(s.Models[0].Loaded, job.Shape{}).Context == 99 })
	u.ok("model", "rm", "tiny")
	awaitState(w, func(s mqtt.State) bool { return len(s.Models) == 0 })
	u.submit(1, `{"prompt":"x"}`)
}

func TestJobsTogetherEqualJobsAlone(t *testing.T) {
	u := newUser(t).withModel()
	u.serve()
	var jobs []string
	for i := range 9 {
		jobs = append(jobs, fmt.Sprintf(`{"prompt":"job %d","temperature":1,"seed":%[1]d,"max_tokens":30,"ignore_eos":true}`, i))
	}
	together := u.submit(0, jobs...)
	alone := u.submit(0, append([]string{`{"op":"load","model":"tiny","max_batch_size":1}`}, jobs...)...)[1:]
	for i := range jobs {
		if together[i].Text != alone[i].Text || (i > 0 && alone[i].Text == alone[0].Text) {
			t.Errorf("job %d: %q together, %q alone", i, together[i].Text, alone[i].Text)
		}
	}
}

func TestStopAndRestart(t *testing.T) {
	for signal, status := range map[syscall.Signal]int{syscall.SIGKILL: -1, syscall.SIGTERM: 0} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			brokertest.Each(t, func(t *testing.T, b *brokertest.Broker) { stopAndRestart(newUser(t).withModel(), b, signal, status) })
		})
	}
}

func stopAndRestart(u *user, b *brokertest.Broker, signal syscall.Signal, status int) {
	w := brokertest.Watch(u, b.URL)
	first, _ := u.serve("--broker", b.URL, "--drain", "0s", "--kernel", "go") // slow enough to be caught at work
	w.Publish("pipit/door/jobs", `{"id":"a","prompt":"x","temperature":1,"max_tokens":400,"ignore_eos":true,"stream":true}`, false)
	before := w.Next("pipit/door/jobs/a/stream", nil)
	first.signal(signal).exit(status)
	awaitState(w, func(s mqtt.State) bool { return !s.Online })
	if u.unfinished() != 1 {
		u.Fatal("the job is not in the journal")
	}
	u.ok("model", "add", "tiny", tinyModel(u, 2))

	u.serve("--broker", b.URL, "--kernel", "go")
	var r job.Result
	w.Next("pipit/door/jobs/a/result", &r)
	text, count := joinStream(u, w, before)
	if r.Status != job.Done || r.Model.Version != 1 || r.Text != text || count < 400/8 { // a small model's chunks hold 8 tokens
		u.Errorf("%d chunks gave %q, and the result is %s", count, text, job.Encode(r))
	}
}

// joinStream checks that every copy of a chunk is the same.
func joinStream(t testing.TB, w *brokertest.Watcher, first string) (text string, count int) {
	var chunks []string
	for message, ok := first, true; ok; message, ok = w.Take("pipit/door/jobs/a/stream") {
		c := decoded[struct {
			Seq  int
			Text string
		}](t, message)
		if c.Seq == len(chunks) {
			chunks = append(chunks, c.Text)
		} else if c.Seq > len(chunks) || chunks[c.Seq] != c.Text {
			t.Fatalf("%s does not agree with %q", message, chunks)
		}
	}
	return strings.Join(chunks, ""), len(chunks)
}

func TestOneAgentForAFolderAndOneBrokerForAPort(t *testing.T) {
	u := newUser(t)
	first, e := u.serve()
	u.fails(1, "another agent", "serve", "--listen", "127.0.0.1:0")
	u.fails(1, "--broker", "serve", "--data", t.TempDir(), "--listen", strings.TrimPrefix(e.Broker, "tcp://"))
	first.signal(syscall.SIGKILL).exit(-1)
	u.serve()
}

func TestCredentialsStayOutOfSight(t *testing.T) {
	u := newUser(t).withModel()
	_, e := elsewhere(u).serve("--username", "ann", "--password", "s3cret")
	u.fails(1, "--password", "serve", "--broker", e.Broker)
	p, own := u.serve("--broker", strings.Replace(e.Broker, "//", "//ann:s3cret@", 1), "--prefix", "other")
	u.env = append(u.env, "PIPIT_USERNAME=ann", "PIPIT_PASSWORD=s3cret")
	u.submit(0, `{"prompt":"x","max_tokens":1}`)
	endpoint, _ := os.ReadFile(filepath.Join(u.data(), "agent.json"))
	p.signal(syscall.SIGTERM).exit(0)
	if all := p.stderr.String() + own.Broker + string(endpoint); strings.Contains(all, "s3cret") || !strings.Contains(all, "online") {
		t.Errorf("%s", all)
	}
}

// elsewhere returns the same user with another data folder.
func elsewhere(u *user) *user {
	return &user{TB: u.TB, home: u.home, env: append(slices.Clone(u.env), "PIPIT_DATA="+u.TempDir())}
}

func TestSubmitGivesUp(t *testing.T) {
	u := newUser(t)
	b, file := brokertest.Embedded(t), brokertest.File(t, `[{"id":"a","prompt":"x"}]`)
	out := u.fails(1, "1 of 1", "submit", "--json", "--broker", b.URL, "--device", "absent", "--timeout", "200ms", file)
	if r := decoded[[]job.Result](t, out); r[0].ID != "a" || r[0].Error.Code != job.Timeout {
		t.Errorf("%s", out)
	}
	u.fails(1, "line 2", "submit", "--broker", b.URL, brokertest.File(t, "{}\n{,}\n"))
	b.Stop()
	u.fails(1, "refused", "submit", "--broker", b.URL, file)
}

func TestMosquittosOwnClients(t *testing.T) {
	pub, sub := testenv.Program(t, "mosquitto_pub"), testenv.Program(t, "mosquitto_sub")
	t.Parallel()
	brokertest.Each(t, func(t *testing.T, b *brokertest.Broker) {
		u := newUser(t).withModel()
		u.serve("--broker", b.URL)
		at := []string{"-h", "127.0.0.1", "-p", b.Port, "-q", "1"}
		listener := exec.CommandContext(t.Context(), sub, append(at, "-W", "60", "-v", "-t", "pipit/door/jobs/+/result", "-t", "pipit/door/state")...)
		out, _ := listener.StdoutPipe()
		if err := listener.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = listener.Wait() })
		lines := bufio.NewScanner(out)
		if !lines.Scan() { // the retained state shows that it has subscribed
			t.Fatal("no state")
		}
		if err := exec.Command(pub, append(at, "-t", "pipit/door/jobs", "-m", `{"id":"door-42","model":"tiny","prompt":"x","max_tokens":5}`)...).Run(); err != nil {
			t.Fatal(err)
		}
		for lines.Scan() {
			if text, ok := strings.CutPrefix(lines.Text(), "pipit/door/jobs/door-42/result "); ok {
				if decoded[job.Result](t, text).Status != job.Done {
					t.Error(text)
				}
				return
			}
		}
		t.Error("no result")
	})
}
