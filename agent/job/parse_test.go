package job

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
)

var validJobs = []string{
	`{"id":"door-42","model":"chat","prompt":"Is 81 °C too hot?","max_tokens":64}`,
	"\uFEFF{\r\n  \"id\": \"a\",\r\n  \"prompt\": \"x\"\r\n}\r\n",
	`{"prompt":"x","model":null,"constraint":null,"target":null,"max_tokens":64.0,"stop":"\n","logprobs":true}`,
	`{"messages":[{"role":"system","content":""},{"role":"user","content":"[[[{{{"}],"think":true,"draft":false}`,
	`{"parts":[{"modality":"text","text":"a"}],"seed":18446744073709551615,"priority":-3,"timeout_s":0.5}`,
	`{"op":"load","model":"chat@2","context":512,"max_batch_size":2}`,
	`{"op":"load","model":"m","context":0,"max_cached_shards":0,"kv_cache":"f16","quantization":{"bits":4.0,"group_size":0},"pin":false}`,
	`{"op":"load","model":"m","drafting":{},"completion":{},"parallel":{"devices":["a"],"completion":{"deadline_ms":0.5}}}`,
	`{"op":"unload","model":"chat"}`,
	`{"id":"c","op":"cancel","target":"a:b.c"}`,
	`{"prompt":"\"` + strings.Repeat("[", 100) + `"}`,
}

func TestParseAccepts(t *testing.T) {
	for _, text := range validJobs {
		if _, err := Parse([]byte(text)); err != nil {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestParseReadsValues(t *testing.T) {
	got, err := Parse([]byte(`{"id":"a","prompt":"x","max_tokens":64.0,"stop":"end","logprobs":true,"top_p":0,"seed":0}`))
	want := Request{
		ID: "a", Op: Generate, Prompt: "x", MaxTokens: new(int32(64)), Stop: Texts{"end"},
		Logprobs: new(Logprobs), TopP: new(0.0), Seed: new(uint64),
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %s, %v", Encode(got), err)
	}
	if got, _ := Parse([]byte(`{"prompt":"x","logprobs":false}`)); got.Logprobs != nil {
		t.Error("false turned logprobs on")
	}
}

// Each is the members of a job with the id "j".
type refusal struct {
	members string
	code    Code
	mention string
}

var refusedMembers = []refusal{
	{`"promt":"x"`, InvalidJob, `nearest known one is "prompt"`},
	{`"Prompt":"x"`, InvalidJob, `nearest known one is "prompt"`},
	{`"prompt":"x","maxTokens":1`, InvalidJob, `"max_tokens"`},
	{`"prompt":"x","temp":1`, InvalidJob, `"temperature"`},
	{`"prompt":"x","repetition_penalty":1`, InvalidJob, `"repeat_penalty"`},
	{`"prompt":"x","constrant":{}`, InvalidJob, `"constraint"`},
	{`"prompt":"x","prompt":"y"`, InvalidJob, `"prompt" twice`},
	{`"prompt":"x","\u0070rompt":"y"`, InvalidJob, `"prompt" twice`},
	{`"prompt":1`, InvalidJob, `"prompt" must be a text, not 1`},
	{`"prompt":""`, InvalidJob, `needs one of`},
	{`"prompt":"x","parts":[{"modality":"text","text":"y"}]`, InvalidJob, `more than one`},
	{`"prompt":"x","max_tokens":"5"`, InvalidJob, `whole number`},
	{`"prompt":"x","max_tokens":1.5`, InvalidJob, `whole number`},
	{`"prompt":"x","max_tokens":0`, InvalidJob, `"max_tokens" must be from 1`},
	{`"prompt":"x","max_tokens":4294967297`, InvalidJob, `whole number`},
	{`"prompt":"x","temperature":-1`, InvalidJob, `"temperature"`},
	{`"prompt":"x","temperature":1e999`, InvalidJob, `"temperature"`},
	{`"prompt":"x","top_p":1.5`, InvalidJob, `"top_p"`},
	{`"prompt":"x","seed":-1`, InvalidJob, `"seed"`},
	{`"prompt":"x","timeout_s":0`, InvalidJob, `"timeout_s"`},
	{`"prompt":"x","logprobs":21`, InvalidJob, `"logprobs"`},
	{`"prompt":"x","stream":"yes"`, InvalidJob, `true or false`},
	{`"prompt":"x","stop":[""]`, InvalidJob, `"stop"`},
	{`"prompt":"x","stop":[1]`, InvalidJob, `list of texts`},
	{`"prompt":"x","context":8`, InvalidJob, `belongs to load`},
	{"\"prompt\":\"caf\xe9\"", InvalidJob, `UTF-8`},
	{`"messages":[]`, InvalidJob, `not an empty one`},
	{`"messages":["hi"]`, InvalidJob, `"messages[0]" must be a JSON object`},
	{`"messages":[{"role":"user","contnet":"x"}]`, InvalidJob, `nearest known one is "content"`},
	{`"messages":[{"role":"user","role":"system","content":"x"}]`, InvalidJob, `twice`},
	{`"messages":[{"role":"robot","content":"x"}]`, InvalidJob, `"role"`},
	{`"messages":[{"role":"user"}]`, InvalidJob, `needs "content"`},
	{`"messages":[{"role":"user","content":"x"}],"raw":true`, InvalidJob, `"raw"`},
	{`"op":"paint"`, InvalidJob, `"op"`},
	{`"op":"load"`, InvalidJob, `needs "model"`},
	{`"op":"load","model":"m","max_batch_size":65`, InvalidJob, `"max_batch_size"`},
	{`"op":"cancel"`, InvalidJob, `"target"`},
	{`"op":"cancel","target":"j"`, InvalidJob, `other than`},
	{`"op":"load","model":"m","kv_cache":"q4"`, InvalidJob, `int8 or f16`},
	{`"op":"load","model":"m","quantization":4`, InvalidJob, `"quantization" must be a JSON object`},
	{`"op":"load","model":"m","quantization":{"bit":4}`, InvalidJob, `nearest known one is "bits"`},
	{`"op":"load","model":"m","drafting":{"mode":"off","mode":"lookup"}`, InvalidJob, `twice`},
	{`"op":"load","model":"m","parallel":{"devices":2}`, InvalidJob, `must be a list of texts`},
	{`"op":"load","model":"m","parallel":{"devices":["a","b/#"]}`, InvalidJob, `"b/#"`},
	{`"op":"load","model":"m","parallel":{"completion":{"deadline":5}}`, InvalidJob, `"deadline_ms"`},
	{`"prompt":"x","pin":true`, InvalidJob, `belongs to load`},
	{`"stop":` + strings.Repeat("[", 200) + strings.Repeat("]", 200), TooLarge, `128 levels`},
}

func TestRefusalsKeepTheID(t *testing.T) {
	for _, c := range slices.Concat(refusedMembers, refusedOutputs, refusedInputs, oversized()) {
		r, err := Parse([]byte(`{"id":"j",` + c.members + `}`))
		if err == nil {
			t.Errorf("%.80s: accepted", c.members)
		} else if e := AsError(err); e.Code != c.code || !strings.Contains(e.Message, c.mention) || r.ID != "j" {
			t.Errorf("%.80s: id %q, %v; want %s and %s", c.members, r.ID, err, c.code, c.mention)
		}
	}
}

func TestRefusalsWithoutAUsableID(t *testing.T) {
	for _, text := range []string{
		``, `hello`, `null`, `[{"id":"a"}]`, `{"id":"a","prompt":`, `{"id":"a","prompt":"x"} {}`, `{"id":7,"prompt":"x"}`,
		`{"id":"a/b","prompt":"x"}`, `{"id":"#","prompt":"x"}`, `{"id":"a\n","prompt":"x"}`,
		`{"id":"` + strings.Repeat("a", 129) + `","prompt":"x"}`, strings.Repeat("[", 100_000),
	} {
		if r, err := Parse([]byte(text)); err == nil || AsError(err).Code != InvalidJob || r.ID != "" {
			t.Errorf("%.40s: id %q, %v", text, r.ID, err)
		}
	}
}

func TestFingerprintIgnoresLayoutAndWhoGaveTheSeed(t *testing.T) {
	a, _ := Parse([]byte(`{"id":"a","prompt":"x"}`))
	b, _ := Parse([]byte(`{ "prompt": "\u0078", "op": "generate", "id": "a" }`))
	c, _ := Parse([]byte(`{"id":"a","prompt":"y"}`))
	if !bytes.Equal(a.Fingerprint(), b.Seeded().Fingerprint()) || bytes.Equal(a.Fingerprint(), c.Fingerprint()) {
		t.Error("fingerprints do not follow the content")
	}
	c.ID = "b"
	if seed := *a.Seeded().Seed; seed >= 1<<53 || seed == *c.Seeded().Seed {
		t.Errorf("seed %d", seed)
	}
}

func TestSplit(t *testing.T) {
	for text, want := range map[string]int{
		"{}": 1, "\uFEFF{}\r\n\r\n{}\r\n": 2, "{\n \"a\": 1\n}\n{\n}": 2, "[{}, {}]\n{}": 3,
	} {
		if jobs, err := Split([]byte(text)); err != nil || len(jobs) != want {
			t.Errorf("%q: %d jobs, %v", text, len(jobs), err)
		}
	}
	for text, want := range map[string]string{
		"\n": "no jobs", "[]": "no jobs", "{}\n\n{\"a\":1,}\n{}": "line 3", "{}\n{\"a\":\n": "line 2", "{\"a\":\"\xe9\"}": "UTF-8",
	} {
		if _, err := Split([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v, want %s", text, err, want)
		}
	}
}

// FuzzParse checks that refusals are coded, and that what is accepted survives
// the journal and a sender, which both encode it again.
func FuzzParse(f *testing.F) {
	for _, text := range slices.Concat(validJobs, richJobs) {
		f.Add([]byte(text))
	}
	for _, c := range slices.Concat(refusedMembers, refusedOutputs, refusedInputs) {
		f.Add([]byte("{" + c.members + "}"))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		texts, _ := Split(data)
		for _, text := range append(texts, data) {
			r, err := Parse(text)
			if r.ID != "" && !idPattern.MatchString(r.ID) {
				t.Fatalf("id %q", r.ID)
			}
			if err == nil && !json.Valid(bytes.TrimPrefix(text, byteOrderMark)) {
				t.Fatal("accepted what is not JSON")
			}
			if err != nil {
				if AsError(err).Code == Internal {
					t.Fatal(err)
				}
				continue
			}
			if again, err := Parse(Encode(r)); err != nil || !bytes.Equal(Encode(again), Encode(r)) {
				t.Fatalf("%s became %s, %v", Encode(r), Encode(again), err)
			}
		}
	})
}
