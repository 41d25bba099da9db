package route

import (
	"errors"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/mqtt"
)

var own = mqtt.Topics{Prefix: "pipit", Device: "door"}

// parse takes tables with ; for a line end, and | between them.
func parse(text string) ([]*Route, error) {
	var file struct{ Route []map[string]any }
	if err := toml.Unmarshal([]byte(strings.NewReplacer(";", "\n", "|", "\n[[route]]\n").Replace("|"+text)), &file); err != nil {
		return nil, err
	}
	routes, err := Parse(file.Route)
	for _, r := range routes {
		err = errors.Join(err, r.CheckTopics(own))
	}
	return routes, err
}

func one(t testing.TB, text string) *Route {
	routes, err := parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return routes[0]
}

func between(from, to string) string { return "from_topic='" + from + "';to_topic='" + to + "';" }

var plain = between("in/+", "out/{{topic.2}}")

func TestWhatIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		plain + "max_age=1": `"max_age_s"`, plain + "raw=true": "unknown key", plain + "max_tokens=0": "max_tokens", plain + "durable='yes'": "true or false",
		plain + "constraint.chioce=['a']": `"choice"`, plain + "constraint.json_schema='{'": "not valid JSON", plain + "constraint.regex='('": "constraint",
		plain + "payload='video'": "text, json", plain + "prompt='{{t}}'": "payload.t", plain + "prompt='{{payload.t}}'": `"json"`,
		plain + "prompt='{{topic.3}}'": "no such level", plain + "system='{{payload}}'": "no fields", plain + "op='load'": "generate, embed",
		plain + "max_age_s=0": "from 0.001", plain + "max_age_s=nan": "NaN", plain + "durable=true": `"name"`, plain + "name='a';durable=true;max_age_s=1": "however late",
		plain + "name='a'|" + plain + "name='a'": "earlier", plain + "to_port='/dev/a'": "one of", plain + "prefix='a'": "from_port", "to_topic='a'": "one of",
		"from_port='/dev/a@1';to_topic='a'": "baud", between("a/#/b", "c"): "filter", between("a", "b/+"): "no +", between("a/#", "b/{{topic}}"): "adds no levels",
		between("a/#", "a"): "feed itself", between("a/+", "{{payload}}/b"): "feed itself", between("a/+", "b") + "|" + between("b", "c") + "|" + between("c", "a/1"): `"route-3" publishes`,
		between("pipit/+/state", "a"): "feed itself", between("a", "pipit/{{payload}}/jobs"): "own topics", between("a", "pipit/groups/g/desired"): "own topics",

		between("s/+/in", "s/{{topic.2}}/out"): "", between("a/+", "x{{payload}}/b"): "", between("a/b", "{{topic.2}}/b"): "", between("a", "pipit/door/alarm"): "",
		"from_port='/dev/a';to_topic='a'|from_topic='a';to_port='/dev/a'": "",
	} {
		if _, err := parse(text); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestJobs(t *testing.T) {
	for _, c := range [][3]string{
		{"", "\uFEFF {{topic}}\r\n", `"prompt":"{{topic}}"`},
		{"payload='json';prompt='{{topic}} {{payload.a.1}} {{payload.b}}';max_tokens=5", `{"a":[0,1.50],"b":"é\n"}`, `"prompt":"in/x 1.50 é\n","max_tokens":5`},
		{"system='S'", "u", `{"role":"system","content":"S"},{"role":"user","content":"u"}`},
		{"op='embed'", "u", `"input":["u"]`},
		{"payload='audio'", "\xff", `"op":"transcribe","parts":[{"modality":"audio","data":"/w=="}]`},
		{"payload='image';prompt='At {{topic.2}}?'", "\xff", `"data":"/w=="},{"modality":"text","text":"At x?"}`},
		{"payload='image';inputs={photo='{{payload}}',n=2}", "\xff", `"inputs":{"n":2,"photo":"/w=="}`},
		{"payload='json';inputs={n='{{payload.n}}',t='n={{payload.n}}'}", `{"n":3}`, `"inputs":{"n":3,"t":"n=3"}`},
		{"", "\xff", "not UTF-8"}, {"payload='json'", "{", "not JSON"}, {"payload='json';prompt='{{payload.a}}'", `{"a":null}`, "no {{payload.a}}"},
		{"prompt='" + strings.Repeat("{{payload}}", 9) + "'", strings.Repeat("x", maxText), "over the limit"},
	} {
		r, in := one(t, plain+c[0]), input{topic: "in/x", payload: []byte(c[1])}
		var request job.Request
		v, err := r.values(in)
		if err == nil {
			request, err = r.request(v, in.payload)
		}
		got := string(job.Encode(request))
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c[2]) || err == nil && (request.Raw || !request.Transient) {
			t.Errorf("%.80s: %.200s", c[0], got)
		}
	}
}

func FuzzAPayloadStaysInItsLevel(f *testing.F) {
	for _, seed := range [][2]string{{"pipit", "jobs"}, {"pipit", "state"}, {"$SYS", "a/b"}, {"a", "#+ \x00*>"}, {"küche", "a.b"}} {
		f.Add(seed[0], seed[1])
	}
	r := one(f, "payload='json';"+between("in", "{{payload.0}}/door/{{payload.1}}"))
	f.Fuzz(func(t *testing.T, first, last string) {
		v, _ := r.values(input{payload: job.Encode([]string{first, last})})
		topic, err := r.topic(v, own)
		if err != nil && (first == "" || last == "" || first == "pipit" || len(first+last) > maxTopic/10) {
			return
		}
		if err != nil || strings.Count(topic, "/") != 2 || strings.ContainsAny(topic, "+#$*> \x00") || topic == "pipit/door/jobs" || topic == "pipit/door/state" {
			t.Errorf("%q, %v", topic, err)
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add(plain + "payload='json';prompt='{{payload.a}}';constraint.choice=['a']|from_port='/dev/a@9600';to_topic='in/a'")
	f.Fuzz(func(t *testing.T, text string) {
		routes, _ := parse(text)
		for _, r := range routes {
			if r.feeds(r) || (r.From.Path == "") == (r.FromTopic == "") {
				t.Errorf("%+v", r.spec)
			}
		}
	})
}
