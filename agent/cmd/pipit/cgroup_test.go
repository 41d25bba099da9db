package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/mqtt"
)

// newCgroup makes a memory cgroup inside this process's own, and returns the
// start of a command line that runs the rest in it.
func newCgroup(t *testing.T, limit int64) []string {
	membership, _ := os.ReadFile("/proc/self/cgroup")
	root, limitFile, own := "/sys/fs/cgroup/memory", "memory.limit_in_bytes", regexp.MustCompile(`:memory:(.*)`).FindSubmatch(membership)
	if own == nil {
		root, limitFile, own = "/sys/fs/cgroup", "memory.max", regexp.MustCompile(`(?m)^0::(.*)|\z`).FindSubmatch(membership)
	}
	dir := filepath.Join(root, string(own[1]), fmt.Sprint("pipit-test-", os.Getpid()))
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Skip("cannot make a cgroup: ", err)
	}
	t.Cleanup(func() {
		brokertest.Eventually(t, "the cgroup is removed", func() bool { return os.Remove(dir) == nil })
	})
	enter := []string{"sh", "-c", `echo $$ >"$0/cgroup.procs" && exec "$@"`, dir}
	if err := exec.Command("sh", "-c", `test -e "$0" && echo "$1" >"$0"`, filepath.Join(dir, limitFile), fmt.Sprint(limit)).Run(); err != nil {
		t.Skip("the new cgroup has no memory controller")
	}
	if err := command(enter, "true").Run(); err != nil {
		t.Skip("cannot enter the new cgroup: ", err)
	}
	return enter
}

func command(prefix []string, args ...string) *exec.Cmd {
	line := slices.Concat(prefix, args)
	return exec.Command(line[0], line[1:]...)
}

func TestInARealCgroup(t *testing.T) {
	const limit = 150 * mib
	u := measuringUser(t, cacheHeavy(t, "qwen2"))
	enter := newCgroup(t, limit)
	u.prefix = enter
	_, e := u.serve()
	u.prefix = nil

	refusal := u.submit(1, loadJob(4096))[0].Error
	if refusal.Code != job.InsufficientMemory || refusal.AvailableBytes > limit || refusal.WouldFit.Context < 256 {
		t.Fatalf("%s", job.Encode(refusal))
	}
	context := refusal.WouldFit.Context
	u.submit(0, loadJob(context))
	u.fill(context)

	// Another program takes memory that a fresh load has been promised: more than its cache, which would go first.
	u.submit(0, `{"op":"unload","model":"m"}`, loadJob(context))
	w := brokertest.Watch(t, e.Broker)
	awaitState(w, func(s mqtt.State) bool { return s.Models[0].Loaded != nil && s.Queue == mqtt.QueueState{} })
	other := command(enter, "dd", "if=/dev/zero", "bs=80M", "count=1") // it holds its buffer while nobody reads
	if _, err := other.StdoutPipe(); err != nil || other.Start() != nil {
		t.Fatal("cannot start dd")
	}
	defer func() { _, _ = other.Process.Kill(), other.Wait() }()
	awaitState(w, func(s mqtt.State) bool { return s.Models[0].Loaded == nil })
	if r := u.submit(1, `{"prompt":"x"}`)[0]; r.Error.Code != job.InsufficientMemory {
		t.Errorf("%s", job.Encode(r))
	}
}
