package main

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/pipit/pipit/firmware/link"
	"github.com/pipit/pipit/hal/serial/serialtest"
	"github.com/pipit/pipit/hal/testenv"
)

var interfaceRounds = flag.Int("interface-rounds", 3, "turns of each interface in a row of BenchmarkInterfaces")

// An errand is one input for a model, in the form that each interface takes.
type errand struct {
	job     string                         // without an id
	call    func(webAgent) (string, error) // over HTTP
	args    []string                       // of run; without any, the job goes to submit
	answers string                         // a text that every answer has
}

// counters are the ways to one agent. Each returns what came back, or "" for an errand that it cannot carry.
type counters struct {
	*user
	web    webAgent
	ledger *ledger
	board  *serialtest.Board
	turn   int
}

func (c *counters) named(e errand) string { return fmt.Sprintf(`{"id":"%d",%s`, c.turn, e.job[1:]) }

func (c *counters) overMQTT(e errand) (result string) {
	c.ledger.send(c.named(e))
	c.ledger.await("it has a result", func() bool { result = c.ledger.results[fmt.Sprint(c.turn)]; return result != "" })
	return result
}

func (c *counters) overHTTP(e errand) string { return surely(e.call(c.web)) }

func (c *counters) overSerial(e errand) string {
	text := c.named(e)
	if len(text) > link.MaxLine {
		return ""
	}
	line := c.board.Ask(text)
	for !gjson.Get(line, "status").Exists() {
		line = c.board.Line()
	}
	return line
}

func (c *counters) byCommand(e errand) string {
	if e.args == nil {
		return c.start(e.job, "submit", "-").exit(0)
	}
	return c.ok(append([]string{"run", "--json", "--model"}, e.args...)...)
}

// time gives one interface a turn, on an input that no other turn has. It returns 0 if there was none.
func (c *counters) time(way func(errand) string, f feature) time.Duration {
	c.turn++
	e := f.errand(c.turn)
	began := time.Now()
	answer := way(e)
	took := time.Since(began)
	if answer == "" {
		return 0
	}
	c.checkAnswer(answer, e)
	return took
}

func (c *counters) checkAnswer(answer string, e errand) {
	const leastFresh = 12 // tokens; a prompt that came before has one
	usage := gjson.Get(answer, "usage")
	switch cached := usage.Get("cached_tokens").Int(); {
	case strings.Contains(answer, `"error"`) || !strings.Contains(answer, e.answers):
		c.Fatalf("%.200s gave %.500s", e.job, answer)
	case cached > 0 && usage.Get("prompt_tokens").Int()-cached < leastFresh:
		c.Fatalf("%.200s was answered from the cache: %s", e.job, usage.Raw)
	}
}

// row starts each round with another interface.
func (c *counters) row(f feature) string {
	ways := []func(errand) string{c.overMQTT, c.overHTTP, c.overSerial, c.byCommand}
	times := make([][]time.Duration, len(ways))
	for round := range *interfaceRounds {
		for i := range ways {
			at := (round + i) % len(ways)
			times[at] = append(times[at], c.time(ways[at], f))
		}
	}
	row := "| " + f.name + " | " + f.input + " |"
	for _, turns := range times {
		if took := median(turns); took == 0 {
			row += " – |"
		} else {
			row += fmt.Sprintf(" %.0f |", took.Seconds()*1000)
		}
	}
	return row
}

func newCounters(b *testing.B) *counters {
	u := newUser(b).withPublished("embed", "hear", "classify", "see")
	u.ok("model", "add", "chat", testenv.Downloaded(b, "SmolLM2-135M-Instruct"))
	u.ok("model", "add", "each", u.ensembleFile(eachLine))
	u.env = append(u.env, "PIPIT_THREADS=")
	s, board := newSite(b, "embedded"), serialtest.New(b)
	web := u.serveHTTP(append(s.flags, "--serial", board.Path)...)
	return &counters{user: u, web: web, ledger: newLedger(b).connect(s.url), board: board.Opened()}
}

// BenchmarkInterfaces prints a Markdown table of the median milliseconds that each feature takes through
// each interface, on real models that are loaded. A dash is an input too long for a serial line.
// A pseudo-terminal has no baud rate, and a command's time includes starting it.
func BenchmarkInterfaces(b *testing.B) {
	c, warm := newCounters(b), ""
	fmt.Println("\n| Feature | Input | MQTT | HTTP | Serial | Command line |\n|---|---|--:|--:|--:|--:|")
	for _, f := range features(b) {
		if f.name != warm { // loads the model, and caches what the feature's prompts start with
			warm = f.name
			c.time(c.overHTTP, f)
		}
		fmt.Println(c.row(f))
	}
	b.ReportMetric(0, "ns/op")
}
