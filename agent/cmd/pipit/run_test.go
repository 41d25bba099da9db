package main

import (
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/hal/testenv"
	"github.com/pipit/pipit/store"
)

// endless asks for an answer that takes minutes: the tiny model's greedy one loops.
var endless = []string{"run", "--model", "tiny", "--context", "100000", "--max-tokens", "90000", "x"}

func eachAgent(t *testing.T, test func(*user)) {
	t.Parallel()
	t.Run("private", func(t *testing.T) { test(newUser(t).withModel()) })
	t.Run("running", func(t *testing.T) {
		u := newUser(t).withModel()
		u.serve()
		test(u)
	})
}

func TestRunStreamsWhatItsResultSays(t *testing.T) {
	eachAgent(t, func(u *user) {
		args := []string{"run", "--model", "tiny", "--max-tokens", "20", "--temperature", "2", "--seed", "7", "--system", "s"}
		streamed, piped := u.start("", append(args, "hello")...), u.start("\uFEFFhello\r\n", append(args, "--json", "-")...)
		text, r := streamed.exit(0), decoded[job.Result](u, piped.exit(0))
		if r.Seed != 7 || r.Text == "" || strings.TrimSuffix(text, "\n") != strings.TrimSuffix(r.Text, "\n") {
			u.Errorf("streamed %q, and the result is %s", text, job.Encode(r))
		}
	})
}

func TestRunsWithoutASeedDiffer(t *testing.T) {
	u := newUser(t).withModel()
	args := []string{"run", "--model", "tiny", "--max-tokens", "20", "--temperature", "100", "--json", "x"}
	if a, b := decoded[job.Result](t, u.ok(args...)), decoded[job.Result](t, u.ok(args...)); a.Seed == b.Seed || a.Text == b.Text {
		t.Errorf("%s, then %s", job.Encode(a), job.Encode(b))
	}
}

func TestRunLeavesNoJobBehind(t *testing.T) {
	eachAgent(t, func(u *user) {
		u.start("", endless...).answering().signal(syscall.SIGINT).exit(1)
		unread := u.start("", endless...).answering()
		_ = unread.stdout.Close()
		unread.exit(1)
		out := u.fails(1, "insufficient_memory", "run", "--model", "tiny", "--context", "16000000", "--memory-limit", "100MB", "x")
		if out != "" || u.unfinished() != 0 {
			u.Errorf("printed %q, and left %d jobs", out, u.unfinished())
		}
	})
}

func TestTwoRunsOverlap(t *testing.T) {
	eachAgent(t, func(u *user) {
		first := u.start("", endless...).answering()
		go func() { _, _ = io.Copy(io.Discard, first.stdout) }()
		u.ok("run", "--model", "tiny", "--max-tokens", "2", "x")
		first.signal(syscall.SIGINT).exit(1)
	})
}

func TestRunUsesTheRunningAgent(t *testing.T) {
	u := newUser(t).withModel()
	served, e := u.serve()
	w := brokertest.Watch(t, e.Broker)
	r := decoded[job.Result](t, u.ok("run", "--json", "--model", "tiny", "--max-tokens", "1", "x"))
	w.Next("pipit/door/jobs/"+r.ID+"/result", nil)

	orphan := u.start("", endless...).answering()
	served.signal(syscall.SIGKILL)
	if orphan.exit(1); !strings.Contains(orphan.stderr.String(), "agent stopped") {
		t.Errorf("%s", &orphan.stderr)
	}
	u.ok("run", "--model", "tiny", "--max-tokens", "1", "x")
}

func TestRunAddsAFileOnceAndUnderAFreeName(t *testing.T) {
	u := newUser(t).withModel()
	file := u.home + "/tiny.gguf"
	run := func() (model job.Model, copied bool) {
		p := u.start("", "run", "--json", "--max-tokens", "1", "--model", "tiny.gguf", "x")
		return *decoded[job.Result](t, p.exit(0)).Model, p.stderr.Len() > 0
	}
	for version := 1; version <= 2; version++ {
		if err := os.Rename(tinyModel(t, uint64(10+version)), file); err != nil {
			t.Fatal(err)
		}
		first, copied := run()
		if second, again := run(); !copied || again || first != second || first.Version != version || first.Name == "tiny" {
			t.Errorf("%+v (copied: %v), then %+v (%v)", first, copied, second, again)
		}
	}
}

func TestRunRefuses(t *testing.T) {
	u := newUser(t).withModel()
	u.fails(1, "unknown model", "run", "--model", "absent", "x")
	u.fails(1, "GGUF", "run", "--model", brokertest.File(t, strings.Repeat("not a model ", 10)), "x")
	u.fails(2, "temperature", "run", "--model", "tiny", "--temperature", "NaN", "x")
	u.fails(2, "empty", "run", "--model", "tiny", "-")
	out := u.fails(1, "context_exceeded", "run", "--json", "--model", "tiny", "--context", "8", "one two three four")
	if e := decoded[job.Result](t, out).Error; e.Context != 8 {
		t.Errorf("%s", out)
	}
	if stored := decoded[[]store.Manifest](t, u.ok("model", "list", "--json")); len(stored) != 1 {
		t.Errorf("the store changed: %v", stored)
	}
}

func TestRealModel(t *testing.T) {
	folder := testenv.Model(t)
	u := newUser(t)
	if answer := u.ok("run", "--model", folder, "--max-tokens", "12", "What is the capital of France?"); !strings.Contains(answer, "Paris") {
		t.Errorf("answered %q", answer)
	}
	u.serve("--broker", brokertest.Mosquitto(t, "allow_anonymous true").URL)
	jobs, err := os.ReadFile("../../../examples/jobs.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	if r := u.submit(0, string(jobs)); !strings.Contains(r[1].Text, "Paris") || !strings.Contains(r[2].Text, "four") {
		t.Errorf("%s", job.Encode(r))
	}
}

// BenchmarkFirstToken times run, from the start of its process to its first output.
func BenchmarkFirstToken(b *testing.B) {
	u := newUser(b)
	u.env = append(u.env, "PIPIT_THREADS=")
	u.ok("model", "add", "real", testenv.Model(b))
	for b.Loop() {
		p := u.start("", "run", "--model", "real", "--max-tokens", "1", "Why is the sky blue?").answering()
		b.StopTimer()
		p.exit(0)
		b.StartTimer()
	}
}
