package testenv

import (
	"runtime"
	"sync"
	"testing"
)

// recorder notes how a test would have ended.
type recorder struct {
	testing.TB
	outcome string
}

func (r *recorder) end(outcome string)    { r.outcome = outcome; runtime.Goexit() }
func (r *recorder) Skip(...any)           { r.end("skip") }
func (r *recorder) Skipf(string, ...any)  { r.end("skip") }
func (r *recorder) Fatalf(string, ...any) { r.end("fail") }

func TestOutcomes(t *testing.T) {
	dir := t.TempDir()
	for _, c := range []struct {
		name, folder, lenient, strict string
		need                          func(testing.TB) string
	}{
		{"program", "", "run", "run", func(t testing.TB) string { return Program(t, "sh") }},
		{"no program", "", "skip", "fail", func(t testing.TB) string { return Program(t, "pipit-absent") }},
		{"no model", "", "skip", "fail", Model},
		{"model not in the folder", dir, "skip", "fail", Model},
		{"cases", dir, "run", "run", func(t testing.TB) string { return Cases(t) }},
		{"no cases", "", "skip", "skip", func(t testing.TB) string { return Cases(t, "a") }},
		{"no such case", dir, "skip", "skip", func(t testing.TB) string { return Cases(t, "a") }},
	} {
		t.Setenv("PIPIT_TEST_MODELS", c.folder)
		t.Setenv("PIPIT_CASES", c.folder)
		for strict, want := range map[string]string{"": c.lenient, "1": c.strict} {
			t.Setenv("PIPIT_TEST_STRICT", strict)
			r := &recorder{TB: t, outcome: "run"}
			var running sync.WaitGroup
			running.Go(func() { c.need(r) })
			running.Wait()
			if r.outcome != want {
				t.Errorf("%s, strict=%q: %s, want %s", c.name, strict, r.outcome, want)
			}
		}
	}
}
