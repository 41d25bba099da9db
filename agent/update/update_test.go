package update

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pipit/pipit/agent/job"
)

func TestStages(t *testing.T) {
	stages, err := ParseStages("1, 10%,50,100%")
	var sizes []int
	for _, s := range stages {
		sizes = append(sizes, s.of(21))
	}
	if fmt.Sprint(sizes) != "[1 3 21]" || err != nil {
		t.Error(sizes, err)
	}
	for _, bad := range []string{"", "0,100%", "1,10%", "101%,100%", "1,,100%", "one,100%", "100"} {
		if _, err := ParseStages(bad); err == nil {
			t.Errorf("%q was taken", bad)
		}
	}
}

func TestSelfTestsJudgeAResult(t *testing.T) {
	result := job.Result{Status: job.Done, Answer: &job.Answer{Text: "Paris.", Usage: job.Usage{CompletionTokens: 2}, Labels: []job.Label{{Label: "cat"}}}}
	for fields, mention := range map[string]string{
		``: "<nil>",
		`, "matches": "^Par", "expect": {"usage": {"completion_tokens": 2}, "labels": [{"label": "cat"}]}`: "<nil>",
		`, "matches": "Rome"`:                        `"Paris." does not match`,
		`, "expect": {"text": "Rome."}`:              `result.text is "Paris.", not "Rome."`,
		`, "expect": {"txet": "Paris."}`:             "result.txet is null",
		`, "expect": {"usage": 2}`:                   "result.usage is {",
		`, "expect": {"labels": []}`:                 "result.labels is [",
		`, "expect": {"labels": [{"label": "dog"}]}`: "result.labels[0].label",
	} {
		tests, err := parseTests([]byte("\uFEFF{\"job\": {\"prompt\": \"x\"}"+fields+"}\r\n\r\n"), "m@1")
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(tests[0].judge(result)); !strings.Contains(got, mention) {
			t.Errorf("%s: %s", fields, got)
		}
	}
}

func FuzzParseTests(f *testing.F) {
	for _, seed := range []string{
		`[{"job": {"prompt": "x"}, "expect": {"a": [1, {}]}, "matches": "a"}]`, `{"job": {"op": "unload", "model": "m"}}`,
		`{"job": {"prompt": "x", "model": "other"}}`, `{"prompt": "x"}`, `{"job": {"prompt": "x"}, "matches": "("}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		tests, _ := parseTests(data, "m@1")
		for _, test := range tests {
			if _ = test.judge(job.Result{}); test.request.Model != "m@1" || test.request.Op == job.Unload {
				t.Errorf("%+v reaches beyond the release", test.request)
			}
		}
	})
}
