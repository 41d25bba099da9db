package main

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

func TestRunFollowsAConstraint(t *testing.T) {
	u, schema := newUser(t).withModel(), filepath.Join(t.TempDir(), "schema.json")
	if err := os.WriteFile(schema, []byte("\uFEFF{\r\n  \"enum\": [[1], null]\r\n}\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	run := func(flags ...string) []string { return append([]string{"run", "--model", "tiny", "x"}, flags...) }
	for pattern, args := range map[string][]string{
		`^(\[1\]|null)\n$`: run("--schema", schema),
		`^\d{3}\n$`:        run("--regex", `[0-9]{3}`),
		`^(a,b|c,d)\n$`:    run("--choice", "a,b", "--choice", "c,d"),
	} {
		if got := u.ok(args...); !regexp.MustCompile(pattern).MatchString(got) {
			t.Errorf("%v: %q", args, got)
		}
	}
	if got := u.fails(1, "constraint_unmet", run("--regex", "1{9}", "--max-tokens", "2")...); got != "11\n" {
		t.Errorf("the partial answer is %q", got)
	}
	u.fails(2, "--regex", run("--regex", "a", "--choice", "b")...)
	u.fails(2, "JSON object", run("--schema", os.DevNull)...)
}
