package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pipit/pipit/agent/broker/brokertest"
)

// smallDisk gives the user's commands a home on a file system of 64 MiB, in a mount
// namespace of their own. It returns the path of that from outside.
func (u *user) smallDisk() string {
	holder := exec.CommandContext(u.Context(), "unshare", "-rm", "sh", "-c", `mount -t tmpfs -o size=64m tmpfs "$0" && echo && exec sleep 3600`, u.home)
	mounted, err := holder.StdoutPipe()
	if err != nil || holder.Start() != nil {
		u.Skip("unshare is not installed")
	}
	u.Cleanup(func() { _ = holder.Wait() })
	if _, err := mounted.Read([]byte{0}); err != nil {
		u.Skip("this user cannot mount a file system in a namespace")
	}
	pid := fmt.Sprint(holder.Process.Pid)
	u.prefix = []string{"nsenter", "-t", pid, "-U", "-m", "--preserve-credentials"}
	return filepath.Join("/proc", pid, "root", u.home)
}

func fillDisk(t testing.TB, path string) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	for block := make([]byte, 64<<10); err == nil; {
		_, err = f.Write(block)
	}
	if _ = f.Close(); !errors.Is(err, syscall.ENOSPC) {
		t.Fatal(err)
	}
}

func TestAFullDiskRefusesLosesNothingAndHeals(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		u := newUser(t)
		filler := filepath.Join(u.smallDisk(), "filler")
		submit := func(status int, jobs ...string) string {
			p := u.start(strings.Join(jobs, "\n"), "submit", "--broker", s.url, "--device", "door", "--timeout", "1m", "-")
			return p.exit(status) + p.stderr.String()
		}
		refused := func(text string) {
			if out := submit(1, text); !strings.Contains(out, `"accepted":false,"error":{"code":"storage_failed"`) {
				t.Fatal(out)
			}
		}
		flags := append([]string{"--kernel", "go"}, s.flags...)
		p, _ := u.withModel().serve(flags...)
		l, jobs := newLedger(t).connect(s.url), numbered(0, 12, `"max_tokens":60,"stream":true`)
		l.send(jobs...)
		l.await("all are accepted", func() bool { return len(l.accepted) == len(jobs) })
		fillDisk(t, filler)
		refused(`{"id":"new","prompt":"x"}`)
		refused(mediaJob("large", 2*mib))
		submit(0, jobs...)

		if s.mosquitto == nil {
			l.connect(s.url).client.Publish("note", 1, true, make([]byte, 100_000)).WaitTimeout(time.Second) // surely more than its store has room for
			submit(0, jobs...)
		}

		heal := func(id string) {
			if err := os.Remove(filler); err != nil {
				t.Fatal(err)
			}
			submit(0, append(jobs, `{"id":"`+id+`","prompt":"x","max_tokens":1}`)...)
		}
		heal("new")
		if p.signal(syscall.SIGTERM).exit(0); s.mosquitto == nil && !strings.Contains(p.stderr.String(), "restarting the embedded broker") {
			t.Errorf("the broker's store did not fill up:\n%s", &p.stderr)
		}
		fillDisk(t, filler)
		u.serve(flags...)
		refused(`{"id":"newer","prompt":"x"}`)
		heal("newer")
		if s.mosquitto == nil {
			awaitStoreOnDisk(t, s.url, filepath.Join(filepath.Dir(filler), ".local/share/pipit/broker"))
		}
	})
}

// awaitStoreOnDisk waits until a retained message reaches the embedded broker's folder.
func awaitStoreOnDisk(t *testing.T, url, dir string) {
	l := newLedger(t)
	brokertest.Eventually(t, "the broker is back on the disk", func() bool {
		l.connect(url).client.Publish("note", 1, true, "on the disk again").WaitTimeout(time.Second) // a restart can leave it waiting for ever
		return exec.Command("grep", "-rq", "on the disk again", dir).Run() == nil
	})
}
