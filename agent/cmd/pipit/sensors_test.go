package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/mqtt"
	"github.com/pipit/pipit/firmware/mcu/mcutest"
	"github.com/pipit/pipit/hal/serial/serialtest"
	"github.com/pipit/pipit/hal/testenv"
	"github.com/pipit/pipit/quant/model/modeltest"
)

const yesOrNo = "constraint = {choice = ['yes', 'no']}\n"

func routeFile(t testing.TB, format string, args ...any) string {
	return brokertest.File(t, "[[route]]\n"+fmt.Sprintf(format, args...))
}

func TestTheCLibraryTalksToTheAgent(t *testing.T) {
	u, b, stuck := newUser(t).withModel(), serialtest.Absent(t), serialtest.New(t)
	board := mcutest.Build(t, "../../../firmware/mcu")
	config := routeFile(t, "from_port = %q\nto_port = %[1]q\nprefix = 'T:'\nmax_age_s = 60\n%s", b.Path, yesOrNo)
	agent, _ := u.serve("--serial", b.Path+"@9600", "--serial", stuck.Path, "--config", config)
	stuck.Opened().Stick()
	stuck.Send(`{"id":"1","prompt":"a","max_tokens":4,"stream":true}` + "\n")
	const prompt = "\"é\"\n\\"
	want := u.submit(0, fmt.Sprintf(`{"prompt":%q,"max_tokens":200,"ignore_eos":true}`, prompt))[0].Text
	b.Plug().Opened().Send(`{"id":"01","prompt":"before a reset`)
	ask := func(size string, more ...string) []mcutest.Event {
		return board.Run(b.Wire, append([]string{size, "text", "prompt", prompt, "number", "max_tokens", "200"}, more...)...)
	}
	long := []string{"json", "ignore_eos", "true"}
	if got := ask("8000", long...); !slices.Equal(got, []mcutest.Event{{Kind: "done", Text: want}}) || b.Mode().Ospeed != 9600 {
		t.Errorf("%+v, want %q", got, want)
	}
	if got := ask("104", long...)[0]; !got.Cut || got.Text == "" || !strings.HasPrefix(want, got.Text) {
		t.Errorf("%+v", got)
	}
	joined := ""
	for _, e := range ask("104", append(long, "json", "stream", "true")...) {
		joined += e.Text
	}
	if joined != want {
		t.Errorf("%q, want %q", joined, want)
	}
	if got := ask("104", "json", "constraint", `{"regex":"a{90}"}`)[0]; got.Kind != "failed" || got.Text != "too_large" {
		t.Errorf("%+v", got)
	}
	if got := board.Run(b.Wire, "104", "reading", "T:21")[0]; got.Kind != "command" || got.Text != "yes" && got.Text != "no" {
		t.Errorf("%+v", got)
	}
	agent.signal(syscall.SIGTERM).exit(0)
}

func TestTheRouteExample(t *testing.T) {
	u, b := newUser(t), serialtest.New(t)
	u.ok("model", "add", "chat", testenv.Model(t))
	example, err := os.ReadFile("../../../examples/routes.toml")
	if err != nil {
		t.Fatal(err)
	}
	// As Notepad would save it, and with time for a busy machine.
	text := strings.NewReplacer("/dev/ttyACM0", b.Path, "\n", "\r\n", "max_age_s = 10", "max_age_s = 60").Replace("\uFEFF" + string(example))
	_, e := u.serve("--config", brokertest.File(t, text))
	command := b.Opened().Ask("rst:0x1 (POWERON_RESET)\r\nT:31.5\r")
	t.Log(command)
	c := jsonschema.NewCompiler()
	_ = c.AddResource("schema.json", decoded[any](t, strings.Split(text, "'''")[1]))
	if err := c.MustCompile("schema.json").Validate(decoded[any](t, command)); err != nil {
		t.Error(err)
	}
	w := brokertest.Watch(t, e.Broker)
	for state := (mqtt.State{}); !slices.Equal(state.Routes, []mqtt.RouteState{{Name: "fan", Received: 1, Sent: 1}}); {
		w.Next("pipit/door/state", &state)
	}
}

func TestAnOrdinaryJobOverSerialHasTheResultThatMQTTGives(t *testing.T) {
	u, b := newUser(t).withModel(), serialtest.New(t)
	u.serve("--serial", b.Path)
	const text = `{"id": "door-42", "prompt": "Is 81 \u00b0C too hot?", "max_tokens": 400, "ignore_eos": true, "seed": 7, "draft": false, "stream": true}`
	line, joined := b.Opened().Ask(text), ""
	for ; strings.HasPrefix(line, `{"id":"door-42","seq":`); line = b.Line() {
		joined += decoded[job.Segment](t, line).Text
	}
	got, want := decoded[job.Result](t, line), u.submit(0, text)[0]
	got.Timings, want.Usage.CachedTokens = want.Timings, 0
	if string(job.Encode(got)) != string(job.Encode(want)) || joined != want.Text || !strings.Contains(line, `"queue_ms"`) {
		t.Errorf("%s after %q, want %s", line, joined, job.Encode(want))
	}
}

func TestRoutesToAnEnsembleAndToEmbeddings(t *testing.T) {
	u := newUser(t).withModel()
	u.ok("model", "add", "embed", modeltest.OfEachKind(t)["embed"])
	// A route sends no answer that ran out of tokens.
	ending := strings.NewReplacer(`"max_tokens": 4`, `"constraint": {"choice": ["yes", "no"]}`, `"max_tokens": 12, "ignore_eos": true`, `"constraint": {"regex": "[a-z]{6}"}`)
	u.ok("model", "add", "relay", u.ensembleFile(ending.Replace(relay)))
	_, e := u.serve("--config", routeFile(t, "from_topic = 'ask'\npayload = 'json'\nmodel = 'relay'\ninputs.question = '{{payload.q}}'\n%s[[route]]\n"+
		"from_topic = 'note'\nop = 'embed'\n%[1]s", "to_topic = 'out'\nmax_age_s = 60\n"))
	w := brokertest.Watch(t, e.Broker)
	want := u.submit(0, `{"model":"relay","inputs":{"question":"{{hi}}"}}`, `{"op":"embed","input":"the sensor"}`)
	if w.Publish("ask", `{"q": "{{hi}}"}`, false); w.Next("out", nil) != string(job.Encode(want[0].Outputs)) {
		t.Errorf("the route's answer is not that of %s", job.Encode(want[0]))
	}
	if w.Publish("note", "the sensor\r\n", false); w.Next("out", nil) != string(job.Encode(want[1].Embeddings[0])) {
		t.Errorf("the route's answer is not that of %s", job.Encode(want[1]))
	}
}

func TestADurableRouteOutlastsAKill(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		u := newUser(t)
		flags := append(slices.Clone(s.flags), "--config", routeFile(t, "name = 'log'\ndurable = true\nfrom_topic = 'in/+'\nto_topic = 'out/{{topic.2}}'\n%s", yesOrNo))
		p, _ := u.serve(flags...)
		w := brokertest.Watch(t, s.url)
		w.Publish("in/a", "1", false) // it waits for a model
		w.Publish("in/a", "2", false)
		brokertest.Eventually(t, "both are on disk", func() bool { return u.query("SELECT count(*) FROM route_inputs") == "2" })
		p.signal(syscall.SIGKILL).exit(-1)
		u.serve(flags...)
		w = brokertest.Watch(t, s.url)
		u.withModel()
		if got := w.Next("out/a", nil) + w.Next("out/a", nil); strings.Trim(got, "yesno") != "" {
			t.Error(got)
		}
		brokertest.Eventually(t, "they are forgotten", func() bool { return u.query("SELECT count(*) FROM route_payloads") == "0" })
	})
}

func TestSpeechAndAFloodOfPhotosPassTheEmbeddedBroker(t *testing.T) {
	const limit = 400 * mib
	u := measuringUser(t, testenv.Downloaded(t, published["classify"])).withPublished("hear")
	agent, e := u.serve("--memory-limit", fmt.Sprint(limit), "--config", routeFile(t,
		"from_topic = 'camera'\npayload = 'image'\nmodel = 'm'\nto_topic = 'out/seen'\nmax_age_s = 60\n[[route]]\n"+
			"from_topic = 'microphone'\npayload = 'audio'\nmodel = 'hear'\nto_topic = 'out/heard'\nmax_age_s = 60"))
	client, answers := sensorClient(t, e.Broker, "out/+")
	client.Publish("microphone", 0, false, dictation(t, 20, 1))
	if heard := <-answers; len(strings.Fields(heard)) < 10 {
		t.Errorf("heard %q", heard)
	}
	photo := cameraPhoto(t, 2400, 1800)
	for range limit / len(photo) {
		client.Publish("camera", 0, false, photo).Wait()
	}
	if seen, peak := <-answers, agent.peak(); !strings.Contains(seen, "uniform") || peak > limit || !client.IsConnectionOpen() {
		t.Errorf("saw %q in photos of %d bytes, with a peak of %d MiB", seen, len(photo), peak/mib)
	}
	t.Log(len(photo), "bytes a photo;", agent.peak()/mib, "MiB at the peak")
}

// sensorClient returns a client, and the payloads that it gets.
func sensorClient(t testing.TB, url string, filters ...string) (paho.Client, <-chan string) {
	client, answers := paho.NewClient(paho.NewClientOptions().AddBroker(url).SetAutoReconnect(false)), make(chan string, 1024)
	client.Connect().Wait()
	t.Cleanup(func() { client.Disconnect(0) })
	for _, filter := range filters {
		client.Subscribe(filter, 0, func(_ paho.Client, m paho.Message) { answers <- string(m.Payload()) }).Wait()
	}
	return client, answers
}

func TestRouteErrorsHaveTheirLines(t *testing.T) {
	u := newUser(t)
	const good = "\uFEFF[[route]]\r\nfrom_topic = 'a'\r\nto_topic = 'b'\r\n\r\n[[route]]\r\nfrom_topic = 'b'\r\n"
	for rest, mention := range map[string]string{
		"max_age = 1": `line 7: route "route-2": unknown key "max_age"; the nearest known one is "max_age_s"`,
		"to_topic = 'c'\n[route.constraint]\n\nchioce = ['a']": `line 10: route "route-2": "constraint" has an unknown field "chioce"; the nearest known one is "choice"`,
		"": `line 5: route "route-2": it needs one of "to_topic"`, "to_topic = 'a'": `line 3: route "route-1" would feed itself`,
		"to_topic = 'pipit/door/jobs'": "own topics", "to_port = '/dev/none@300'": "both 300 and 9600 baud", "to_port = '/dev/none@9600'\n[[route]]\nfrom_port = '/dev/none'\nto_topic = 'c'": `"prefix"`,
	} {
		u.fails(2, mention, "serve", "--listen", "127.0.0.1:0", "--serial", u.home+"/none@9600", "--config", brokertest.File(t, good+strings.ReplaceAll(rest, "/dev", u.home)))
	}
	u.doctor(0, "--listen 127.0.0.1:0 --config "+routeFile(t, "from_topic = 'a'\nto_port = '%s/none'", u.home), "warn serial none is not there")
	u.doctor(1, "--listen 127.0.0.1:0 --config "+routeFile(t, "from_topic = '#'\nto_port = '%s/none'", u.home), "fail settings would feed itself")
	u.fails(2, `line 3: U+00A0`, "info", "--config", routeFile(t, "name = 'a'\nprompt =\u00a0'b'"))
	u.fails(2, `line 2: U+201C`, "info", "--config", routeFile(t, "name = “a”"))
	u.fails(2, "double brackets", "info", "--config", brokertest.File(t, "[route]\nname = 'a'"))
	u.fails(2, `"route"`, "info", "--config", brokertest.File(t, "[[routes]]\nname = 'a'"))
}

// BenchmarkRoutes times a tiny model through each kind of route. Its prompt is cached, so nearly all is overhead.
// The data folder is in RAM, and a pseudo-terminal has no baud rate.
func BenchmarkRoutes(b *testing.B) {
	b.Setenv("TMPDIR", "/dev/shm")
	u, board := newUser(b).withModel(), serialtest.New(b)
	const common = yesOrNo + "min_interval_s = 0\n"
	_, e := u.serve("--config", routeFile(b, "from_port = %q\nto_port = %[1]q\nprefix = 'T:'\n%s[[route]]\nfrom_topic = 'live'\nto_topic = 'out'\n%[2]s"+
		"[[route]]\nname = 'd'\ndurable = true\nfrom_topic = 'durable'\nto_topic = 'out'\n%[2]s", board.Path, common))
	board.Opened()
	client, answers := sensorClient(b, e.Broker, "out")
	publish := func(topic, payload string) string { client.Publish(topic, 1, false, payload); return <-answers }
	for _, path := range []struct {
		name string
		ask  func(text string) string
	}{
		{"port-route", func(text string) string { return board.Ask("T:" + text) }},
		{"topic-route", func(text string) string { return publish("live", text) }},
		{"durable-route", func(text string) string { return publish("durable", text) }},
	} {
		for _, bytes := range []int{20, 200} {
			b.Run(fmt.Sprint(path.name, "/", bytes), func(b *testing.B) { timeAnswers(b, func() string { return path.ask(strings.Repeat("x", bytes)) }) })
		}
	}
}

func timeAnswers(b *testing.B, ask func() string) {
	var times []time.Duration
	for b.Loop() {
		began := time.Now()
		if answer := ask(); len(answer) > len("yes") {
			b.Fatal(answer)
		}
		times = append(times, time.Since(began))
	}
	b.ReportMetric(median(times).Seconds()*1000, "median-ms")
}
