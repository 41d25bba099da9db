package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/job"
)

func TestConstraintCheck(t *testing.T) {
	u := newUser(t)
	schema := utf16File(t, `{"type": "object", "properties": {"é": {"maxLength": 2}, "n": {"maximum": 5}}, "required": ["é"]}`)
	lines := "\uFEFF" + strings.Join([]string{
		`{"\u00e9":"\/😀",  "n":4.50}`, "", `{"é": "abc"}`, `{"é": "a", "n": 6}`, `{"é": "a"`, `{"n": 1, "é": ""}`, ` {"é": 7} `,
	}, "\r\n")
	for _, model := range [][]string{nil, {"--model", tinyModel(t, 1)}} {
		out := u.start(lines, append([]string{"constraint", "check", "--json", "--schema", schema}, model...)...).exit(0)
		if got := decoded[map[string][]bool](t, out)["accepted"]; !slices.Equal(got, []bool{true, false, false, false, false, true}) {
			t.Errorf("%v: %s", model, out)
		}
	}
	if out := u.ok("constraint", "check", "--json", "--schema", schema); strings.TrimSpace(out) != `{"accepted":[]}` {
		t.Errorf("no input gives %s", out)
	}
}

func TestConstraintCheckRefuses(t *testing.T) {
	u := newUser(t)
	out := u.fails(1, "uniqueItems", "constraint", "check", "--json", "--schema", brokertest.File(t, `{"uniqueItems": true}`))
	if e := decoded[map[string]job.Error](t, out)["error"]; e.Code != job.UnsupportedConstraint {
		t.Errorf("the error is %s", out)
	}
	u.fails(1, "not JSON", "constraint", "check", "--schema", brokertest.File(t, `{"type":`))
	u.fails(2, "--schema", "constraint", "check")
	u.fails(2, "standard input", "constraint", "check", "--schema", "-")
}
