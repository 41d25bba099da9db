package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"flag"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/pipit/pipit/agent"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/store"
)

const asPipit = "RUN_AS_PIPIT"

var builtCommand = flag.String("pipit", "", "absolute path of a built command, to run in place of the test binary")

// TestMain lets the tests run this binary as the real command.
func TestMain(m *testing.M) {
	if os.Getenv(asPipit) != "" {
		serviceConfig = os.Getenv("SERVICE_CONFIG") // never that of a pipit installed here
		main()
		return
	}
	os.Exit(m.Run())
}

// A user has a home folder, and no settings but those in env.
type user struct {
	testing.TB
	home   string
	env    []string
	prefix []string // of each command line
}

func newUser(t testing.TB) *user {
	if t, ok := t.(*testing.T); ok {
		t.Parallel()
	}
	home := t.TempDir()
	return &user{TB: t, home: home, env: []string{asPipit + "=1", "HOME=" + home, "TMPDIR=" + t.TempDir(), "PIPIT_THREADS=1"}}
}

func (u *user) data() string { return filepath.Join(u.home, ".local/share/pipit") }

func tinyModel(t testing.TB, seed uint64) string {
	return modeltest.Write(t, modeltest.Options{Format: quant.Q8_0, Seed: seed})
}

func (u *user) withModel() *user {
	u.ok("model", "add", "tiny", tinyModel(u, 1))
	return u
}

// A process is a started command.
type process struct {
	*exec.Cmd
	t      testing.TB
	stdout io.ReadCloser
	stderr bytes.Buffer
}

func (u *user) start(stdin string, args ...string) *process {
	self, err := os.Executable()
	if err != nil {
		u.Fatal(err)
	}
	p := &process{Cmd: command(u.prefix, append([]string{cmp.Or(*builtCommand, self)}, args...)...), t: u.TB}
	p.Env, p.Dir, p.Stdin, p.Stderr = u.env, u.home, strings.NewReader(stdin), &p.stderr
	if p.stdout, err = p.StdoutPipe(); err == nil {
		err = p.Start()
	}
	if err != nil {
		u.Fatal(err)
	}
	u.Cleanup(func() { _ = p.Process.Kill(); _ = p.Wait() })
	return p
}

// exit waits for an exit status, and returns the output not read yet.
func (p *process) exit(want int) string {
	p.t.Helper()
	out, _ := io.ReadAll(p.stdout)
	if _ = p.Wait(); p.ProcessState.ExitCode() != want {
		p.t.Fatalf("%.200s: %v, want status %d\n%.2000s\n%s", p.Args[1:], p.ProcessState, want, out, &p.stderr)
	}
	return string(out)
}

func (p *process) signal(s syscall.Signal) *process {
	if err := p.Process.Signal(s); err != nil {
		p.t.Fatal(err)
	}
	return p
}

// answering waits for the first byte of output.
func (p *process) answering() *process {
	if _, err := p.stdout.Read([]byte{0}); err != nil {
		p.exit(0)
		p.t.Fatal("no output")
	}
	return p
}

func (u *user) ok(args ...string) string {
	u.Helper()
	return u.start("", args...).exit(0)
}

// fails checks the exit status and that the message mentions something.
func (u *user) fails(status int, mention string, args ...string) string {
	u.Helper()
	p := u.start("", args...)
	out := p.exit(status)
	if !strings.Contains(p.stderr.String(), mention) {
		u.Errorf("%.200s: %q does not mention %s", args, &p.stderr, mention)
	}
	return out
}

// serve starts an agent named door, and waits until it is online.
func (u *user) serve(args ...string) (*process, agent.Endpoint) {
	if !slices.Contains(args, "--broker") && !slices.Contains(args, "--listen") {
		args = append(args, "--listen", "127.0.0.1:0")
	}
	p := u.start("", append([]string{"serve", "--json", "--device", "door"}, args...)...)
	var e agent.Endpoint
	if err := json.NewDecoder(p.stdout).Decode(&e); err != nil {
		p.exit(0)
		u.Fatal(err)
	}
	return p, e
}

// submit sends jobs to the agent on the user's data folder.
func (u *user) submit(status int, jobs ...string) (results []job.Result) {
	u.Helper()
	if _, running := agent.Find(u.data()); !running {
		u.Fatal("no agent is running")
	}
	for line := range strings.Lines(u.start(strings.Join(jobs, "\n"), "submit", "-").exit(status)) {
		results = append(results, decoded[job.Result](u, line))
	}
	return results
}

func (u *user) unfinished() int {
	s, err := store.Open(u.data())
	if err != nil {
		u.Fatal(err)
	}
	defer func() { _ = s.Close() }()
	jobs, err := s.Journal().Unfinished()
	if err != nil {
		u.Fatal(err)
	}
	return len(jobs)
}

func decoded[T any](t testing.TB, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return value
}
