// Package testenv finds what tests need from outside the repository.
//
// A test whose program or model is missing is skipped with the reason. With
// PIPIT_TEST_STRICT=1, as in CI, it fails instead.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Program returns the path of an installed program.
func Program(t testing.TB, name string) string {
	t.Helper()
	// Debian puts daemons such as mosquitto in /usr/sbin, off most users' PATH.
	for _, candidate := range []string{name, filepath.Join("/usr/sbin", name)} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	missing(t, name+" is not installed")
	return ""
}

// Model returns the folder of HuggingFaceTB/SmolLM2-135M-Instruct.
func Model(t testing.TB) string {
	t.Helper()
	return Downloaded(t, "SmolLM2-135M-Instruct")
}

// Downloaded returns the folder under $PIPIT_TEST_MODELS that holds a published
// model as it was downloaded. name is the model's without its owner.
func Downloaded(t testing.TB, name string) string {
	t.Helper()
	dir := os.Getenv("PIPIT_TEST_MODELS")
	if dir == "" {
		missing(t, "PIPIT_TEST_MODELS does not name a folder holding "+name)
	}
	if _, err := os.Stat(filepath.Join(dir, name, "config.json")); err != nil {
		missing(t, "PIPIT_TEST_MODELS: "+err.Error())
	}
	return filepath.Join(dir, name)
}

// Cases returns a path under $PIPIT_CASES, the folder of other projects' test
// cases. They are optional, so their absence skips even a strict run.
func Cases(t testing.TB, elem ...string) string {
	t.Helper()
	dir := os.Getenv("PIPIT_CASES")
	if dir == "" {
		t.Skip("PIPIT_CASES is not set")
	}
	path := filepath.Join(dir, filepath.Join(elem...))
	if _, err := os.Stat(path); err != nil {
		t.Skipf("PIPIT_CASES: %v", err)
	}
	return path
}

func missing(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("PIPIT_TEST_STRICT") == "1" {
		t.Fatalf("%s, and PIPIT_TEST_STRICT=1 forbids skipping", reason)
	}
	t.Skip(reason)
}
