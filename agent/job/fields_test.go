package job

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/hal/testenv"
)

const (
	lamp     = `{"type":"function","function":{"name":"lamp","parameters":{"properties":{"z":{},"a":{"const":"<&>"}}}}}`
	withLamp = `"prompt":"x","tools":[` + lamp + `]`
)

var richJobs = []string{
	`{"prompt":"x","constraint":{"json_schema":{ "properties": {"z": {}, "a": {"maximum": 1e400}} }}}`,
	`{"prompt":"x","constraint":{"json_schema":true}}`,
	`{"prompt":"x","constraint":{"regex":"","prefix":"a","min_length":1.0,"max_length":1}}`,
	`{"prompt":"x","constraint":{"choice":["","a"]},"think":true}`,
	`{"prompt":"x","constraint":{"max_length":0}}`,
	`{"prompt":"x","response_format":{"type":"text"},"stop":"a","tool_choice":"auto"}`,
	`{` + withLamp + `,"tool_choice":"none","stop":"a"}`,
	`{` + withLamp + `,"tool_choice":{"type":"function","function":{"name":"lamp"}},"parallel_tool_calls":false,"constraint":{"json":true}}`,
	`{"messages":[{"role":"assistant","content":null,"refusal":null,"annotations":[],"reasoning_content":"hm",
		"tool_calls":[{"index":0,"id":"c","function":{"name":"lamp","arguments":{"z": 1}}},{"function":{"name":"off"}}]},
		{"role":"tool","tool_call_id":"c","content":[{"type":"text","text":"ok"}]}]}`,
	`{"parts":[{"modality":"video","frames":["AA==","AAA"]},{"modality":"text","kind":"token_ids","ids":[0,7]},
		{"modality":"image","kind":"tensor","shape":[1,2],"dtype":"BF16","data":"gD8AwA=="}]}`,
	`{"op":"embed","input":"x"}`,
	`{"op":"transcribe","parts":[{"modality":"audio","data":"\/\/8=\n"}],"language":"de","stream":true}`,
	`{"model":"e","inputs":{"b":{ "z": [1, 2], "a": "\\\"," },"a":null}}`,
}

var refusedOutputs = []refusal{
	{`"prompt":"x","constraint":{}`, InvalidJob, `needs one of`},
	{`"prompt":"x","constraint":{"json":false}`, InvalidJob, `needs one of`},
	{`"prompt":"x","constraint":{"json":true,"gbnf":""}`, InvalidJob, `more than one`},
	{`"prompt":"x","constraint":{"schema":{}}`, InvalidJob, `"json_schema"`},
	{`"prompt":"x","constraint":{"json_schema":"{}"}`, InvalidJob, `"constraint.json_schema" must be a JSON object`},
	{`"prompt":"x","constraint":{"choice":[],"prefix":"a"}`, InvalidJob, `at least one`},
	{`"prompt":"x","constraint":{"choice":["a",null]}`, InvalidJob, `list of texts`},
	{`"prompt":"x","constraint":{"min_length":3,"max_length":2}`, InvalidJob, `"max_length" must be from 3`},
	{`"prompt":"x","constraint":{"json":true},"stop":"a"`, InvalidJob, `"stop"`},
	{`"prompt":"x","constraint":{"json":true},"ignore_eos":true`, InvalidJob, `"ignore_eos"`},
	{`"prompt":"x","constraint":{"json":true},"response_format":{"type":"json_object"}`, InvalidJob, `keep one`},
	{`"prompt":"x","response_format":{"type":"json_schema"}`, InvalidJob, `"schema"`},
	{`"prompt":"x","response_fromat":{}`, InvalidJob, `"response_format"`},
	{withLamp + `,"stop":"a"`, InvalidJob, `"stop"`},
	{withLamp + `,"raw":true`, InvalidJob, `"raw" skips`},
	{withLamp + `,"tool_choice":"any"`, InvalidJob, `"required"`},
	{withLamp + `,"tool_choice":{"function":{"name":"fan"}}`, InvalidJob, `"fan"`},
	{withLamp + `,"tool_choice":{"function":{}}`, InvalidJob, `"name"`},
	{`"prompt":"x","tool_choice":"required"`, InvalidJob, `no "tools"`},
	{`"prompt":"x","tools":[` + lamp + `,` + lamp + `]`, InvalidJob, `rename one`},
	{`"prompt":"x","tools":[{"type":"web","function":{"name":"a"}}]`, InvalidJob, `"tools[0].type"`},
	{`"prompt":"x","tools":[{"function":{"name":"a\"b"}}]`, InvalidJob, `"tools[0].function.name"`},
	{`"prompt":"x","tools":[{"function":{"name":"a","params":{}}}]`, InvalidJob, `"parameters"`},
	{`"prompt":"x","tools":[{"function":{"name":"a","parameters":[]}}]`, InvalidJob, `must be a JSON object`},
}

func numbers(kind, shape, dtype string, data ...byte) string {
	return fmt.Sprintf(`"parts":[{"modality":"text","text":"a"},{"modality":"image","kind":%q,"shape":%s,"dtype":%q,"data":%s}]`, kind, shape, dtype, Encode(data))
}

var refusedInputs = []refusal{
	{`"messages":[{"role":"tool","content":null}]`, InvalidJob, `needs "content"`},
	{`"messages":[{"role":"user","content":7}]`, InvalidJob, `"messages[0].content" must be`},
	{`"messages":[{"role":"user","content":"a","tool_call_id":"c"}]`, InvalidJob, `role tool`},
	{`"messages":[{"role":"user","content":"a","tool_calls":[{"function":{"name":"a"}}]}]`, InvalidJob, `role assistant`},
	{`"messages":[{"role":"assistant","tool_calls":[{"function":{"name":"a","arguments":"{"}}]}]`, InvalidJob, `tool_calls[0].function.arguments`},
	{`"messages":[{"role":"user","content":[{"type":"file"}]}]`, InvalidPart, `messages[0].content[0]`},
	{`"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"https://example.com/a.png"}}]}]`, InvalidPart, `fetches no`},
	{`"messages":[{"role":"user","content":[{"modality":"image"}]}]`, InvalidPart, `messages[0].content[0]`},
	{`"op":"embed"`, InvalidJob, `needs "input"`},
	{`"op":"embed","input":["a",""]`, InvalidJob, `input[1]`},
	{`"op":"embed","input":"a","prompt":"b"`, InvalidJob, `belongs to generate`},
	{`"op":"transcribe"`, InvalidJob, `one audio part`},
	{`"op":"transcribe","parts":[{"modality":"image","data":"AA"}]`, InvalidPart, `parts[0]`},
	{`"op":"transcribe","parts":[{"modality":"audio","data":"AA"}],"language":"<|en|>"`, InvalidJob, `"language"`},
	{`"prompt":"x","inputs":{"a":1}`, InvalidJob, `more than one`},
	{`"inputs":{"a":1},"pinned_versions":{"m":1}`, InvalidJob, `unknown field`},
	{`"inputs":{"a":1,"a":2}`, InvalidJob, `twice`},
	{`"parts":[{"modality":"smell","text":"a"}]`, InvalidPart, `"modality"`},
	{`"parts":[{"modality":"image","data":"A?AA"}]`, InvalidPart, `"parts[0].data" must be base64`},
	{`"parts":[{"modality":"image","data":"AAAA","text":"a"}]`, InvalidPart, `nothing else`},
	{`"parts":[{"modality":"video","data":"AAAA"}]`, InvalidPart, `"frames"`},
	{`"parts":[{"modality":"video","frames":["AA",""]}]`, InvalidPart, `frames[1]`},
	{`"parts":[{"modality":"text","kind":"token_ids","ids":[1,-1]}]`, InvalidPart, `ids[1]`},
	{`"parts":[{"modality":"text","kind":"token_ids","ids":[4294967296]}]`, InvalidPart, `parts[0].ids`},
	{numbers("matrix", "[1]", "f16", 0, 0), InvalidPart, `"kind"`},
	{numbers(Tensor, "[1]", "int16", 0, 0), InvalidPart, `"dtype"`},
	{numbers(Tensor, "[1,2]", "f16", 0, 0), InvalidPart, `takes 4 bytes, but "data" has 2`},
	{numbers(Tensor, "[-1,-1]", "f16", 0, 0), InvalidPart, `at least 1`},
	{numbers(Tensor, "[641,6700417]", "f16", 0, 0), InvalidPart, `takes 8589934594 bytes`},
	{numbers(Embeddings, "[1]", "f16", 0, 0), InvalidPart, `[rows, width]`},
	{numbers(Tensor, "[2]", "float16", 0, 0, 0, 0x7c), InvalidPart, `"parts[1]": number 1 of "data" is +Inf`},
	{numbers(Tensor, "[1]", "bfloat16", 0x80, 0xff), InvalidPart, `-Inf`},
	{numbers(Tensor, "[1]", "float32", 1, 0, 0x80, 0x7f), InvalidPart, `NaN`},
}

func oversized() []refusal {
	half := strings.Repeat("x", MaxTextBytes/2+1)
	return []refusal{
		{`"prompt":"` + strings.Repeat("x", MaxBytes) + `"`, TooLarge, `16777216 bytes`},
		{`"prompt":"` + half + `","constraint":{"regex":"` + half + `"}`, TooLarge, `1048576 bytes`},
		{`"op":"embed","input":[` + strings.Repeat(`"",`, MaxTextBytes/2) + `""]`, TooLarge, `outside its strings`},
	}
}

func mustParse(t testing.TB, text string) Request {
	t.Helper()
	r, err := Parse([]byte(text))
	if err != nil {
		t.Fatalf("%.200s: %v", text, err)
	}
	return r
}

func TestRequestsSurviveTheJournal(t *testing.T) {
	for _, text := range richJobs {
		r := mustParse(t, text)
		var back Request
		if err := json.Unmarshal(Encode(r), &back); err != nil || !reflect.DeepEqual(back, r) {
			t.Errorf("%s became %s, %v", Encode(r), Encode(back), err)
		}
	}
	if got := Encode(mustParse(t, "{"+withLamp+"}")); !bytes.Contains(got, []byte(lamp)) {
		t.Errorf("the schema changed: %s", got)
	}
}

func TestRequestsKeepNothingOfTheirText(t *testing.T) {
	for _, text := range richJobs {
		data := []byte(text)
		r, _ := Parse(data)
		if clear(data); !reflect.DeepEqual(r, mustParse(t, text)) {
			t.Errorf("%s changed with its text", text)
		}
	}
}

func TestOpenAISpellings(t *testing.T) {
	for theirs, ours := range map[string]string{
		`"prompt":"x","response_format":{"type":"json_schema","json_schema":{"name":"n","strict":true,"schema":{"enum":[1]}}}`: `"prompt":"x","constraint":{"json_schema":{"enum":[1]}}`,
		`"messages":[{"role":"assistant","reasoning":"hm","parsed":{},"images":[],"novel":null,
			"content":[{"type":"image_url","image_url":"data:;base64,AQI=","cache_control":{}}],"tool_calls":[{"function":{"name":"f","parsed_arguments":{}}}]}]`: `
			"messages":[{"role":"assistant","reasoning_content":"hm","parts":[{"modality":"image","data":"AQI="}],"tool_calls":[{"function":{"name":"f"}}]}]`,
		`"prompt":"x","response_format":{"type":"json_object"},"tools":[]`: `"prompt":"x","constraint":{"json_schema":{"type":"object"}}`,
		`"messages":[{"role":"developer","content":[{"type":"text","text":""},{"type":"text","text":"a"},
			{"type":"image_url","image_url":{"url":"data:image/png;base64,AQI=","detail":"low"}},{"type":"input_audio","input_audio":{"data":"Aw==","format":"wav"}}]}]`: `
			"messages":[{"role":"system","parts":[{"modality":"text","text":"a"},{"modality":"image","data":"AQI="},{"modality":"audio","data":"Aw=="}]}]`,
	} {
		if got, want := mustParse(t, "{"+theirs+"}"), mustParse(t, "{"+ours+"}"); !reflect.DeepEqual(got, want) {
			t.Errorf("got %s, want %s", Encode(got), Encode(want))
		}
	}
}

func TestPairings(t *testing.T) {
	for kind, allowed := range map[string]string{TokenIDs: "text", Tensor: "image video audio", Embeddings: "text image video audio"} {
		for modality := range strings.FieldsSeq("text image video audio") {
			p := Part{Modality: modality, Kind: kind, Shape: []int32{1, 1}, DType: "f32", Data: make([]byte, 4)}
			if kind == TokenIDs {
				p = Part{Modality: modality, Kind: kind, IDs: []int32{1}}
			}
			err := Request{Parts: []Part{p}}.Validate()
			if want := strings.Contains(allowed, modality); want && err != nil || !want && !errors.Is(err, InvalidPart) {
				t.Errorf("%s as %s: %v", modality, kind, err)
			}
		}
	}
}

func TestFloats(t *testing.T) {
	for dtype, data := range map[string][]byte{
		"float32": {0, 0, 0xc0, 0x3f, 0, 0, 0, 0xc0}, "fp16": {0, 0x3e, 0, 0xc0}, "bf16": {0xc0, 0x3f, 0, 0xc0},
	} {
		p := mustParse(t, "{"+numbers(Embeddings, "[1,2]", dtype, data...)+"}").Parts[1]
		got := make([]float32, p.Numbers())
		if p.ReadFloats(got, 0); !slices.Equal(got, []float32{1.5, -2}) {
			t.Errorf("%s: %v", dtype, got)
		}
	}
}

func TestValidateCoversBuiltRequests(t *testing.T) {
	for mention, r := range map[string]Request{
		"UTF-8":           {Prompt: "\xff"},
		"not valid JSON":  {Prompt: "x", Constraint: &Constraint{JSONSchema: []byte("{")}},
		"inputs.a":        {Inputs: map[string]json.RawMessage{"a": nil}},
		"belongs to":      {Op: Embed, Input: Texts{"a"}, Stream: true},
		`"role"`:          {Messages: []Message{{Role: "robot"}}},
		`"tool_choice"`:   {Prompt: "x", ToolChoice: &ToolChoice{}},
		"the job's media": {Parts: []Part{{Modality: ImageModality, Data: make([]byte, MaxBytes+1)}}},
	} {
		if err := r.Validate(); err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("got %v, want %s", err, mention)
		}
	}
}

func TestFingerprintsFollowMedia(t *testing.T) {
	seen := map[string]string{}
	for _, form := range []string{
		`{"parts":[{"modality":"image","data":%q}]}`, `{"parts":[{"modality":"video","frames":[%q]}]}`,
		`{"messages":[{"role":"user","content":[{"modality":"image","data":%q}]}]}`, `{"inputs":{"a":[%q]}}`,
	} {
		for _, data := range []string{"AA==", "AQ=="} {
			text := fmt.Sprintf(form, data)
			r := mustParse(t, text)
			sum := string(r.Fingerprint())
			if seen[sum] != "" || !reflect.DeepEqual(r, mustParse(t, text)) {
				t.Errorf("%s has the fingerprint of %q, or was changed", text, seen[sum])
			}
			seen[sum] = text
		}
	}
}

func TestRealSchemasAreAdmitted(t *testing.T) {
	data, err := os.ReadFile(filepath.Join(testenv.Cases(t, "schema-cases"), "cases.jsonl"))
	if err != nil || len(data) == 0 {
		t.Fatal(err)
	}
	lines := bufio.NewScanner(bytes.NewReader(data))
	for lines.Buffer(nil, len(data)); lines.Scan(); {
		var c struct{ Schema json.RawMessage }
		if err := json.Unmarshal(lines.Bytes(), &c); err != nil {
			t.Fatal(err)
		}
		var want bytes.Buffer
		r := mustParse(t, `{"prompt":"x","tools":[{"function":{"name":"f","parameters":`+string(c.Schema)+`}}]}`)
		if err := json.Compact(&want, c.Schema); err != nil || !bytes.Equal(r.Tools[0].Function.Parameters, want.Bytes()) {
			t.Fatalf("%.100s changed, %v", c.Schema, err)
		}
	}
}

// BenchmarkSpeechJob takes five minutes of 16 kHz speech: 12.8 MB of JSON.
func BenchmarkSpeechJob(b *testing.B) {
	text := []byte(`{"op":"transcribe","parts":[{"modality":"audio","data":"` + base64.StdEncoding.EncodeToString(make([]byte, 9_600_000)) + `"}]}`)
	r := mustParse(b, string(text))
	for name, work := range map[string]func(){"parse": func() { r, _ = Parse(text) }, "fingerprint": func() { r.Fingerprint() }, "encode": func() { Encode(r) }} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				work()
			}
		})
	}
}
