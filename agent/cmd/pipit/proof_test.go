package main

import (
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/mqtt"
)

// docs/delivery.md has the full sizes.
var (
	chaosKills = flag.Int("chaos.kills", 8, "SIGKILLs in TestChaos, with ten jobs for each")
	chaosSeed  = flag.Uint64("chaos.seed", 1, "seed of TestChaos")
	poolJobs   = flag.Int("pool.jobs", 60, "jobs in TestAPoolOutlivesAMember")
	flatJobs   = flag.Int("flat.jobs", 400, "jobs in TestMemoryAndDatabaseStayFlat, of which half are remembered")
	idleTime   = flag.Duration("idle.time", 3*time.Second, "how long TestAnIdleAgentWritesNothing watches")
)

const jobsPerKill = 10

type chaos struct {
	*user
	site
	random       *rand.Rand
	ledger       *ledger
	proxy        *brokertest.Proxy // the agent's way to Mosquitto, or the ledger's to the agent
	jobs         []string
	sent         int
	round        time.Duration // that ten jobs take, within reason
	cuts, resets int
}

func TestChaos(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		c := &chaos{user: newUser(t).withModel(), site: s, random: rand.New(rand.NewPCG(*chaosSeed, 0)), ledger: newLedger(t)}
		c.jobs, c.proxy = numbered(0, *chaosKills*jobsPerKill, `"raw":true,"max_tokens":8,"stream":true`), brokertest.NewProxy(t, s.port)
		if c.url = c.proxy.URL; s.mosquitto != nil {
			c.url, c.flags = s.url, []string{"--broker", c.proxy.URL}
		}
		c.flags = append(c.flags, "--kernel", "go") // slow enough to be caught at work
		interrupted := 0
		for life := range *chaosKills {
			c.live(life)
			interrupted += c.number(`SELECT count(*) FROM unfinished_jobs`)
		}
		c.settle()
		if t.Logf("%d jobs, %d kills that left %d jobs unfinished, %d cuts, %d broker restarts, %d copies compared",
			len(c.jobs), *chaosKills, interrupted, c.cuts, c.resets, c.ledger.copies); interrupted == 0 {
			t.Error("no kill met an unfinished job")
		}
	})
}

func (u *user) number(query string) int {
	n, _ := strconv.Atoi(u.query(query))
	return n
}

func (c *chaos) sleep(most time.Duration) {
	time.Sleep(time.Duration(c.random.Float64() * float64(most)))
}

// live starts the agent and kills it. The second life ends just as a job is accepted, and one in eight while it starts.
func (c *chaos) live(life int) {
	if life%8 == 5 {
		p := c.start("", append([]string{"serve", "--device", "door"}, c.flags...)...)
		c.sleep(100 * time.Millisecond)
		p.signal(syscall.SIGKILL).exit(-1)
		return
	}
	p, _ := c.serve(c.flags...)
	began, due := time.Now(), (life+1)*jobsPerKill
	c.ledger.connect(c.url).send(c.jobs[c.sent:due]...)
	c.ledger.send(c.jobs[c.random.IntN(due)])
	c.sent = due
	if life == 0 {
		c.ledger.await("the first jobs are done", func() bool { return len(c.ledger.results) == jobsPerKill })
		c.round = min(time.Since(began), 300*time.Millisecond)
	}
	if c.disturb(life); life == 1 {
		c.ledger.await("a job is accepted", func() bool { return len(c.ledger.accepted) > jobsPerKill })
	} else {
		c.sleep(c.round)
	}
	p.signal(syscall.SIGKILL).exit(-1)
}

// disturb sometimes cuts a connection or restarts Mosquitto, and leaves the agent about the time to return.
func (c *chaos) disturb(life int) {
	if life%4 != 2 {
		return
	}
	c.sleep(c.round / 2)
	if life%8 == 2 || c.mosquitto == nil {
		c.proxy.Cut()
		c.cuts++
	} else {
		c.mosquitto.Stop()
		c.mosquitto.Start()
		c.resets++
	}
	c.ledger.connect(c.url)
	c.sleep(500 * time.Millisecond)
}

// settle checks that accepted jobs end with no help, and then asks for every result again.
func (c *chaos) settle() {
	c.serve(c.flags...)
	l := c.ledger.connect(c.url)
	brokertest.Eventually(c, "all is done and delivered", func() bool {
		return c.number(`SELECT (SELECT count(*) FROM unfinished_jobs) + (SELECT count(*) FROM outbox)`) == 0
	})
	var accepted map[string]bool
	l.read(func() { accepted = maps.Clone(l.accepted) })
	for id := range accepted {
		if c.query(`SELECT count(*) FROM (SELECT id FROM finished_jobs UNION SELECT id FROM unfinished_jobs) WHERE id = ?`, id) != "1" {
			c.Errorf("job %s was accepted and lost", id)
		}
	}
	results := c.submit(0, c.jobs...)
	l.await("every result has come", func() bool { return len(l.results) == len(c.jobs) })
	l.read(func() {
		for _, r := range results {
			c.checkStream(r, l.chunks[r.ID])
		}
	})
	if verdict := c.query(`PRAGMA integrity_check`); verdict != "ok" {
		c.Error(verdict)
	}
}

// checkStream allows gaps, where a broker lost what it held.
func (c *chaos) checkStream(r job.Result, chunks map[int]string) {
	text := ""
	for seq := 0; chunks[seq] != ""; seq++ {
		text += decoded[struct{ Text string }](c, chunks[seq]).Text
	}
	if !strings.HasPrefix(r.Text, text) {
		c.Errorf("job %s streamed %q, and its result is %q", r.ID, text, r.Text)
	}
}

func TestAPoolOutlivesAMember(t *testing.T) {
	u, b := newUser(t), brokertest.Mosquitto(t, "allow_anonymous true")
	w, members := brokertest.Watch(t, b.URL), map[string]*process{}
	for _, name := range []string{"a", "b", "c"} {
		members[name], _ = elsewhere(u).withModel().serve("--broker", b.URL, "--device", name, "--pool", "yard", "--kernel", "go")
	}
	sender := u.start(strings.Join(numbered(0, *poolJobs, `"max_tokens":20`), "\n"), "submit", "--broker", b.URL, "--pool", "yard", "--timeout", "2m", "-")
	var first struct{ Device string }
	w.Next(fmt.Sprintf("pipit/pools/yard/jobs/%d/status", *poolJobs/2), &first)
	members[first.Device].signal(syscall.SIGKILL).exit(-1)
	if done := strings.Count(sender.exit(0), `"status":"done"`); done != *poolJobs {
		t.Errorf("%d jobs are done", done)
	}
	fleet := decoded[[]mqtt.Member](t, u.ok("fleet", "--json", "--broker", b.URL))
	for _, m := range fleet {
		if m.Online == (m.Device == first.Device) || len(m.Models) != 1 || m.Memory.Budget == 0 || m.Pools[0] != "yard" {
			t.Errorf("%+v", m)
		}
	}
	if text := u.ok("fleet", "--broker", b.URL); len(fleet) != 3 || strings.Count(text, "online") != 2 || !strings.Contains(text, "tiny@1*") {
		t.Errorf("%d devices:\n%s", len(fleet), text)
	}
}

func TestMemoryAndDatabaseStayFlat(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		u, fifth := measuringUser(t, tinyModel(t, 1)), *flatJobs/5
		p, _ := u.serve(append(s.flags, "--history", fmt.Sprint(*flatJobs/2))...)
		var memory, database [5]int64
		for i := range 5 {
			u.submit(0, numbered(i*fifth, fifth, `"max_tokens":2`)...)
			memory[i], database[i] = p.memory("RssAnon"), int64(u.number(`SELECT page_count * page_size FROM pragma_page_count, pragma_page_size`))
		}
		t.Logf("after each %d jobs: %d bytes of memory, and %d of database", fifth, memory, database)
		if memory[4] > memory[2]+6*mib || database[4] > database[2]+database[2]/20+32<<10 {
			t.Error("they grew after the history was full")
		}
	})
}

func TestAnIdleAgentWritesNothing(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		u := newUser(t).withModel()
		u.serve(s.flags...)
		u.submit(0, `{"prompt":"x","max_tokens":2}`)
		time.Sleep(*idleTime) // for the last state, and whatever is written late
		before := u.files()
		time.Sleep(*idleTime)
		for path, stamp := range u.files() {
			if before[path] != stamp {
				t.Errorf("%s went from %s to %s", path, before[path], stamp)
			}
		}
	})
}

// files returns the size and time of change of everything in the data folder.
func (u *user) files() map[string]string {
	stamps := map[string]string{}
	err := filepath.Walk(u.data(), func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			stamps[path] = fmt.Sprint(info.Size(), info.ModTime())
		}
		return err
	})
	if err != nil {
		u.Fatal(err)
	}
	return stamps
}
