package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"

	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/mqtt"
)

// A site is a broker for one agent: Mosquitto, or the agent's own.
type site struct {
	url, port string
	flags     []string           // for serve
	mosquitto *brokertest.Broker // or nil
}

var siteNames = []string{"embedded", "mosquitto"}

func newSite(t testing.TB, name string) site {
	if name == "mosquitto" {
		b := brokertest.Mosquitto(t, "allow_anonymous true")
		return site{b.URL, b.Port, []string{"--broker", b.URL}, b}
	}
	port := brokertest.FreePort(t)
	return site{"tcp://127.0.0.1:" + port, port, []string{"--listen", "127.0.0.1:" + port}, nil}
}

func eachSite(t *testing.T, test func(*testing.T, site)) {
	t.Parallel()
	for _, name := range siteNames {
		t.Run(name, func(t *testing.T) { test(t, newSite(t, name)) })
	}
}

// A ledger is a plain MQTT client that keeps all that the device door says of its jobs,
// over any number of connections, and checks that copies are the same.
type ledger struct {
	t      testing.TB
	client paho.Client
	news   mqtt.Signal

	mu       sync.Mutex
	accepted map[string]bool
	results  map[string]string
	chunks   map[string]map[int]string
	copies   int // of results and chunks, after the first
	differ   []string
}

func newLedger(t testing.TB) *ledger {
	l := &ledger{t: t, news: mqtt.NewSignal(), accepted: map[string]bool{}, results: map[string]string{}, chunks: map[string]map[int]string{}}
	t.Cleanup(func() {
		l.disconnect()
		l.mu.Lock()
		defer l.mu.Unlock()
		if len(l.differ) > 0 {
			t.Errorf("copies differ: %s", l.differ[0])
		}
	})
	return l
}

// connect resumes a persistent session, in which the broker keeps what it can.
func (l *ledger) connect(url string) *ledger {
	options := paho.NewClientOptions().AddBroker(url).SetClientID("ledger").SetCleanSession(false).SetAutoReconnect(false).
		SetProtocolVersion(4).SetDefaultPublishHandler(func(_ paho.Client, m paho.Message) { l.note(m.Topic(), string(m.Payload())) })
	succeeds := func(token paho.Token) bool { return token.WaitTimeout(5*time.Second) && token.Error() == nil }
	brokertest.Eventually(l.t, "the ledger is connected", func() bool {
		l.disconnect()
		l.client = paho.NewClient(options)
		return succeeds(l.client.Connect()) && succeeds(l.client.Subscribe("pipit/door/jobs/+/+", 1, nil))
	})
	return l
}

func (l *ledger) disconnect() {
	if l.client != nil {
		l.client.Disconnect(100)
	}
}

func (l *ledger) send(jobs ...string) {
	for _, text := range jobs {
		l.client.Publish("pipit/door/jobs", 1, false, text)
	}
}

func (l *ledger) note(topic, text string) {
	var m struct {
		ID  string
		Seq int
	}
	_ = json.Unmarshal([]byte(text), &m) // a failure shows as a job without an id
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.news.Raise()
	switch {
	case strings.Contains(text, `"code":"storage_failed"`): // the job is sent again
	case strings.HasSuffix(topic, "/status"):
		l.accepted[m.ID] = true
	case strings.HasSuffix(topic, "/result"):
		l.results[m.ID] = l.compare(l.results[m.ID], text)
	default:
		if l.chunks[m.ID] == nil {
			l.chunks[m.ID] = map[int]string{}
		}
		l.chunks[m.ID][m.Seq] = l.compare(l.chunks[m.ID][m.Seq], text)
	}
}

func (l *ledger) compare(earlier, text string) string {
	if earlier != "" {
		if l.copies++; earlier != text {
			l.differ = append(l.differ, earlier+" and "+text)
		}
	}
	return text
}

// read calls f with the ledger held still.
func (l *ledger) read(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
}

func (l *ledger) await(what string, holds func() bool) {
	l.t.Helper()
	ctx, cancel := context.WithTimeout(l.t.Context(), 2*time.Minute)
	defer cancel()
	for done := false; ; {
		if l.read(func() { done = holds() }); done {
			return
		}
		select {
		case <-l.news:
		case <-ctx.Done():
			l.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (l *ledger) result(id string) job.Result {
	var text string
	l.await(id+" has a result", func() bool { text = l.results[id]; return text != "" })
	return decoded[job.Result](l.t, text)
}

// numbered returns jobs whose ids are the numbers from first, with further members.
func numbered(first, count int, members string) (jobs []string) {
	for i := first; i < first+count; i++ {
		jobs = append(jobs, fmt.Sprintf(`{"id":"%d","prompt":"job %[1]d","temperature":1,"ignore_eos":true,%s}`, i, members))
	}
	return jobs
}

// query returns one value from the data folder's database.
func (u *user) query(query string, args ...any) (value string) {
	u.Helper()
	db, err := sql.Open("sqlite", filepath.Join(u.data(), "pipit.db")+"?_pragma=busy_timeout(30000)")
	if err == nil {
		defer func() { _ = db.Close() }()
		err = db.QueryRow(query, args...).Scan(&value)
	}
	if err != nil {
		u.Fatalf("%s %v: %v", query, args, err)
	}
	return value
}
